"""Rows given to `evaluate` that are no fresh test: those in the context, and copies of each other.

In a table of a few yes-or-no columns, equal rows are different people and nothing is amiss.
"""

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.copies import find_copies

# Columns depend on each other, so the product of many chances would make any match seem impossible.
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
    # Synthetic columns are computed again for the given rows, and may differ in their last digits.
    table = pd.DataFrame(np.vstack([context, given], dtype=np.float32))
    row_codes = _row_codes(table)
    context_codes = row_codes[: len(context)]
    given_codes = row_codes[len(context) :]
    held = int(np.isin(given_codes, context_codes).sum())
    if not held:
        return 0

    chance = _chance_of_equal_rows(table, row_codes)
    if (row_codes.max() + 1) * chance <= RARE:
        expected = len(given) * len(context) * chance
    else:
        expected = 1 + _matches_from_repeats(context_codes, given_codes)
    return held if held > BEYOND_CHANCE * expected + STANDARD_ERRORS * np.sqrt(expected) else 0


def _codes(column: pd.Series) -> Ints:
    """A number for each cell that equal cells share. Missing values are equal."""
    hashable = column.astype(str) if column.dtype == object else column  # a cell may hold a list
    return pd.factorize(hashable, use_na_sentinel=False)[0]


def _row_codes(table: pd.DataFrame) -> Ints:
    """A number for each row that equal rows share, from 0 up."""
    row_codes = np.zeros(len(table), np.int64)
    for _, column in table.items():
        codes = _codes(column)
        row_codes = pd.factorize(row_codes * (codes.max() + 1) + codes)[0]
        if row_codes.max() + 1 == len(table):
            break  # all rows differ already
    return row_codes


def _chance_of_equal_rows(table: pd.DataFrame, row_codes: Ints) -> float:
    """Roughly, the chance that two unrelated rows agree in the columns that vary most."""
    one_of_each = np.unique(row_codes, return_index=True)[1]
    chances = []
    for _, column in table.items():
        shares = np.bincount(_codes(column)[one_of_each]) / len(one_of_each)
        chances.append(float(shares @ shares))
    return float(np.prod(sorted(chances)[:FINEST_COLUMNS]))


def _matches_from_repeats(context_codes: Ints, given_codes: Ints) -> float:
    """The matches that unrelated rows would have, judged by the repeats on either side."""
    repeated_in_context = np.bincount(context_codes)[context_codes] > 1
    from_context = len(given_codes) * repeated_in_context.mean()

    share_of_others = (np.bincount(given_codes)[given_codes] - 1) / len(given_codes)
    from_given = (1 - (1 - share_of_others) ** len(context_codes)).sum()
    return float(max(from_context, from_given))
