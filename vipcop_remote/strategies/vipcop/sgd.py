"""The paper's regression: a context's score as the sum of its items' values, fitted online.

The least-squares values over contexts of one size are the paper's estimate of Shapley values (its
section 3). Items come in groups, rows and columns, which are fitted together and sampled apart.
"""

from collections.abc import Sequence

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.search.sampling import standardised

Subset = Sequence[Ints]
"""The positions that a context holds in each group."""

# Starting values come in any unit. They are scaled to explain this much of the spread of the first
# scores: enough to steer the draws, and little enough for the scores to overrule them.
START_SHARE = 0.5


class OneScoreRegression:
    """Values for the items of each group, updated by mini-batch SGD (line 13 of Algorithm 1).

    Args:
        start: The starting values of each group.
        learning_rate: Unless `literal`, it is divided by the number of items in a context.
        literal: Follow the listing to the letter.
    """

    def __init__(
        self,
        start: Sequence[Floats],
        learning_rate: float,
        *,
        literal: bool = False,
    ) -> None:
        self.values = [np.array(values, float) for values in start]
        self._learning_rate = learning_rate
        self._literal = literal
        self._is_scaled = literal

    def logits(self, temperature: float) -> list[Floats]:
        """Log weights for sampling (line 6)."""
        if self._literal:
            return [values / temperature for values in self.values]
        # Raw values are so small that any temperature would draw uniformly.
        return [standardised(values) / temperature for values in self.values]

    def estimate(self, subset: Subset) -> float:
        """The predicted score of a context."""
        groups = zip(self.values, subset, strict=True)
        return float(sum(values[held].sum() for values, held in groups))

    def update(self, subsets: Sequence[Subset], scores: Floats) -> None:
        """One step on a batch. A NaN score is a failed call, and is left out."""
        answered = np.flatnonzero(~np.isnan(scores))
        subsets = [subsets[index] for index in answered.tolist()]
        scores = scores[answered]
        if len(scores) < (1 if self._literal else 2):  # centring leaves nothing of a single score
            return
        size = sum(map(len, subsets[0]))
        if not self._is_scaled:
            if not scores.std() > 0:
                return
            self._scale_start(scores.std(), size)

        errors = scores - np.array([self.estimate(subset) for subset in subsets])
        if not self._literal:
            # Centring stands in for an intercept. Without the division, large contexts diverge.
            errors = (errors - errors.mean()) / size
        for subset, error in zip(subsets, errors, strict=True):
            for values, held in zip(self.values, subset, strict=True):
                values[held] += self._learning_rate * error / len(scores)

    def _scale_start(self, score_spread: float, size: int) -> None:
        """The sum of `size` values spreads by the square root of that times as much as one does."""
        unscaled = [standardised(values) for values in self.values]
        self.values = [values * START_SHARE * score_spread / np.sqrt(size) for values in unscaled]
        self._is_scaled = True
