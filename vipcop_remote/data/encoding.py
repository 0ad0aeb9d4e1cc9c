"""Target encodings: a column of many categories, as what the whole table says of each category.

A context of a thousand rows cannot learn three thousand categories, and the table can. So each such
column gets a twin, which holds the mean target of the row's category. A search may send either.

A training row's number comes from other folds, so it never holds its own label. Every other row's
comes from all the training rows. No validation or holdout label enters one.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.columns import Column
from vipcop_remote.data.folds import Folds
from vipcop_remote.data.frames import some
from vipcop_remote.data.problem import Encoding, Problem

MANY_CATEGORIES = 10  # a context holds enough rows of each of fewer
FOLDS = 10  # so that a training row's number is nearly as exact as a new row's
MOST_SMOOTHING = 1000  # in rows; where categories seem not to differ at all
DIRECTION_ROWS = 100_000  # enough to find the main contrast between the classes


def with_encodings(problem: Problem, rng: np.random.Generator) -> Problem:
    """The same split problem, with a twin after its columns for each one of many categories."""
    sources = [at for at in problem.usable.tolist() if _has_many_categories(problem.columns[at])]
    sources = [at for at in sources if at not in problem.kept]  # those are sent as they are
    if not sources:
        return problem
    folds = Folds.of(problem, problem.train, FOLDS, rng)
    width = len(problem.columns)
    x = np.empty((len(problem.x), width + len(sources)), order="F")
    x[:, :width] = problem.x

    encodings = {}
    for twin, source in enumerate(sources, width):
        column, cells = problem.whole_column(source)
        missing = len(column.categories)  # missing values are one more category, the last
        codes = np.nan_to_num(cells, nan=missing).astype(np.int64)
        target = _one_number(problem, codes[problem.train])
        out_of_fold, means = _category_means(codes[problem.train], missing + 1, target, folds)
        x[:, twin] = means[codes]
        x[problem.train, twin] = out_of_fold
        encodings[source] = Encoding(twin, replace(column, encoding=means.tolist()))

    twins = [Column(problem.columns[source].name, "number") for source in sources]
    return replace(problem, x=x, columns=[*problem.columns, *twins], encodings=encodings)


def categories_behind(problem: Problem, rows: Ints, sent: Ints) -> dict[str, pd.Series]:
    """For each twin among these columns, these rows' categories, by the column's name."""
    wholes = map(problem.whole_column, problem.sources(sent[sent >= problem.width]))
    return {column.name: column.decode(codes[rows]) for column, codes in wholes}


def encoding_notes(problem: Problem, sent: Ints) -> list[str]:
    """What a report says if some of these columns are twins."""
    names = [problem.columns[at].name for at in sent if at >= problem.width]
    if not len(problem.validation):
        return _notes_on_a_whole_table(problem)
    if not names:
        return []
    return [f"Sent as each category's mean target, which the whole table gives, and not as a code: {some(names)}."]


def _notes_on_a_whole_table(problem: Problem) -> list[str]:
    """With no search, the model was never asked whether it prefers encodings."""
    columns = [problem.columns[at] for at in problem.usable]
    names = [each.name for each in columns if each.distinct > max(MANY_CATEGORIES, np.sqrt(len(problem.train)))]
    if not names:
        return []
    advice = "A search with a lower max_rows tries their target encodings, which may do better."
    return [f"These have many categories, and are sent as plain codes: {some(names)}. {advice}"]


def _has_many_categories(column: Column) -> bool:
    return column.kind == "category" and len(column.categories) >= MANY_CATEGORIES


def _one_number(problem: Problem, codes: Ints) -> Floats:
    """The training labels as one number each, since an encoding takes the place of one column.

    Several classes are placed along the direction in which the categories differ most.
    """
    y = problem.y[problem.train]
    if problem.classes is None or len(problem.classes) == 2:
        return y.astype(float)
    step = 1 + len(y) // DIRECTION_ROWS
    shape = (codes.max() + 1, len(problem.classes))
    counts = sparse.csr_array((np.ones(len(y[::step])), (codes[::step], y[::step])), shape)
    sizes = counts.sum(1)
    shares = counts.sum(0) / sizes.sum()
    between = (counts.T @ (counts / np.maximum(sizes, 1)[:, None])).toarray() / sizes.sum()
    direction = np.linalg.eigh(between - np.outer(shares, shares)).eigenvectors[:, -1]
    return (direction * np.sign(direction[np.abs(direction).argmax()]))[y]


def _category_means(codes: Ints, count: int, target: Floats, folds: Folds) -> tuple[Floats, Floats]:
    """Each training row's number from the folds that it may learn from, and each category's from all."""
    overall = target.mean()
    # Less its own fold's mean, or a category that is common in a busy season would stand for the season.
    fold_sizes = np.bincount(folds.of_row, minlength=folds.count)
    fold_means = np.bincount(folds.of_row, target, folds.count) / np.maximum(fold_sizes, 1)
    residuals = target - fold_means[folds.of_row]

    def by_fold_and_category(weights: Floats | None) -> Floats:
        cells = np.bincount(folds.of_row * count + codes, weights, folds.count * count)
        return cells.reshape(folds.count, count).astype(float)

    def usable_by_each_fold(table: Floats) -> Floats:
        return (table.cumsum(0) if folds.is_rolling else table.sum(0)) - table

    sizes = by_fold_and_category(None)
    sums = by_fold_and_category(residuals)
    smoothing = _smoothing(sizes.sum(0), sums.sum(0), residuals)
    by_fold = overall + usable_by_each_fold(sums) / (usable_by_each_fold(sizes) + smoothing)
    return by_fold[folds.of_row, codes], overall + sums.sum(0) / (sizes.sum(0) + smoothing)


def _smoothing(sizes: Floats, sums: Floats, residuals: Floats) -> float:
    """As how many rows the overall mean counts: the variance within categories over that between.

    Both come from a one-way analysis of variance, so a rare category is trusted as far as others bore out.
    """
    rows = len(residuals)
    present = np.count_nonzero(sizes)
    between_squares = (sums**2 / np.maximum(sizes, 1)).sum()
    within = (residuals @ residuals - between_squares) / max(1, rows - present)
    between = (between_squares - (present - 1) * within) / max(1, rows - sizes @ sizes / rows)
    if between * MOST_SMOOTHING <= within:
        return MOST_SMOOTHING
    return max(1.0, float(within / between))
