"""New rows as the numbers that a saved context's model takes."""

import logging
from typing import Any

import numpy as np

from vipcop_remote.context import Floats
from vipcop_remote.data.frames import matching, some
from vipcop_remote.runs.summary import Summary
from vipcop_remote.schema import as_words, categorical_positions, encode

log = logging.getLogger("vipcop_remote")


def encode_queries(summary: Summary, table: Any, warn: bool = True) -> Floats:
    """New rows as numbers, in the columns of the saved table."""
    predictor = summary.predictor
    names, wanted = [column.name for column in predictor.inputs], set(summary.column_names)
    frame = matching(table, summary.table_columns, names, "The table to predict")
    x = encode(predictor.inputs, frame)[0]
    for at in categorical_positions(predictor.inputs) if warn else ():
        words = as_words(frame.iloc[np.flatnonzero(np.isnan(x[:, at])), at]).dropna()
        if len(words) and predictor.inputs[at].distinct <= len(predictor.inputs[at].categories):
            log.warning("Unseen categories in %r count as missing: %s.", names[at], some(words.unique().tolist()))
    if predictor.projection is None:
        return x
    return np.hstack([x[:, [name in wanted for name in names]], predictor.projection.apply(x)])
