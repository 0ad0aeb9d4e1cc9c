"""Is this context better than those? The one judge of a final check and of a comparison.

Two kinds of luck can make one context outscore another.

1. The holdout is a sample of rows. A paired bootstrap measures that.
2. A random baseline is one draw among many, and some draws are poor. Only more draws show it.

So a context is "better than a random one" only if it beats what a further draw might score: it
must lie outside Student's prediction interval for the draws. Each draw costs a call, so there are
few, and their spread is a rough estimate. While there are under six, it is pooled with the
bootstrap's, which counts as a few degrees of freedom.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.verdicts import Gain, Verdict, margin, resampled, standard_error

# A bootstrap of fewer than these gives intervals that are too narrow, so there is no verdict.
FEWEST_ROWS = 30
FEWEST_GROUPS = 8
FEWEST_MINORITY_ROWS = 10  # outside the commonest class

HANDFUL = 5  # a bootstrap cannot tell how much a class with fewer rows might vary
# By the number of draws. `benchmarks.verdicts` measures how often they give a false verdict.
BOOTSTRAP_DEGREES = {1: 2, 2: 3, 3: 3, 4: 2, 5: 1}
LEVEL = 0.975  # each end of a 95% interval
LONG_TAIL_KURTOSIS = 10  # a normal target has 3, and an exponential one 9
LONG_TAIL_LEVEL = 0.999  # for the upper end, so that "worse" is not said of a few lucky draws
# Gains below these count as "the same": a point of a score, or this share of a loss.
NEGLIGIBLE_SCORE = 0.01
NEGLIGIBLE_LOSS_SHARE = 0.02
PROMISING = 1.5  # standard errors; more draws seldom turn a smaller gain into a verdict


@dataclass(frozen=True, eq=False)
class Judge:
    """Scores answers about the `holdout` rows, and compares the scores.

    The `seed` gives every answer the same bootstrap samples, which pairs them.
    """

    problem: Problem
    holdout: Ints
    seed: int

    def score(self, answer: Floats) -> Floats:
        """The metric, and then its value on each bootstrap sample."""
        labels = self.problem.y[self.holdout]
        clusters = self.problem.clusters_of(self.holdout)
        return resampled(self.problem.metric, labels, [answer], self.seed, clusters)[0]

    def against_one(self, name: str, own: Floats, rival: Floats) -> Gain:
        """The gain on one particular rival, such as an earlier context."""
        gains = self._gains(own, rival)
        margins = (margin(gains), margin(gains))
        return self._gain(name, rival, gains, margins, can_tell=not self._has_a_tiny_class)

    def against_itself(self, name: str, own: Floats) -> Gain:
        """For the baseline that was delivered in place of a search's context."""
        return self._gain(name, own, own - own, margins=(0.0, 0.0), can_tell=True)

    def against_draws(self, name: str, own: Floats, draws: Sequence[Floats]) -> Gain:
        """The gain on the mean of some draws, with an interval that allows for a draw's luck."""
        count = len(draws)
        mean = np.mean(draws, axis=0)
        gains = self._gains(own, mean)
        bootstrap_variance = standard_error(gains) ** 2
        bootstrap_degrees = 0 if self._has_a_tiny_class else BOOTSTRAP_DEGREES.get(count, 0)
        degrees = bootstrap_degrees + count - 1
        if not degrees:
            return self._gain(name, mean, gains, (margin(gains), margin(gains)), can_tell=False)

        squares = sum((draw[0] - mean[0]) ** 2 for draw in draws) * (1 + 1 / count)
        variance = (bootstrap_degrees * bootstrap_variance + squares) / degrees
        # With a long tail, the odd draw holds an outlier, and is far worse than the others suggest.
        levels = [LEVEL, LONG_TAIL_LEVEL if self._has_a_long_tail else LEVEL]
        below, above = np.maximum(stdtrit(degrees, levels) * np.sqrt(variance), margin(gains))
        return self._gain(name, mean, gains, (float(below), float(above)), can_tell=True)

    def is_worth_more_draws(self, own: Floats, draw: Floats) -> bool:
        """Whether paying for more draws of this baseline could lead to a verdict."""
        gains = self._gains(own, draw)
        is_promising = abs(gains[0]) > PROMISING * standard_error(gains)
        may_be_the_same = abs(gains[0]) + margin(gains) <= self._negligible(draw)
        return self._has_enough_rows and bool(is_promising or may_be_the_same)

    def prefers(self, answer: Floats, to: Floats) -> bool:
        """Whether one answer leads another by a standard error.

        A search's context is usually the better one, so giving it up for less would lose.
        """
        gains = self._gains(self.score(answer), self.score(to))
        return self._has_enough_rows and bool(gains[0] > standard_error(gains))

    def _gains(self, own: Floats, rival: Floats) -> Floats:
        return self.problem.metric.sign * (own - rival)

    def _gain(
        self,
        name: str,
        rival: Floats,
        gains: Floats,
        margins: tuple[float, float],
        can_tell: bool,
    ) -> Gain:
        """`margins` are how far the interval reaches below the gain, and above it."""
        gain = float(gains[0])
        low = gain - margins[0]
        high = gain + margins[1]
        verdict: Verdict = "too little data to tell"
        most_samples_have_a_value = np.isfinite(gains).mean() > 0.5
        if can_tell and self._has_enough_rows and most_samples_have_a_value:
            if low > 0:
                verdict = "better"
            elif high < 0:
                verdict = "worse"
            elif max(high, -low) <= self._negligible(rival):
                verdict = "the same"
        return Gain(name, float(rival[0]), gain, low, high, verdict)

    def _negligible(self, rival: Floats) -> float:
        if self.problem.metric.is_score:
            return NEGLIGIBLE_SCORE
        return NEGLIGIBLE_LOSS_SHARE * abs(float(rival[0]))

    @cached_property
    def _has_enough_rows(self) -> bool:
        groups = self.problem.groups_of(self.holdout)
        if groups is not None and len(np.unique(groups)) < FEWEST_GROUPS:
            return False
        sizes = self._class_sizes
        minority_rows = sizes.sum() - sizes.max()
        return bool(sizes.sum() >= FEWEST_ROWS and minority_rows >= FEWEST_MINORITY_ROWS)

    @cached_property
    def _has_a_tiny_class(self) -> bool:
        """Whether a tiny class sways the metric, as when it averages over the classes."""
        return self.problem.metric.balance > 0 and bool(self._class_sizes.min() < HANDFUL)

    @cached_property
    def _has_a_long_tail(self) -> bool:
        if self.problem.classes is not None:
            return False
        y = self.problem.y[self.problem.train]
        squares = np.square((y - y.mean()) / (y.std() or 1))
        return bool(np.square(squares).mean() > LONG_TAIL_KURTOSIS)

    @cached_property
    def _class_sizes(self) -> Ints:
        """The distinct holdout rows of each class, or of each decile of a numeric target."""
        rows = self.holdout
        if self.problem.copies is not None:
            rows = rows[np.unique(self.problem.copies[rows], return_index=True)[1]]
        return np.unique(self.problem.strata[rows], return_counts=True)[1]
