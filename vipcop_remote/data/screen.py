"""Which columns can help a model, and which look too good to be true."""

import re

import numpy as np
import pandas as pd

from vipcop_remote.context import Floats, Ints
from vipcop_remote.data.frames import some
from vipcop_remote.errors import InputError
from vipcop_remote.schema import Column

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|key)$|^unnamed: \d+$)|[a-z]I[Dd]$")
_ENOUGH = 20  # with fewer rows, any column may be all different or match the target by chance


def screen(frame: pd.DataFrame, columns: list[Column], x: Floats, y: Floats, classify: bool) -> tuple[Ints, list[str]]:
    """The positions of the columns worth searching, and notes on the rest."""
    gaps = np.isnan(x)
    varied = (np.fmax.reduce(x) > np.fmin.reduce(x)) | (gaps.any(0) & ~gaps.all(0))
    if not varied.any():
        raise InputError("Every column is empty or constant, so there is nothing to predict from.")
    typed_float = [dtype.kind == "f" for dtype in frame.dtypes]
    ids = np.array([_is_id(column, x[:, at], typed_float[at]) for at, column in enumerate(columns)])
    ids &= (varied & ~ids).any()
    notes = [
        message.format(some([columns[position].name for position in np.flatnonzero(which)]))
        for which, message in (
            (~varied, "Left out as empty or constant: {}."),
            (ids, "Left out as row ids: {}."),
            (varied & _leaks(x, y, classify), "Kept, though it gives the target away and may be a leak: {}."),
        )
        if which.any()
    ]
    return np.flatnonzero(varied & ~ids), notes


def _is_id(column: Column, values: Floats, typed_float: bool) -> bool:
    if len(values) < _ENOUGH or column.kind == "date":
        return False
    if column.kind == "category":
        return len(column.categories) >= 0.98 * len(values)
    counts_up = not typed_float and np.ptp(values) == len(values) - 1
    if not counts_up and not _ID_NAME.search(column.name):
        return False
    return bool(np.all(values == np.round(values))) and len(np.unique(values)) >= 0.98 * len(values)


def _leaks(x: Floats, y: Floats, classify: bool) -> np.ndarray:
    labelled = np.flatnonzero(~np.isnan(y))
    sample = labelled[:: max(1, len(labelled) // 2000)]
    x, y = x[sample], y[sample]
    _, first, codes = np.unique(y, return_index=True, return_inverse=True)
    if len(y) < _ENOUGH or len(first) < 2:
        return np.zeros(x.shape[1], bool)
    if not classify:
        return (x == y[:, None]).all(0)
    one_value_a_class = (x == x[first][codes]).all(0)
    return one_value_a_class & (np.diff(np.sort(x[first], axis=0), axis=0) != 0).all(0)
