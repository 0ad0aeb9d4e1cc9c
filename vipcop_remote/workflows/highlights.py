"""Picking what a report shows of the values and the data."""

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.runs.summary import Highlights, ValuedColumn, ValuedRow
from vipcop_remote.search.plan import Plan
from vipcop_remote.workflows.differences import differences

# As much as a page shows at a glance.
MOST_COLUMNS = 20
MOST_ROWS = 8
MOST_CELLS = 8
CELL_LENGTH = 60


def highlights(problem: Problem, plan: Plan, columns: Ints, seen: np.ndarray) -> Highlights:
    """`columns` are the chosen ones, and `seen` marks all that the model was shown."""
    ranked_columns = _ranked(problem.usable, plan.column_values, plan.column_errors)
    valued_columns = [
        ValuedColumn(
            name=problem.columns[column].name,
            value=_number(plan.column_values, column) or 0.0,
            chosen=column in columns,
            searched=bool(seen[column]),
            error=_number(plan.column_errors, column),
        )
        for column in ranked_columns[:MOST_COLUMNS]
    ]
    best_chosen = ranked_columns[np.isin(ranked_columns, columns)]
    shown = (best_chosen if len(best_chosen) else columns)[:MOST_CELLS]

    by_value = _ranked(problem.original_train, plan.row_values, plan.row_errors)
    count = min(MOST_ROWS, len(by_value) // 2)
    labelled = problem.labelled[problem.labelled < problem.original_rows]
    by_quality = _ranked(np.sort(labelled), plan.label_quality, None)
    return Highlights(
        columns=valued_columns,
        shares_before=_class_shares(problem, problem.original_train),
        shares_after=_class_shares(problem, plan.rows),
        cell_names=[problem.columns[column].name for column in shown],
        best_rows=_valued_rows(problem, plan, by_value[:count], shown),
        worst_rows=_valued_rows(problem, plan, by_value[::-1][:count], shown),
        doubtful_rows=_valued_rows(problem, plan, by_quality[::-1][:MOST_ROWS], shown),
        are_effects=plan.row_errors is not None or plan.column_errors is not None,
        differences=differences(problem, plan, columns),
    )


def _ranked(items: Ints, values: Floats | None, errors: Floats | None) -> Ints:
    """The items that have an estimate, the highest first. There are none if all are equal."""
    if values is None:
        return items[:0]
    items = items[np.isfinite(values[items])]
    if errors is not None:
        items = items[np.isfinite(errors[items])]
    if not len(items) or not np.ptp(values[items]):
        return items[:0]
    return items[np.argsort(-values[items], kind="stable")]


def _class_shares(problem: Problem, rows: Ints) -> list[float]:
    if problem.classes is None:
        return []
    return (np.bincount(problem.y[rows], minlength=len(problem.classes)) / len(rows)).tolist()


def _valued_rows(problem: Problem, plan: Plan, rows: Ints, columns: Ints) -> list[ValuedRow]:
    if not len(rows):
        return []
    decoded = [problem.columns[column].decode(problem.x[rows, column]) for column in columns]
    labels = problem.y[rows] if problem.classes is None else problem.classes[problem.y[rows]]
    is_chosen = np.isin(rows, plan.rows)
    return [
        ValuedRow(
            row=int(row),
            value=_number(plan.row_values, row) or 0.0,
            chosen=bool(is_chosen[place]),
            label=_text(labels[place]),
            cells=[_text(column.iloc[place]) for column in decoded],
            id="" if problem.ids is None else _text(problem.ids[row]),
            error=_number(plan.row_errors, row),
            label_quality=_number(plan.label_quality, row),
        )
        for place, row in enumerate(rows)
    ]


def _number(numbers: Floats | None, position: int) -> float | None:
    if numbers is None or np.isnan(numbers[position]):
        return None
    return float(numbers[position])


def _text(value: object) -> str:
    if pd.isna(value):
        return ""
    text = f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix("+00:00")
    return text[:CELL_LENGTH]
