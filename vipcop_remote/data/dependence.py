"""Rows that are no independent test of each other: copies of one row, and groups that the user did not declare.

If such rows fall on both sides of a split, a model scores well by remembering them, and so does pure noise.
"""

import numpy as np
import pandas as pd

from vipcop_remote.context import Floats, Ints
from vipcop_remote.data.problem import Problem

CHANCE_TWINS = 0.1  # equal rows are copies if chance would give each fewer twins than this
FEWEST_DISTINCT_ROWS = 50  # with fewer, the table lists every case there is, and new rows will repeat them

FEWEST_GROUPS = 30  # a column with fewer values is an ordinary category
LARGEST_GROUP = 0.1  # of the rows; an amount that is mostly zero is no group
FEWEST_PAIRS = 100  # of rows that share a value
MOST_COLUMNS_TRIED = 200
GROUP_EFFECT = 0.2  # how much less the labels must differ within a value than between values
CLEARLY = 4  # standard errors, since many columns are tried


def find_copies(problem: Problem) -> Ints | None:
    """For each row, the position of the first row that it is a copy of, or its own. None if there are no copies.

    Rows that are equal by chance are not copies. In a table of a few yes-or-no columns, new rows will equal old
    ones just as often, so a split that kept them together would understate the score.
    """
    rows = np.sort(np.concatenate([problem.train, problem.validation, problem.holdout]))
    repeated, pattern = _repeated_rows(problem, rows)
    if not len(repeated):
        return None

    _, first, pattern, sizes = np.unique(pattern, return_index=True, return_inverse=True, return_counts=True)
    distinct = len(rows) - len(repeated) + len(first)
    if distinct < min(FEWEST_DISTINCT_ROWS, len(rows) / 4):
        return None

    originals = repeated[first]
    other_labels = np.bincount(pattern, problem.y[repeated] != problem.y[originals[pattern]])
    is_copied = (other_labels == 0) & (_chance_twins(problem, rows, originals, sizes) < CHANCE_TWINS)
    if not is_copied.any():
        return None

    copies = np.arange(len(problem.y))
    copied = is_copied[pattern]
    copies[repeated[copied]] = originals[pattern[copied]]
    return copies


def _repeated_rows(problem: Problem, rows: Ints) -> tuple[Ints, np.ndarray]:
    """The rows whose usable cells all equal another row's, and a hash of those cells."""
    hashes = np.zeros(len(rows), np.uint64)
    for done, column in enumerate(problem.usable, start=1):
        cells = problem.x[:, column].take(rows) + 0.0  # the sum turns -0.0 into 0.0
        hashes = pd.util.hash_array(hashes ^ cells.view(np.uint64))
        # A few columns tell most rows apart, so drop those after 1, 2, 4, 8... columns.
        if done.bit_count() == 1 or done == len(problem.usable):
            has_twin = pd.Series(hashes).duplicated(keep=False).to_numpy()
            rows = rows[has_twin]
            hashes = hashes[has_twin]
        if not len(rows):
            break
    return rows, hashes


def _chance_twins(problem: Problem, rows: Ints, originals: Ints, sizes: Ints) -> Floats:
    """How many rows would equal each of the `originals` by chance, if the columns were independent."""
    twins = np.full(len(originals), float(len(rows)))
    for column in problem.usable:
        cells = problem.x[:, column]
        counts = pd.Series(cells.take(rows)).value_counts(dropna=False)
        others = counts.reindex(cells.take(originals)).to_numpy() - sizes
        twins *= (others + 0.5) / len(rows)
        if twins.max() < CHANCE_TWINS:
            break
    return twins


def undeclared_groups(problem: Problem) -> list[str]:
    """The columns that act as a group: each has many values, and rows that share a value tend to share a label."""
    rows = np.random.default_rng(0).permutation(problem.train)  # a sorted file would pair like rows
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
    """Compare rows that share a value with rows of neighbouring values, so that a smooth trend does not count."""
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
    own = starts[group] + offsets[pair]
    in_next_group = starts[group + 1] + offsets[pair] % sizes[group + 1]

    def distance(others: Ints) -> Floats:
        difference = labels[own] - labels[others]
        return np.square(difference, dtype=float) if ordered else (difference != 0).astype(float)

    between = distance(in_next_group)
    saved = between - distance(own + 1)
    is_large = saved.mean() >= GROUP_EFFECT * between.mean()
    is_clear = saved.mean() > CLEARLY * saved.std() / np.sqrt(len(saved))
    return bool(is_large and is_clear)
