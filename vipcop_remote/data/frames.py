"""Whatever a user passes as X and y, as checked frames and series."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.errors import InputError

_NULLABLE = {
    f"{kind}{bits}".lower(): pd.api.types.pandas_dtype(f"{kind}{bits}")
    for kind in ("Int", "UInt")
    for bits in (8, 16, 32, 64)
}
"""For the name of each of Arrow's integer types, pandas' type that can hold missing values."""
_MOST_NAMED = 8  # in one message


def as_frame(table: Any, role: str = "X") -> pd.DataFrame:
    """A frame with distinct text names. An array's columns are named "0", "1" and so on."""
    if not isinstance(table, pd.DataFrame):
        if hasattr(table, "toarray"):
            raise InputError(f"{role} is a sparse matrix. Pass {role}.toarray().")
        try:
            table = from_arrow(table) if hasattr(table, "to_pandas") else _from_array(table)
        except ValueError as error:
            raise InputError(f"{role} must be a DataFrame or a two-dimensional array: {error}") from error
    names = [str(name) for name in table.columns]
    if not names:
        raise InputError(f"{role} has no columns.")
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(f"{role} has more than one column named {repeated[0]!r}.")
    frame = table.copy(deep=False)
    frame.columns = names
    return frame


def from_arrow(table: Any) -> pd.DataFrame:
    """An Arrow or Polars table as a frame. Integers stay integers, as a float would round an id."""
    import pyarrow as pa  # an export holds this code, and runs without pyarrow

    nullable = {pa.type_for_alias(name): dtype for name, dtype in _NULLABLE.items()}
    table = table.to_arrow() if hasattr(table, "to_arrow") else table
    if not isinstance(table, pa.Table):
        return table.to_pandas()
    integer_columns = (column for column in table.columns if column.type in nullable)
    any_missing = any(column.null_count for column in integer_columns)
    return table.to_pandas(split_blocks=True, types_mapper=nullable.get if any_missing else None)


def _from_array(table: Any) -> pd.DataFrame:
    if isinstance(table, list | tuple) and any(map(np.ma.isMaskedArray, table)):
        table = np.ma.stack(table)
    if hasattr(table, "__array__"):
        table = unmasked(table)
    if np.ndim(table) != 2:
        raise ValueError(f"it has {np.ndim(table)} dimensions")
    return pd.DataFrame(table, copy=False)


def unmasked(array: Any, keep_integers: bool = False) -> np.ndarray:
    """A plain array in which masked cells are missing values. `np.asarray` would uncover them."""
    plain = np.asarray(array)
    if not np.ma.isMaskedArray(array) or not np.ma.is_masked(array):
        return plain
    hidden = np.ma.getmaskarray(array)
    if plain.dtype.kind in "mM":
        return np.where(hidden, plain.dtype.type("NaT"), plain)
    if plain.dtype.kind == "f" or (plain.dtype.kind in "iu" and not keep_integers):
        return np.where(hidden, np.nan, plain)
    cells = plain.astype(object)
    cells[hidden] = None
    return cells


def as_labels(y: Any, table: Any, role: str = "y") -> pd.Series:
    """The labels of `table`, aligned by position."""
    both_have_an_index = isinstance(table, pd.DataFrame) and not hasattr(y, "to_pandas")
    if hasattr(y, "to_pandas"):  # Polars or Arrow
        y = y.to_pandas()
    if isinstance(y, pd.Categorical):  # as an array, its whole numbers could pass for a quantity
        y = pd.Series(y)
        both_have_an_index = False
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if not isinstance(y, pd.Series):
        if isinstance(y, list | tuple):
            y = np.array([None if label is np.ma.masked else label for label in y], object)
        array = unmasked(y, keep_integers=True)
        if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
            raise InputError(f"{role} must hold one label for each row, and its shape is {array.shape}.")
        y = pd.Series(array.ravel())
    elif both_have_an_index and len(y) == len(table) and not y.index.equals(table.index):
        raise InputError(
            f"The index of {role} differs from its table's, so their rows may not match. "
            f"Reindex it, or pass {role}.to_numpy() to match by position."
        )
    if len(y) != len(table):
        raise InputError(f"{role} has {len(y):,} labels for a table of {len(table):,} rows.")
    return y.reset_index(drop=True)


def matching(table: Any, names: Sequence[str], wanted: Sequence[str], role: str) -> pd.DataFrame:
    """The `wanted` columns of a new table, in that order.

    They are matched by name if both tables have names, and otherwise by position in `names`,
    which are all the columns of the training table. `role` is what errors call the table.
    """
    frame = as_frame(table, role)
    unnamed = not isinstance(table, pd.DataFrame) and not hasattr(table, "to_pandas")
    if unnamed or (are_positions(names) and not set(wanted) <= set(frame.columns)):
        if frame.shape[1] != len(names):
            raise InputError(f"{role} has {frame.shape[1]:,} columns, and the training table had {len(names):,}.")
        frame.columns = list(names)
    present = set(frame.columns)
    known = set(names)
    others = {folded(name): name for name in frame.columns if name not in known}
    found = [name if name in present else others.get(folded(name)) for name in wanted]
    missing = [name for name, match in zip(wanted, found, strict=True) if match is None]
    if missing:
        raise InputError(f"{role} lacks these columns: {some(missing)}.")
    frame = frame if found == list(frame.columns) else frame[found]
    frame.columns = list(wanted)
    return frame


def are_positions(names: Sequence[str]) -> bool:
    """Whether these are the names that `as_frame` gives to an array's columns."""
    return list(names) == [str(position) for position in range(len(names))]


def folded(name: str) -> str:
    """A name without the differences of letter case, Unicode form and surrounding spaces."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def find_name(name: str, names: Sequence[str]) -> str | None:
    """The name itself, or else the only one of `names` that equals it when both are `folded`."""
    if name in names:
        return name
    wanted = folded(name)
    alike = [each for each in names if folded(each) == wanted]
    return alike[0] if len(alike) == 1 else None


def some(names: Sequence[str]) -> str:
    """The first few of these names, for a message."""
    shown = ", ".join(map(repr, names[:_MOST_NAMED]))
    others = len(names) - _MOST_NAMED
    return f"{shown} and {others:,} more" if others > 0 else shown
