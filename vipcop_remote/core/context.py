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
    """The rows and columns that a model learns from, in the order that it gets them.

    Args:
        rows: Positions in the table, counted from 0.
        columns: Positions in the table, counted from 0.

    Raises:
        InputError: Either is empty, or holds anything but integers of 0 or more.

    Example:
        >>> context = Context(rows=[4, 0, 7], columns=range(2))
        >>> context
        Context(3 rows, 2 columns)
        >>> context.rows.tolist()
        [4, 0, 7]
    """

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
    """A hash of some text and arrays that is the same in every process."""
    total = hashlib.sha256()
    for part in parts:
        array = np.frombuffer(part.encode(), np.uint8) if isinstance(part, str) else part
        data = np.ascontiguousarray(array)
        total.update(f"{data.dtype}{data.shape}".encode())
        total.update(data.data)
    return total.hexdigest()[:32]


def _positions(name: str, given: ArrayLike) -> Ints:
    positions = np.asarray(given)
    is_list = positions.ndim == 1 and positions.size > 0
    if not is_list or positions.dtype.kind not in "iu" or positions.min() < 0:
        raise InputError(f"A context's {name} must be a non-empty list of integer positions, counted from 0.")
    positions = positions.astype(np.int64)
    positions.flags.writeable = False
    return positions
