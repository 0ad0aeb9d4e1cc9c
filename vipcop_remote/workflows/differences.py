"""How the chosen rows differ from the table, which is the report's answer to "why these rows?"."""

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.columns import Column
from vipcop_remote.data.problem import Problem
from vipcop_remote.runs.summary import ColumnShift, Differences
from vipcop_remote.search.plan import Plan

MOST_SHIFTS = 5
SAMPLED_ROWS = 10_000  # of the table; more would not change a share in its second digit
# A random context's distance exceeds this, over the root of its rows, in about one column of 500.
BY_CHANCE = 1.86
CATEGORY_LENGTH = 40


def differences(problem: Problem, plan: Plan, columns: Ints) -> Differences | None:
    """None where the context holds the whole table."""
    table = problem.original_train
    chosen = plan.rows
    if np.isin(table, chosen).all():
        return None
    sample = np.random.default_rng(0).choice(table, min(len(table), SAMPLED_ROWS), replace=False)
    shifts = []
    for position in columns[columns < problem.original_columns]:
        cells = problem.x[:, position]
        shifts.append(_shift(problem.columns[position], cells[sample], cells[chosen]))
    largest = sorted(filter(None, shifts), key=lambda shift: -shift.distance)[:MOST_SHIFTS]

    quality = plan.label_quality
    label_quality = None
    if quality is not None and np.isfinite(quality[chosen]).any():
        in_table = _mean_at_same_shares(problem, quality, table, chosen)
        label_quality = [in_table, float(np.nanmean(quality[chosen]))]
    if problem.classes is not None:
        return Differences(largest, label_quality)
    means = [float(problem.y[rows].mean()) for rows in (table, chosen)]
    spreads = [float(problem.y[rows].std()) for rows in (table, chosen)]
    return Differences(largest, label_quality, means, spreads)


def _mean_at_same_shares(problem: Problem, quality: Floats, table: Ints, chosen: Ints) -> float:
    """A rare class has less certain labels, and having more of it must not read as worse labels."""
    known = table[np.isfinite(quality[table])]
    weights = np.ones(len(known))
    if problem.classes is not None:
        weights = (problem.class_shares(chosen) / problem.class_shares(known))[problem.y[known]]
    return float(np.average(quality[known], weights=weights))


def _shift(column: Column, table: Floats, context: Floats) -> ColumnShift | None:
    """None unless the difference is larger than a random context's would be."""
    table = table[~np.isnan(table)]
    context = context[~np.isnan(context)]
    if not len(table) or not len(context) or not np.ptp(table):
        return None
    measure = _category_shift if column.kind == "category" else _number_shift
    shift = measure(column, table, context)
    return shift if shift.distance > BY_CHANCE / np.sqrt(len(context)) else None


def _category_shift(column: Column, table: Floats, context: Floats) -> ColumnShift:
    before, after = (
        np.bincount(codes.astype(int), minlength=len(column.categories)) / len(codes) for codes in (table, context)
    )
    code = np.abs(after - before).argmax()
    category = column.categories[code][:CATEGORY_LENGTH]
    change = f"{category!r} in {after[code]:.0%} of rows, against {before[code]:.0%}"
    return ColumnShift(column.name, float(abs(after[code] - before[code])), change)


def _number_shift(column: Column, table: Floats, context: Floats) -> ColumnShift:
    """The distance is Kolmogorov and Smirnov's. The words give the larger of two changes."""
    points = np.concatenate([table, context])
    before, after = (np.sort(cells).searchsorted(points, "right") / len(cells) for cells in (table, context))
    moved = (context.mean() - table.mean()) / table.std()
    stretched = context.std() / table.std()
    if abs(moved) >= abs(stretched - 1):
        down, up = ("earlier", "later") if column.kind == "date" else ("lower", "higher")
        change = f"{abs(moved):.2f} standard deviations {up if moved > 0 else down}"
    else:
        change = f"{abs(stretched - 1):.0%} {'more' if stretched > 1 else 'less'} spread out"
    return ColumnShift(column.name, float(np.abs(after - before).max()), change)
