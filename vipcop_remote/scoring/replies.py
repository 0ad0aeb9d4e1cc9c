"""Checking a model's reply. Nothing that fails here is scored or stored."""

import numpy as np
from numpy.typing import ArrayLike

from vipcop_remote.backend import Request
from vipcop_remote.core.context import Floats
from vipcop_remote.core.schema.columns import FLOAT32_MAX

_SLACK = 0.02  # half precision can miss 1 by about this much
_FLOAT_ERROR = 1e-6  # what single precision can be off by
_ROUNDED_TO = (2, 3, 4)  # decimal places that services round probabilities to
_MOST_LOST_TO_ROUNDING = 0.4  # beyond this, too little is left to call a row probabilities


def checked(reply: ArrayLike, request: Request) -> Floats:
    """The reply as numbers. Raises ValueError, saying what is wrong with it."""
    try:
        answer = np.array(reply, dtype=float)
    except (TypeError, ValueError):
        raise ValueError("it is not a table of numbers") from None
    count = len(request.queries)
    expected: tuple[int, ...] = (count,)
    if request.task == "classification":
        expected = (count, int(request.y.max()) + 1)
    elif request.quantiles:
        expected = (count, 1 + len(request.quantiles))
    elif answer.shape == (count, 1):
        answer = answer[:, 0]
    if answer.shape != expected:
        raise ValueError(f"its shape is {answer.shape} and should be {expected}")
    if not np.all(np.abs(answer) <= FLOAT32_MAX):
        raise ValueError("it holds NaN or infinite values")
    if request.task == "classification":
        totals = answer.sum(1, keepdims=True)
        if answer.min() < -_FLOAT_ERROR or not _sums_to_one(answer):
            raise ValueError("its rows are not probabilities that sum to 1")
        if np.abs(totals - 1).max() > _FLOAT_ERROR:
            answer /= totals
        return np.maximum(answer, 0)
    return answer


def _sums_to_one(probabilities: Floats) -> bool:
    """Whether every row sums to 1, or could have before the service rounded its numbers."""
    excess = probabilities.sum(1) - 1
    if np.abs(excess).max() <= _SLACK:
        return True
    for decimals in _ROUNDED_TO:
        if np.allclose(probabilities, probabilities.round(decimals), rtol=0, atol=_FLOAT_ERROR):
            error_each = 0.5 * 10.0**-decimals + _FLOAT_ERROR
            # Any number may have been rounded down, but a zero was not rounded up.
            nonzero = np.count_nonzero(probabilities, axis=1)
            rounded = np.where(excess > 0, nonzero, probabilities.shape[1])
            allowed = np.clip(rounded * error_each, _SLACK, _MOST_LOST_TO_ROUNDING)
            return bool(np.all(np.abs(excess) <= allowed))
    return False
