"""Which columns can help a model, and which look too good to be true."""

import re

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.metrics import Labels
from vipcop_remote.core.schema.columns import MOST_CATEGORIES, Column
from vipcop_remote.data.frames import some
from vipcop_remote.data.roles import Roles
from vipcop_remote.errors import InputError

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|key)$|^unnamed: \d+$)|[a-z]I[Dd]$")
_ENOUGH = 20  # with fewer rows, any column may be all different or match the target by chance


def screen(
    frame: pd.DataFrame, columns: list[Column], x: Floats, y: Floats, classes: Labels | None, roles: Roles
) -> tuple[Ints, Ints, list[str]]:
    """The positions of the columns worth searching and of those that must stay, and notes on the rest."""
    names = np.array([column.name for column in columns], object)
    kept, withheld = np.isin(names, roles.keep), np.isin(names, list(roles.withheld))
    lowest = np.fmin.reduce(x)
    varied = (np.fmax.reduce(x) > lowest) | (np.isnan(x.sum(0)) & ~np.isnan(lowest))
    if not varied.any():
        raise InputError("Every column is empty or constant, or left out, so there is nothing to predict from.")
    typed_float = [dtype.kind == "f" for dtype in frame.dtypes]
    prose = np.array([_is_free_text(column, len(x)) for column in columns]) & ~kept
    ids = np.array([_is_id(column, x[:, at], typed_float[at]) for at, column in enumerate(columns)]) & ~kept & ~prose
    if not (varied & ~ids & ~prose).any():
        ids[:] = prose[:] = False
    usable = (varied & ~ids & ~prose) | kept
    unnamed = np.array([name.startswith("Unnamed: ") for name in names])  # as a separator at each line's end leaves
    capped = np.array([column.distinct > len(column.categories) for column in columns])
    offsets = np.array([column.offset for column in columns])
    notes = [
        message.format(some(names[which].tolist()))
        for which, message in (
            (~varied & ~withheld & ~kept & ~unnamed, "Left out as empty or constant: {}."),
            (ids, "Left out as row ids: {}."),
            (prose, "Left out as free text, which a model cannot read from codes: {}."),
            (
                usable & capped,
                f"Only the {MOST_CATEGORIES:,} commonest categories are used, and the rest are gaps, in {{}}.",
            ),
            (
                usable & _gives_away(x, y, classes is not None, offsets),
                "Kept, though it gives the target away and may be a leak: {}.",
            ),
        )
        if which.any()
    ]
    return np.flatnonzero(usable), np.flatnonzero(kept), notes


def _is_free_text(column: Column, rows: int) -> bool:
    """Mostly distinct, and of several words."""
    spaces = [word.count(" ") for word in column.categories]
    return rows >= _ENOUGH and column.distinct > min(rows / 2, 10 * MOST_CATEGORIES) and bool(np.mean(spaces) >= 3)


def _is_id(column: Column, values: Floats, typed_float: bool) -> bool:
    if len(values) < _ENOUGH or column.kind == "date" or column.duration:
        return False
    if column.kind == "category":
        return column.distinct >= 0.98 * len(values)
    counts_up = not typed_float and np.ptp(values) == len(values) - 1
    if not counts_up and not _ID_NAME.search(column.name):
        return False
    whole = values + column.offset % 1
    return bool(np.all(whole == np.round(whole))) and len(np.unique(values)) >= 0.98 * len(values)


def _gives_away(x: Floats, y: Floats, classify: bool, offsets: Floats) -> np.ndarray:
    labelled = np.flatnonzero(~np.isnan(y))
    sample = labelled[:: max(1, len(labelled) // 2000)]
    _, first, codes = np.unique(y[sample], return_index=True, return_inverse=True)
    leaks = np.zeros(x.shape[1], bool)
    if len(sample) < _ENOUGH or len(first) < 2:
        return leaks
    if classify:  # a leak has one value for each class, and a different one
        expected = x[sample[first]]
        suspects = np.flatnonzero((np.diff(np.sort(expected, axis=0), axis=0) != 0).all(0))
    else:  # a leak equals the target
        expected = np.broadcast_to(y[sample[first], None], (len(first), x.shape[1]))
        expected = expected - offsets if offsets.any() else expected
        suspects = np.arange(x.shape[1])
    for rows in (slice(_ENOUGH), slice(None)):  # a few rows clear nearly every column
        suspects = suspects[(x[np.ix_(sample[rows], suspects)] == expected[np.ix_(codes[rows], suspects)]).all(0)]
    leaks[suspects] = True
    return leaks
