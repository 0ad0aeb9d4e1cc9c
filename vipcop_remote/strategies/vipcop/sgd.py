"""The VIP regression: a context's score as the sum of its items' values, fitted online.

The least-squares values over contexts of one size are the paper's estimate of Shapley values (its section 3).
Items come in groups, rows and columns, which are fitted together and sampled apart.
"""

from collections.abc import Sequence

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.search.sampling import standardised

Subset = Sequence[Ints]
"""The positions that a context holds in each group."""
START_SHARE = 0.5  # informed starting values are scaled to explain this much of the spread of the first scores


class OneScoreRegression:
    """Values for the items of each group, updated by mini-batch SGD (line 13 of Algorithm 1)."""

    def __init__(self, start: Sequence[Floats], learning_rate: float, *, literal: bool = False) -> None:
        self.values = [np.array(values, float) for values in start]
        self._rate, self._literal = learning_rate, literal
        self._scaled = literal

    def logits(self, temperature: float) -> list[Floats]:
        """Log weights for sampling (line 6). Raw values are so small that any temperature would draw uniformly."""
        return [(values if self._literal else standardised(values)) / temperature for values in self.values]

    def estimate(self, subset: Subset) -> float:
        return float(sum(values[held].sum() for values, held in zip(self.values, subset, strict=True)))

    def update(self, subsets: Sequence[Subset], scores: Floats) -> None:
        """One step on a batch. A NaN score is a failed call, and is left out."""
        subsets = [subset for subset, score in zip(subsets, scores, strict=True) if not np.isnan(score)]
        scores = scores[~np.isnan(scores)]
        if len(scores) < (1 if self._literal else 2):
            return
        size = sum(map(len, subsets[0]))
        if not self._scaled and scores.std() > 0:
            self.values = [standardised(values) * START_SHARE * scores.std() / np.sqrt(size) for values in self.values]
            self._scaled = True
        if not self._scaled:
            return
        errors = scores - np.array([self.estimate(subset) for subset in subsets])
        if not self._literal:
            # Centring stands in for an intercept, and dividing by the size keeps large contexts from diverging.
            errors = (errors - errors.mean()) / size
        for subset, error in zip(subsets, errors, strict=True):
            for values, held in zip(self.values, subset, strict=True):
                values[held] += self._rate * error / len(scores)
