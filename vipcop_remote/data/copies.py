"""Finding rows that are copies of one record, as oversampling or a careless join leaves.

If copies fall on both sides of a split, a model scores well by remembering them, even on noise.
"""

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints

CHANCE_MATCHES = 0.1  # equal rows are copies if chance would give each fewer matches than this
FEWEST_DISTINCT_ROWS = 50  # with fewer, the table lists every case, and new rows will repeat them
BLOCK_CELLS = 4_000_000  # the most that are hashed at once


def find_copies(x: Floats, y: np.ndarray, rows: Ints, columns: Ints) -> Ints | None:
    """For each row, the position of the first row that equals it. None if there are no copies.

    Only these ascending `rows`, and their cells in these `columns`, are looked at.

    Rows that are equal by chance are not copies. In a table of a few yes-or-no columns, new rows
    will equal old ones just as often, so keeping them together would understate the score.
    """
    repeated, pattern = _repeated_rows(x, rows, columns)
    if not len(repeated):
        return None

    _, first, pattern, sizes = np.unique(
        pattern,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    distinct = len(rows) - len(repeated) + len(first)
    if distinct < min(FEWEST_DISTINCT_ROWS, len(rows) / 4):
        return None

    originals = repeated[first]
    other_labels = np.bincount(pattern, y[repeated] != y[originals[pattern]])
    matches = _chance_matches(x, rows, columns, originals, sizes)
    is_copied = (other_labels == 0) & (matches < CHANCE_MATCHES)
    if not is_copied.any():
        return None
    # Among many rows, even a small chance makes some matches. This is about twice as many.
    if (sizes[is_copied] - 1).sum() <= len(rows) * np.median(matches[is_copied]):
        return None

    copies = np.arange(len(y))
    copied = is_copied[pattern]
    copies[repeated[copied]] = originals[pattern[copied]]
    return copies


def _repeated_rows(x: Floats, rows: Ints, columns: Ints) -> tuple[Ints, np.ndarray]:
    """The rows whose cells all equal another row's, and a hash of those cells."""
    hashes = np.zeros(len(rows), np.uint64)
    start = 0
    while start < len(columns) and len(rows):
        # A few columns tell most rows apart, so the blocks start small.
        block = columns[start : start + max(1, min(start, BLOCK_CELLS // len(rows)))]
        cells = x.T[np.ix_(block, rows)] + 0.0  # the sum turns -0.0 into 0.0
        salted = cells.view(np.uint64) ^ pd.util.hash_array(block)[:, None]
        hashes += pd.util.hash_array(salted.ravel()).reshape(cells.shape).sum(0)
        has_twin = pd.Series(hashes).duplicated(keep=False).to_numpy()
        rows = rows[has_twin]
        hashes = hashes[has_twin]
        start += len(block)
    return rows, hashes


def _chance_matches(x: Floats, rows: Ints, columns: Ints, originals: Ints, sizes: Ints) -> Floats:
    """How many rows would equal each of the `originals` if the columns were independent."""
    matches = np.full(len(originals), float(len(rows)))
    for column in columns:
        cells = x[:, column]
        counts = pd.Series(cells.take(rows)).value_counts(dropna=False)
        others = counts.reindex(cells.take(originals)).to_numpy() - sizes
        matches *= (others + 0.5) / len(rows)
        if matches.max() * len(rows) < CHANCE_MATCHES:
            break  # further columns would only make it smaller still
    return matches
