"""Rows that would set the scale of a column for the whole context."""

import numpy as np

from vipcop_remote.core.context import Floats

SAMPLE_ROWS = 2000  # enough to tell a column's usual spread
TAIL = 0.01  # this share of each end of a column is clipped, in measuring its spread


def outlyingness(x: np.ndarray, weights: Floats, stakes: Floats, rng: np.random.Generator) -> Floats:
    """Each row's largest squared z-score, by a spread that outliers do not inflate.

    Most models standardise the columns by their context. One wild cell there squeezes every other
    row's together, and the column is lost.

    Args:
        x: The rows, with no missing values.
        weights: How much each matters. A rare class that counts in full is not taken for outliers.
        stakes: For each column, from 0 to 1, how much its loss would matter.
        rng: Draws the sample.
    """
    sample = x[rng.choice(len(x), SAMPLE_ROWS, p=weights / weights.sum())].astype(float)
    sample = np.clip(sample, *np.quantile(sample, [TAIL, 1 - TAIL], axis=0))
    largest = np.zeros(len(x))
    for cells, centre, spread, stake in zip(x.T, sample.mean(0), sample.std(0), stakes, strict=True):
        if spread > 0:
            np.maximum(largest, stake * np.abs(cells - centre) / spread, out=largest)
    return np.minimum(largest, 1e6) ** 2
