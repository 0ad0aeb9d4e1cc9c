"""Predict new rows with the context in this folder. See README.txt.

    python predict.py new.csv --out predictions.csv

In Python, `from predict import predict, predict_proba, predict_table`. Each takes a DataFrame.
"""

# ruff: noqa: E402

import argparse
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE))

from vipcop_remote.core.routing import combine, reweighted, share_out
from vipcop_remote.core.schema.columns import categorical_positions
from vipcop_remote.data.io.outputs import text_writer
from vipcop_remote.errors import InputError
from vipcop_remote.workflows.export.plain import read_plain
from vipcop_remote.workflows.queries import encode_queries

RUN = read_plain(HERE / "predictor.json")
MODELS = read_plain(HERE / "model.json")
CONTEXT = np.loadtxt(HERE / "context.csv", delimiter=",", skiprows=1, ndmin=2)
PREDICTOR = RUN.predictor
CLASSES = RUN.classes and pd.Series(RUN.classes).to_numpy()
"""The order of the probability columns, or None for regression."""


@cache
def fitted(number: int) -> Callable[[np.ndarray], np.ndarray]:
    """The model, fitted to one of the contexts."""
    part = PREDICTOR.parts[number]
    x = CONTEXT[np.ix_(part.rows, part.columns)]
    y = CONTEXT[part.rows, -1].astype(int if RUN.classes else float)
    categorical = categorical_positions([PREDICTOR.columns[at] for at in part.columns])
    return MODELS[number].fit(x, y, categorical, len(RUN.classes or ()))


def model_answers(table: Any) -> np.ndarray:
    """The model's own answers. A router gives each row one context, or else all are averaged."""
    queries = encode_queries(RUN, table)
    if not len(queries):
        return np.zeros((0, len(RUN.classes)) if RUN.classes else 0)
    shares = share_out(PREDICTOR.router, len(PREDICTOR.parts), queries, np.arange(len(queries)))
    answers = []
    for number, (part, rows) in enumerate(zip(PREDICTOR.parts, shares, strict=True)):
        if len(rows):
            answer = fitted(number)(queries[np.ix_(rows, part.columns)])
            answers.append(reweighted(answer, part.class_weights))
    return combine([rows for rows in shares if len(rows)], answers, len(queries))


def predict(table: Any) -> np.ndarray:
    """The labels that are best for the search's metric, or the numbers."""
    return PREDICTOR.decide(model_answers(table), CLASSES)


def predict_proba(table: Any) -> np.ndarray:
    """Calibrated probabilities, with a column for each of `CLASSES`."""
    if not RUN.classes:
        raise InputError("This context is for regression, so there are no probabilities. Use predict.")
    return PREDICTOR.calibration.probabilities(model_answers(table))


def predict_table(table: Any) -> pd.DataFrame:
    """The prediction and each class's probability, with the table's index."""
    found = PREDICTOR.table(model_answers(table), CLASSES)
    return found.set_axis(table.index) if isinstance(table, pd.DataFrame) else found


def main() -> None:
    parser = argparse.ArgumentParser(description="Predict a table's rows.")
    parser.add_argument("table", type=Path, help="a CSV file with a header, or Parquet")
    parser.add_argument("--out", type=Path, help="a CSV file; by default, standard output")
    parser.add_argument("--separator", default=",", help="of the table's cells")
    parser.add_argument("--encoding", default="utf-8-sig", help="of the table")
    given = parser.parse_args()
    if given.out and given.out.resolve() in (given.table.resolve(), HERE / "context.csv"):
        parser.error("--out would overwrite the table or the context")
    if given.table.suffix.lower() in (".parquet", ".pq"):
        table = pd.read_parquet(given.table)
    else:  # as text, since the encodings know how each column is written
        table = pd.read_csv(
            given.table, sep=given.separator, encoding=given.encoding, dtype=str, na_filter=False, index_col=False
        )

    found = predict_table(table)
    if RUN.id_column in table.columns and RUN.id_column not in found:
        found.insert(0, RUN.id_column, table[RUN.id_column].array)
    with open(given.out or sys.stdout.fileno(), "w", encoding="utf-8", newline="") as file:  # noqa: PTH123
        text_writer(file, ",", file.isatty())(found)


if __name__ == "__main__":
    try:
        main()
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
