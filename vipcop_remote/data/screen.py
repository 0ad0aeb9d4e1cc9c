"""Which columns can help a model, and which look too good to be true."""

import re

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.metrics import Labels
from vipcop_remote.core.schema.columns import Column
from vipcop_remote.core.schema.inference import MOST_CATEGORIES
from vipcop_remote.data.frames import some
from vipcop_remote.data.roles import Roles
from vipcop_remote.errors import InputError

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|key)$|^unnamed: \d+$)|[a-z]I[Dd]$")
_FEWEST_ROWS = 20  # with fewer, any column may be all distinct or match the target by chance
_NEARLY_ALL = 0.98  # an id may repeat a little, as after a careless join
_ROWS_FOR_LEAKS = 2000


def screen(
    frame: pd.DataFrame,
    columns: list[Column],
    x: Floats,
    y: Floats,
    classes: Labels | None,
    roles: Roles,
) -> tuple[Ints, Ints, list[str]]:
    """Leave out constant columns, row ids and free text.

    Returns:
        The positions of the columns worth searching, the positions of those that every context
        must hold, and notes for the report.
    """
    names = np.array([column.name for column in columns], object)
    kept = np.isin(names, roles.keep)
    withheld = np.isin(names, list(roles.withheld))
    lowest = np.fmin.reduce(x)
    partly_missing = np.isnan(x.sum(0)) & ~np.isnan(lowest)
    varied = (np.fmax.reduce(x) > lowest) | partly_missing
    if not varied.any():
        raise InputError("Every column is empty or constant, or left out, so there is nothing to predict from.")

    is_float = [dtype.kind == "f" for dtype in frame.dtypes]
    free_text = np.array([_is_free_text(column, len(x)) for column in columns]) & ~kept
    ids = np.array([_is_id(column, x[:, at], is_float[at]) for at, column in enumerate(columns)])
    ids &= ~kept & ~free_text
    if not (varied & ~ids & ~free_text).any():  # poor columns are better than none
        ids[:] = False
        free_text[:] = False
    usable = (varied & ~ids & ~free_text) | kept

    # A separator at the end of each line leaves an empty column that is not worth a note.
    unnamed = np.array([name.startswith("Unnamed: ") for name in names])
    capped = np.array([column.distinct > len(column.categories) for column in columns])
    offsets = np.array([column.offset for column in columns])
    leaks = _leaks(x, y, classes is not None, offsets)
    only_commonest = f"Only the {MOST_CATEGORIES:,} commonest categories get a code"
    findings = {
        "Left out as empty or constant:": ~varied & ~withheld & ~kept & ~unnamed,
        "Left out as row ids:": ids,
        "Left out as free text, which a model cannot read from codes:": free_text,
        f"{only_commonest}, and unless the column is target-encoded the rest count as missing, in": usable & capped,
        "Kept, though it gives the target away and may be a leak:": usable & leaks,
    }
    notes = []
    for text, found in findings.items():
        if found.any():
            notes.append(f"{text} {some(names[found].tolist())}.")
    return np.flatnonzero(usable), np.flatnonzero(kept), notes


def _is_free_text(column: Column, rows: int) -> bool:
    """Whether its cells are mostly distinct, and of four words or more."""
    if rows < _FEWEST_ROWS or column.distinct <= min(rows / 2, 10 * MOST_CATEGORIES):
        return False
    return bool(np.mean([word.count(" ") for word in column.categories]) >= 3)


def _is_id(column: Column, values: Floats, is_float: bool) -> bool:
    if len(values) < _FEWEST_ROWS or column.kind == "date" or column.duration:
        return False
    if column.kind == "category":
        return column.distinct >= _NEARLY_ALL * len(values)
    counts_up = not is_float and np.ptp(values) == len(values) - 1
    if not counts_up and not _ID_NAME.search(column.name):
        return False
    shifted = values + column.offset % 1
    are_whole = bool(np.all(shifted == np.round(shifted)))
    return are_whole and len(np.unique(values)) >= _NEARLY_ALL * len(values)


def _leaks(x: Floats, y: Floats, is_classification: bool, offsets: Floats) -> np.ndarray:
    """For each column, whether it is the target under another name."""
    labelled = np.flatnonzero(~np.isnan(y))
    sample = labelled[:: max(1, len(labelled) // _ROWS_FOR_LEAKS)]
    _, first, codes = np.unique(y[sample], return_index=True, return_inverse=True)
    leaks = np.zeros(x.shape[1], bool)
    if len(sample) < _FEWEST_ROWS or len(first) < 2:
        return leaks
    # `expected` holds what each column would have for each distinct label, if it were a leak.
    if is_classification:  # one value for each class, and a different one
        expected = x[sample[first]]
        suspects = np.flatnonzero((np.diff(np.sort(expected, axis=0), axis=0) != 0).all(0))
    else:  # the target itself
        expected = np.broadcast_to(y[sample[first], None], (len(first), x.shape[1]))
        expected = expected - offsets if offsets.any() else expected
        suspects = np.arange(x.shape[1])
    for rows in (slice(_FEWEST_ROWS), slice(None)):  # a few rows clear nearly every column
        matches = x[np.ix_(sample[rows], suspects)] == expected[np.ix_(codes[rows], suspects)]
        suspects = suspects[matches.all(0)]
    leaks[suspects] = True
    return leaks
