"""Picking what a report shows of the values and the data."""

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.runs.summary import Highlights, ValuedColumn, ValuedRow
from vipcop_remote.search.plan import Plan

COLUMNS, ROWS, CELLS, CELL_LENGTH = 20, 8, 8, 60


def highlights(problem: Problem, plan: Plan, columns: Ints, seen: np.ndarray) -> Highlights:
    valued_columns: list[ValuedColumn] = []
    shown = columns
    if plan.column_values is not None and np.ptp(plan.column_values):
        ranked = problem.usable[np.argsort(-plan.column_values[problem.usable], kind="stable")]
        valued_columns = [
            ValuedColumn(problem.columns[at].name, float(plan.column_values[at]), at in columns, bool(seen[at]))
            for at in ranked[:COLUMNS]
        ]
        shown = ranked[np.isin(ranked, columns)]
    own, shown = problem.original_train, shown[:CELLS]
    best: list[ValuedRow] = []
    worst: list[ValuedRow] = []
    if plan.row_values is not None and np.ptp(plan.row_values[own]):
        ranked, count = own[np.argsort(-plan.row_values[own], kind="stable")], min(ROWS, len(own) // 2)
        best, worst = (_rows(problem, plan, plan.row_values, rows[:count], shown) for rows in (ranked, ranked[::-1]))
    before, after = (_shares(problem, rows) for rows in (own, plan.rows))
    return Highlights(valued_columns, before, after, [problem.columns[at].name for at in shown], best, worst)


def _shares(problem: Problem, rows: Ints) -> list[float]:
    if problem.classes is None:
        return []
    return (np.bincount(problem.y[rows], minlength=len(problem.classes)) / len(rows)).tolist()


def _rows(problem: Problem, plan: Plan, values: Floats, rows: Ints, columns: Ints) -> list[ValuedRow]:
    cells = zip(*(problem.columns[at].decode(problem.x[rows, at]) for at in columns), strict=True)
    labels = problem.y[rows] if problem.classes is None else problem.classes[problem.y[rows]]
    return [
        ValuedRow(
            int(row),
            float(values[row]),
            bool(chosen),
            _text(label),
            [_text(cell) for cell in own],
            "" if problem.ids is None else _text(problem.ids[row]),
        )
        for row, chosen, label, own in zip(rows, np.isin(rows, plan.rows), labels, cells, strict=True)
    ]


def _text(value: object) -> str:
    if pd.isna(value):
        return ""
    return (f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix("+00:00"))[:CELL_LENGTH]
