"""A context: which rows and columns of a table are handed to the model."""

import hashlib
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vipcop_remote.errors import InputError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Task = Literal["classification", "regression"]


class Context:
    """Integer positions of rows and columns, in the order that the model gets them."""

    __slots__ = ("columns", "rows")

    def __init__(self, rows: ArrayLike, columns: ArrayLike) -> None:
        self.rows = _positions("rows", rows)
        self.columns = _positions("columns", columns)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Context)
            and np.array_equal(self.rows, other.rows)
            and np.array_equal(self.columns, other.columns)
        )

    def __hash__(self) -> int:
        return hash(digest(self.rows, self.columns))

    def __repr__(self) -> str:
        return f"Context({len(self.rows)} rows, {len(self.columns)} columns)"


def digest(*parts: str | NDArray[np.generic]) -> str:
    """A name for some text and arrays that is the same in every process."""
    total = hashlib.sha256()
    for part in parts:
        data = np.frombuffer(part.encode(), np.uint8) if isinstance(part, str) else np.ascontiguousarray(part)
        total.update(f"{data.dtype}{data.shape}".encode())
        total.update(data.data)
    return total.hexdigest()[:32]


def _positions(name: str, given: ArrayLike) -> Ints:
    positions = np.asarray(given)
    if positions.ndim != 1 or not positions.size or positions.dtype.kind not in "iu" or positions.min() < 0:
        raise InputError(f"A context's {name} must be a non-empty list of integer positions, counted from 0.")
    positions = positions.astype(np.int64)
    positions.flags.writeable = False
    return positions
