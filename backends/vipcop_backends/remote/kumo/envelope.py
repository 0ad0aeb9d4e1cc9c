"""Kumo's request and reply, which are the same on NVIDIA's service and in its container."""

import re
from typing import Any

import numpy as np
import orjson

from vipcop_backends.remote.http.failures import from_status
from vipcop_backends.remote.http.response import Response
from vipcop_backends.remote.wire import get_path, to_json
from vipcop_remote.backend import Request
from vipcop_remote.core.context import Floats
from vipcop_remote.errors import BackendError, TooLarge, Transient

MODEL = "kumo-tabular"
BAD_INPUT = (400, 422)
"""The statuses whose reply `refusal` reads."""

_TARGET = "target"
_NUMBER = {"dtype": "float64", "stype": "numerical"}
_CATEGORY = {"dtype": "string", "stype": "categorical"}
_OVER_LIMIT = re.compile(r"N_(?P<part>train|test) \d+ exceeds limit (?P<limit>\d+)")


def encode_queries(request: Request) -> bytes:
    """The rows to predict, as JSON."""
    return to_json(_rows(request.queries, request.categorical))


def encode(request: Request, queries_json: bytes) -> bytes:
    """The body of a request. The model reads no text, so names and categories go as numbers."""
    columns = [f"x{position}" for position in range(request.shape.columns)]
    categorical = list(request.categorical)
    fields = ["prediction"]
    if request.task == "classification":
        categorical.append(len(columns))
        fields.append("probabilities")
    schema = {
        name: _CATEGORY if position in categorical else _NUMBER for position, name in enumerate([*columns, _TARGET])
    }
    context = _rows(np.column_stack([request.x, request.y]), tuple(categorical))
    body = {
        "model": MODEL,
        "task": {
            "kind": request.task,
            "target": {"column_name": _TARGET, "dtype": schema[_TARGET]["dtype"]},
        },
        "schema": {"instance_table": {"columns": schema}},
        "context": _table(list(schema), context),
        "predict": _table(columns, orjson.Fragment(queries_json)),
        "output": {"fields": fields},
    }
    return to_json(body)


def _table(columns: list[str], rows: Any) -> dict[str, Any]:
    return {"instance_table": {"format": "arrays", "columns": columns, "rows": rows}}


def _rows(cells: Floats, categorical: tuple[int, ...]) -> Any:
    """A table's rows, in which category codes are text. A NaN is left to become null."""
    if not categorical:
        return cells
    rows = cells.astype(object)
    for position in categorical:
        codes, inverse = np.unique(cells[:, position], return_inverse=True)
        words = [None if np.isnan(code) else f"{code:.15g}" for code in codes.tolist()]
        rows[:, position] = np.array(words, object)[inverse]
    return rows.tolist()


def read_answer(response: Response, request: Request) -> Floats:
    """A row of probabilities for each query, or in regression one number.

    Raises:
        Transient: The reply does not answer each query once, with the context's classes.
    """
    predictions = response.json("predictions")["predictions"]
    try:
        in_order = sorted(predictions, key=lambda each: each["row_index"])
        if [each["row_index"] for each in in_order] != list(range(len(request.queries))):
            raise ValueError("a query is left out, or answered twice")
        if request.task == "regression":
            return np.array([each["prediction"] for each in in_order], float)
        labels = [str(code) for code in range(int(request.y.max()) + 1)]
        return np.array([_shares(each["probabilities"], labels) for each in in_order], float)
    except (LookupError, TypeError, ValueError):
        raise Transient(f"The reply of {response.host} does not answer what was asked.") from None


def _shares(by_label: Any, labels: list[str]) -> list[Any]:
    """The probabilities in class order. If one that matters is absent, the sum gives it away."""
    unread = dict(by_label)
    shares = [unread.pop(label, 0) for label in labels]
    if unread:
        raise ValueError("a label is not one of the context's")
    return shares


def refusal(response: Response) -> BackendError:
    """The error for bad input, with the reasons that NVIDIA lists beside its message."""
    words = response.field("detail") or response.field("title")
    if not isinstance(words, str):
        return response.failure()
    reasons = [get_path(each, "reason") for each in response.field("invalid_params") or ()]
    words = " ".join(map(str, [words, *dict.fromkeys(filter(None, reasons))]))
    body = response.error_body() | {"detail": words}
    failure = from_status(response.host, response.status, body, None, response.secrets, response.headers)

    over_limit = _OVER_LIMIT.search(words)
    if over_limit and over_limit["part"] == "test":
        most_queries = int(over_limit["limit"])
        return TooLarge(str(failure), billed=False, part="queries", most_queries=most_queries)
    if over_limit:
        return TooLarge(str(failure), billed=False, part="context")
    if response.field("code") == "UNSUPPORTED_SHAPE":
        return TooLarge(str(failure), billed=False)
    return failure
