"""Checking a model's reply. Nothing that fails here is scored or stored."""

import numpy as np
from numpy.typing import ArrayLike

from vipcop_remote.backend import Request
from vipcop_remote.context import Floats
from vipcop_remote.schema import FLOAT32_MAX

_ROUNDING = 0.02  # some services round probabilities to two places


def checked(reply: ArrayLike, request: Request) -> Floats:
    """The reply as numbers. Raises ValueError, saying what is wrong with it."""
    try:
        answer = np.array(reply, dtype=float)
    except (TypeError, ValueError):
        raise ValueError("it is not a table of numbers") from None
    count = len(request.queries)
    if request.task == "regression" and answer.shape == (count, 1):
        answer = answer[:, 0]
    expected = (count,) if request.task == "regression" else (count, int(request.y.max()) + 1)
    if answer.shape != expected:
        raise ValueError(f"its shape is {answer.shape} and should be {expected}")
    if not np.all(np.abs(answer) <= FLOAT32_MAX):
        raise ValueError("it holds NaN or infinite values")
    if request.task == "classification":
        totals = answer.sum(1, keepdims=True)
        if answer.min() < -1e-6 or np.abs(totals - 1).max() > max(_ROUNDING, 0.005 * expected[-1]):
            raise ValueError("its rows are not probabilities that sum to 1")
        if np.abs(totals - 1).max() > 1e-6:
            answer /= totals
        return np.maximum(answer, 0)
    return answer
