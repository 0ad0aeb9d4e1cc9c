"""Labelled rows that are no fair test of a result, because it has learned from their labels."""

from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.columns import FLOAT32_MAX
from vipcop_remote.data.frames import matching
from vipcop_remote.data.overlap import rows_in_context
from vipcop_remote.data.recipe import hash_rows
from vipcop_remote.errors import InputError
from vipcop_remote.runs.folder import SavedRun
from vipcop_remote.search.spread import FEWEST_ROWS
from vipcop_remote.workflows.queries import encode_inputs, with_made_columns

MOST_SHARE_SEEN = 0.05  # so few cost a 90% interval half a point at most


def rows_seen(saved: SavedRun, table: Any, rows: Ints, y: np.ndarray) -> tuple[int, str]:
    """How many of these rows the result has learned from, and a clause that says so.

    A plain result knows only its context. Encodings and learned columns know the whole table.

    Args:
        saved: The run.
        table: The user's table.
        rows: The positions of its labelled rows.
        y: The labels of those, coded as the run's are.
    """
    summary = saved.summary
    columns = summary.predictor.inputs
    names = [column.name for column in columns]
    frame = matching(table, summary.table_columns, names, "The table to predict")
    inputs = encode_inputs(columns, frame)[0][rows]

    if saved.row_hashes is None:
        context = np.column_stack([saved.x, saved.y])
        count = rows_in_context(context, np.column_stack([with_made_columns(summary, inputs), y]))
        return count, f"The context itself holds {count:,} of these {len(rows):,} rows"

    # Rows are compared in single precision, which holds a small code and not a hash.
    codes = pd.factorize(np.concatenate([saved.row_hashes, hash_rows(inputs)]))[0]
    searched, given = np.split(codes[:, None], [len(saved.row_hashes)])
    count = rows_in_context(searched, given)
    return count, f"The table that the run learned from holds {count:,} of these {len(rows):,} rows"


def require_enough_new_rows(saved: SavedRun, table: Any, y: Floats) -> None:
    """A model is too good on the rows that it has learned from, so they would narrow the intervals."""
    rows = np.flatnonzero(np.abs(y) <= FLOAT32_MAX)
    if len(rows) < FEWEST_ROWS:
        raise InputError(f"Intervals need {FEWEST_ROWS} labelled rows, and there are {len(rows)}.")
    count, finding = rows_seen(saved, table, rows, y[rows])
    if count > MOST_SHARE_SEEN * len(rows):
        raise InputError(f"{finding}, so intervals would be too narrow. Use rows that the search never had.")
