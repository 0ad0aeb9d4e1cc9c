"""Rows given to `evaluate` that are no fresh test: those that the context holds, and copies of each other.

In a table of a few yes-or-no columns, equal rows are different people and nothing is amiss.
"""

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.copies import find_copies

# Columns depend on each other, so multiplying the chances of many would make any match seem impossible.
FINEST_COLUMNS = 3
RARE = 0.05  # equal rows are taken for copies if a row has at most this chance of meeting its equal
BEYOND_CHANCE = 1.5  # how many times the expected matches are too many, as the expectation is rough
STANDARD_ERRORS = 3


def copies_in(table: pd.DataFrame, y: np.ndarray) -> Ints | None:
    """`find_copies` for a table whose columns have not been typed."""
    codes = np.array([_codes(column) for _, column in table.items()], float).T
    return find_copies(codes, y, np.arange(len(table)), np.arange(table.shape[1]))


def rows_in_context(context: Floats, given: Floats) -> int:
    """How many of the given rows equal a row of the context. It is 0 if chance explains them."""
    # Made columns are computed again for the given rows, and may differ in their last digits.
    table = pd.DataFrame(np.vstack([context, given], dtype=np.float32))
    kinds = _kinds(table)
    context_kinds = kinds[: len(context)]
    given_kinds = kinds[len(context) :]
    held = int(np.isin(given_kinds, context_kinds).sum())
    if not held:
        return 0

    chance = _chance_of_equal_rows(table, kinds)
    if (kinds.max() + 1) * chance <= RARE:
        expected = len(given) * len(context) * chance
    else:
        expected = 1 + _matches_from_repeats(context_kinds, given_kinds)
    return held if held > BEYOND_CHANCE * expected + STANDARD_ERRORS * np.sqrt(expected) else 0


def _codes(column: pd.Series) -> Ints:
    """A number for each cell that equal cells share. Gaps are equal."""
    hashable = column.astype(str) if column.dtype == object else column  # a cell may hold a list
    return pd.factorize(hashable, use_na_sentinel=False)[0]


def _kinds(table: pd.DataFrame) -> Ints:
    """A number for each row that equal rows share, from 0 up."""
    kinds = np.zeros(len(table), np.int64)
    for _, column in table.items():
        codes = _codes(column)
        kinds = pd.factorize(kinds * (codes.max() + 1) + codes)[0]
        if kinds.max() + 1 == len(table):
            break  # all rows differ already
    return kinds


def _chance_of_equal_rows(table: pd.DataFrame, kinds: Ints) -> float:
    """Roughly, the chance that two unrelated rows are equal: that they agree in the columns that vary most."""
    one_of_each = np.unique(kinds, return_index=True)[1]
    shares = (np.bincount(_codes(column)[one_of_each]) / len(one_of_each) for _, column in table.items())
    chances = sorted(float(each @ each) for each in shares)
    return float(np.prod(chances[:FINEST_COLUMNS]))


def _matches_from_repeats(context_kinds: Ints, given_kinds: Ints) -> float:
    """The matches that unrelated rows would have, judged by how often rows repeat on either side."""
    repeated_in_context = np.bincount(context_kinds)[context_kinds] > 1
    from_context = len(given_kinds) * repeated_in_context.mean()

    share_of_others = (np.bincount(given_kinds)[given_kinds] - 1) / len(given_kinds)
    from_given = (1 - (1 - share_of_others) ** len(context_kinds)).sum()
    return float(max(from_context, from_given))
