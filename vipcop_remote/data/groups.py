"""Finding columns that act as a group, such as a customer's id, but were not declared."""

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem

FEWEST_GROUPS = 30  # a column with fewer values is an ordinary category
LARGEST_GROUP = 0.1  # of the rows; an amount that is mostly zero is no group
FEWEST_PAIRS = 100  # of rows that share a value
MOST_COLUMNS_TRIED = 200
GROUP_EFFECT = 0.2  # how much less the labels must differ within a value than between values
STANDARD_ERRORS = 4  # so many, since many columns are tried


def undeclared_groups(problem: Problem) -> list[str]:
    """The columns with many values, where rows that share a value tend to share a label."""
    rows = np.random.default_rng(0).permutation(problem.train)  # the file may be sorted
    if problem.copies is not None:
        rows = rows[problem.copies[rows] == rows]
    labels = problem.y[rows] if problem.classes is not None else problem.strata[rows]

    sample = problem.x[rows[:500]][:, problem.usable]
    is_whole = ((sample == np.round(sample)) | np.isnan(sample)).all(0)
    has_room = np.fmax.reduce(sample) - np.fmin.reduce(sample) >= FEWEST_GROUPS - 1
    candidates = problem.usable[is_whole & has_room][:MOST_COLUMNS_TRIED]
    return [
        problem.columns[column].name
        for column in candidates
        if _acts_as_group(problem.x[:, column].take(rows), labels, ordered=problem.classes is None)
    ]


def _acts_as_group(values: Floats, labels: Ints, ordered: bool) -> bool:
    """Compare pairs within a value with pairs from neighbouring values, so that no trend counts."""
    known = ~np.isnan(values)
    order = np.argsort(values[known], kind="stable")
    labels = labels[known][order]
    _, starts, sizes = np.unique(values[known][order], return_index=True, return_counts=True)
    if len(sizes) < FEWEST_GROUPS or sizes.max() > LARGEST_GROUP * len(labels):
        return False

    # A value's first few rows stand for it, so that the commonest values do not decide.
    offsets = np.arange(0, 20, 2)
    group, pair = np.nonzero(offsets + 1 < sizes[:-1, None])
    if len(group) < FEWEST_PAIRS or sizes[sizes > 1].sum() < len(labels) / 2:
        return False
    in_group = starts[group] + offsets[pair]
    in_next_group = starts[group + 1] + offsets[pair] % sizes[group + 1]

    def distance(others: Ints) -> Floats:
        difference = labels[in_group] - labels[others]
        return np.square(difference, dtype=float) if ordered else (difference != 0).astype(float)

    between = distance(in_next_group)
    saved = between - distance(in_group + 1)
    is_large = saved.mean() >= GROUP_EFFECT * between.mean()
    is_clear = saved.mean() > STANDARD_ERRORS * saved.std() / np.sqrt(len(saved))
    return bool(is_large and is_clear)
