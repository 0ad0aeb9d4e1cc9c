"""Whatever a user passes as X and y, as checked frames and series."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from vipcop_remote.errors import InputError


def as_frame(table: Any, role: str = "X") -> pd.DataFrame:
    """A frame with distinct text names. An array's columns are named by position: "0", "1" and so on."""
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
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{role} has more than one column named {repeated[0]!r}.")
    frame = table.copy(deep=False)
    frame.columns = names
    return frame


def from_arrow(table: Any) -> pd.DataFrame:
    """An Arrow or Polars table. Whole numbers with gaps stay whole, since a long id does not survive as a float."""
    table = table.to_arrow() if hasattr(table, "to_arrow") else table
    if not isinstance(table, pa.Table):
        return table.to_pandas()
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    gappy = any(column.null_count and column.type in nullable for column in table.columns)
    return table.to_pandas(split_blocks=True, types_mapper=nullable.get if gappy else None)


def _from_array(table: Any) -> pd.DataFrame:
    if isinstance(table, list | tuple) and any(map(np.ma.isMaskedArray, table)):
        table = np.ma.stack(table)
    if hasattr(table, "__array__"):
        table = unmasked(table)
    if np.ndim(table) != 2:
        raise ValueError(f"it has {np.ndim(table)} dimensions")
    return pd.DataFrame(table, copy=False)


def unmasked(array: Any, keep_integers: bool = False) -> np.ndarray:
    """A plain array, with a gap wherever a masked array hides a value. `np.asarray` would uncover it."""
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
    if hasattr(y, "to_pandas"):  # Polars and Arrow have no index to disagree with
        y, table = y.to_pandas(), range(len(table))
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if not isinstance(y, pd.Series):
        if isinstance(y, list | tuple):
            y = np.array([None if label is np.ma.masked else label for label in y], object)
        array = unmasked(y, keep_integers=True)
        if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
            raise InputError(f"{role} must hold one label for each row, and its shape is {array.shape}.")
        y = pd.Series(array.ravel())
    elif isinstance(table, pd.DataFrame) and len(y) == len(table) and not y.index.equals(table.index):
        raise InputError(
            f"The index of {role} differs from its table's, so their rows may not match. "
            f"Reindex it, or pass {role}.to_numpy() to match by position."
        )
    if len(y) != len(table):
        raise InputError(f"{role} has {len(y):,} labels for a table of {len(table):,} rows.")
    return y.reset_index(drop=True)


def matching(table: Any, names: Sequence[str], wanted: Sequence[str], role: str) -> pd.DataFrame:
    """The `wanted` columns of new rows: by name where both tables have names, else by position in `names`."""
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
    if missing := [name for name, own in zip(wanted, found, strict=True) if own is None]:
        raise InputError(f"{role} lacks these columns: {some(missing)}.")
    frame = frame if found == list(frame.columns) else frame[found]
    frame.columns = list(wanted)
    return frame


def are_positions(names: Sequence[str]) -> bool:
    """Whether these are the names that `as_frame` gives to an array's columns."""
    return list(names) == [str(position) for position in range(len(names))]


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def find_name(name: str, names: Sequence[str]) -> str | None:
    """The name itself, or else the only one that differs from it just in letter case and the spaces around it."""
    if name in names:
        return name
    wanted = folded(name)
    alike = [each for each in names if folded(each) == wanted]
    return alike[0] if len(alike) == 1 else None


def some(names: Sequence[str]) -> str:
    """The first few of these names, for a message."""
    return ", ".join(map(repr, names[:8])) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")
