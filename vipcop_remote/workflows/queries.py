"""New rows as the numbers that a saved context's model takes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats
from vipcop_remote.core.schema.columns import Column, encode
from vipcop_remote.core.schema.text import distinct_words
from vipcop_remote.data.frames import matching, some
from vipcop_remote.data.percentages import settle_percentages
from vipcop_remote.data.warning import warn_every_time
from vipcop_remote.runs.summary import Summary

_QUOTED_LENGTH = 40


def encode_queries(summary: Summary, table: Any, warn: bool = True) -> Floats:
    """New rows as numbers, in the columns of the saved table."""
    predictor = summary.predictor
    names = [column.name for column in predictor.inputs]
    frame = matching(table, summary.table_columns, names, "The table to predict")
    x, messages = encode_inputs(predictor.inputs, frame)
    if warn:
        for message in messages:
            warn_every_time(message)
    return with_made_columns(summary, x)


def encode_inputs(columns: Sequence[Column], frame: pd.DataFrame) -> tuple[Floats, list[str]]:
    """The frame's cells as numbers, and a warning for each kind of value that was changed or lost."""
    x, huge = encode(columns, frame)
    messages = settle_percentages(columns, frame, x)
    messages += _lost_values(columns, frame, x)
    for name in huge:
        messages.append(f"Infinite values and those beyond 3.4e38 in {name!r} count as missing.")
    return x, messages


def with_made_columns(summary: Summary, x: Floats) -> Floats:
    """From the predictor's encoded `inputs` to its `columns`."""
    predictor = summary.predictor
    makers = [maker for maker in (predictor.projection, predictor.boosted) if maker]
    if not makers:
        return x
    wanted = set(summary.column_names)
    own = x[:, [column.name in wanted for column in predictor.inputs]]
    return np.hstack([own, *(maker.apply(x) for maker in makers)])


def _lost_values(columns: Sequence[Column], frame: pd.DataFrame, x: Floats) -> Iterator[str]:
    """A message for each column with values that the training table gave no number."""
    for position, column in enumerate(columns):
        if column.kind != "category" and not column.empty:
            continue
        cells = x[:, position]
        may_be_lost = cells == column.encoding[-1] if column.encoding else np.isnan(cells)
        if not may_be_lost.any():
            continue
        values = frame.iloc[:, position].iloc[np.flatnonzero(may_be_lost)]
        if column.encoding:  # a known category may have the same number as an unseen one
            values = values.iloc[np.flatnonzero(column.category_positions(values) < 0)]
        _, words = distinct_words(values)
        lost = [word[:_QUOTED_LENGTH] for word in words if word]
        if not lost:
            continue
        if column.empty:
            yield f"Column {column.name!r} was empty in training, so its values count as missing."
        elif column.distinct > len(column.categories):
            yield f"Unseen or rare categories in {column.name!r} count as missing: {some(lost)}."
        else:
            yield f"Unseen categories in {column.name!r} count as missing: {some(lost)}."
