"""Reading RPT's replies: ranked labels with rounded confidences, numbers, and refusals."""

import re
import warnings
from typing import Any

import numpy as np

from vipcop_backends.remote.http.failures import from_status
from vipcop_backends.remote.http.messages import safe_message
from vipcop_backends.remote.http.response import Response
from vipcop_backends.remote.sap.table import Table
from vipcop_remote.core.context import Floats
from vipcop_remote.core.schema.categories import positions_among
from vipcop_remote.errors import BackendError, TooLarge, Transient, VipcopWarning

BAD_INPUT = (400, 422)
"""The statuses whose reply `refusal` reads."""

DECIMALS = 2  # every live confidence that has been published has at most this many
ROUNDING_ERROR = 0.5 * 10**-DECIMALS
ROUNDED_ZERO = ROUNDING_ERROR / 2  # a confidence of 0.00 is, on average, about this
MUCH_LEFT_OUT = 0.05  # of a row's probability; to guess at more than this is worth a warning
_FLOAT_ERROR = 1e-6

_WARNING = 1
_HTTP_STATUS_OF_CODE = {2: 400, 3: 500, 4: 503}  # what each `status.code` usually comes with
_TOO_MANY = re.compile(r"(?i)too many (?P<part>query rows|(context )?rows|columns)")
_MAXIMUM = re.compile(r"(?i)maximum is (\d+)")


def refusal(response: Response) -> BackendError:
    """The error for bad input. Too many queries come as a 400 that states the maximum."""
    failure = response.failure()
    too_many = _TOO_MANY.search(str(failure))
    if not too_many:
        return failure
    if too_many["part"].lower() != "query rows":
        return TooLarge(str(failure), billed=False, part="context")
    maximum = _MAXIMUM.search(str(failure))
    most_queries = int(maximum[1]) if maximum else None
    return TooLarge(str(failure), billed=False, part="queries", most_queries=most_queries)


def read_answer(response: Response, table: Table) -> Floats:
    """A row of probabilities for each query, or in regression one number.

    Raises:
        BackendError: The reply reports an error, or is not an answer to this table.
    """
    body = response.json("status")
    try:
        _check_status(body, response)
        ranked = [row[table.target] for row in body["predictions"]]
        if not table.classes:
            return np.array([entries[0]["prediction"] for entries in ranked], float)
        confidences = _confidences(ranked, table.classes)
    except (LookupError, TypeError, ValueError):
        raise Transient(f"The reply of {response.host} does not answer what was asked.") from None
    return probabilities(confidences)


def _check_status(body: dict[str, Any], response: Response) -> None:
    code = body["status"]["code"]
    if code == _WARNING:
        words = safe_message(body["status"], response.secrets)
        warnings.warn(f"{response.host} says: {words}", VipcopWarning, stacklevel=1)
    elif code:
        details = {"detail": body.get("detail") or body["status"].get("message")}
        status = _HTTP_STATUS_OF_CODE.get(code, 500)
        raise from_status(response.host, status, details, secrets=response.secrets)


def _confidences(ranked: list[list[dict[str, Any]]], classes: list[str]) -> Floats:
    """The confidence of each query in each class, and NaN where its ranking lacks that class."""
    labels = list({str(entry["prediction"]) for entries in ranked for entry in entries})
    # A label that looks like a number may come back written as another, such as 1.0 for 1.
    positions = dict(zip(labels, positions_among(labels, classes).tolist(), strict=True))
    if -1 in positions.values():
        raise ValueError("a label is not one of the context's")

    confidences = np.full((len(ranked), len(classes)), np.nan)
    for row, entries in enumerate(ranked):
        by_class = {positions[str(each["prediction"])]: each["confidence"] for each in entries}
        if not 0 < len(by_class) == len(entries):
            raise ValueError("a ranking is empty, or has a label twice")
        for position, confidence in by_class.items():
            confidences[row, position] = float(confidence)
    return confidences


def probabilities(confidences: Floats) -> Floats:
    """Rounded confidences as probabilities that sum to 1, none of which is 0.

    A confidence of 0.00 only says "below 0.005". Taken at its word, one such row would outweigh
    all the others in a log loss. So the zeros of a row share what its other classes leave, and at
    least `ROUNDED_ZERO`. So do the classes that a ranking left out, which are NaN here.

    Raises:
        Transient: Rounding cannot explain why a row does not sum to 1.

    Example:
        >>> probabilities(np.array([[1.0, 0.0], [0.8, np.nan]])).round(4).tolist()
        [[0.9975, 0.0025], [0.8, 0.2]]
    """
    is_absent = np.isnan(confidences)
    is_zero = confidences == 0
    stated = np.nan_to_num(confidences)
    left_over = 1 - stated.sum(1, keepdims=True)

    slack = ROUNDING_ERROR * confidences.shape[1] + _FLOAT_ERROR
    is_complete = ~is_absent.any(1, keepdims=True)
    if np.any(stated < 0) or np.any(left_over < -slack) or np.any(is_complete & (left_over > slack)):
        raise Transient("The confidences in a reply of SAP RPT do not sum to 1.")
    if np.any((is_absent.sum(1, keepdims=True) > 1) & (left_over > MUCH_LEFT_OUT)):
        warnings.warn(
            "SAP RPT ranked fewer classes than it was asked to. Those that it left out share the "
            "remaining probability equally.",
            VipcopWarning,
            stacklevel=1,
        )

    n_unknown = np.maximum(1, (is_absent | is_zero).sum(1, keepdims=True))
    share = np.maximum(left_over, ROUNDED_ZERO) / n_unknown
    # Were the service to stop rounding, a zero would still have to rank below every other value.
    smallest = np.where(stated > 0, stated, 1).min(initial=1)
    zero_share = np.minimum(share, min(ROUNDING_ERROR, smallest / 2))
    filled = np.select([is_absent, is_zero], [share, zero_share], stated)
    return filled / filled.sum(1, keepdims=True)
