"""A metric on parts of a table, so that a good total cannot hide one bad region.

Among many small subgroups, some look bad by luck alone. So one is flagged only if all this holds:

1. It has enough rows, and enough outside its commonest class, for a bootstrap to be trusted.
2. The difference is significant once the 5% of false alarms is shared among all that was looked at
   (Bonferroni's correction).
3. The difference is large enough to act on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.metrics import Labels, Metric
from vipcop_remote.errors import InputError
from vipcop_remote.search.verdicts import (
    RESAMPLES,
    Gain,
    Subgroup,
    Verdict,
    resampled,
    standard_error,
)

# A bootstrap of fewer than these gives intervals that are too narrow.
FEWEST_ROWS = 30
FEWEST_GROUPS = 8
FEWEST_MINORITY_ROWS = 10  # outside the commonest class

FALSE_ALARMS = 0.05  # the chance of any, over all the subgroups
QUICK_RESAMPLES = 50  # where time matters; Student's t allows for the rougher standard error
# Smaller differences are not flagged: points of a score, or a share of a loss.
NOTABLE_SCORE = 0.03
NOTABLE_LOSS_SHARE = 0.1
MISSING_LABEL = "(missing)"


class Slice(NamedTuple):
    """A subgroup before it is scored. Its `rows` are positions among those that were answered."""

    column: str
    label: str
    rows: Ints


def slices_of(column: str, codes: Ints, labels: Sequence[str]) -> list[Slice]:
    """A slice for each of the `labels` that has rows, and one for the code -1, which is missing."""
    named = [*enumerate(labels), (-1, MISSING_LABEL)]
    slices = [Slice(column, label, np.flatnonzero(codes == code)) for code, label in named]
    return [each for each in slices if len(each.rows)]


@dataclass(frozen=True, eq=False)
class SubgroupScorer:
    """Scores slices of one answer.

    Args:
        metric: What to measure.
        y: The true labels.
        answer: The predictions, as the metric takes them.
        clusters: Rows with one number here are resampled together.
        seed: For the bootstrap.
        resamples: Its size.
    """

    metric: Metric
    y: Labels
    answer: Floats
    clusters: Ints | None
    seed: int
    resamples: int = RESAMPLES

    def score(
        self,
        slices: Sequence[Slice],
        looked_at: int,
        baselines: Mapping[str, Sequence[Floats]] | None = None,
    ) -> list[Subgroup]:
        """The subgroups, the worst first.

        Args:
            slices: The rows of each.
            looked_at: How many subgroups could have been flagged, these included.
            baselines: For each baseline, the answers of its draws.
        """
        overall = self.metric(self.y, self.answer)
        found = [self._subgroup(each, overall, max(1, looked_at), baselines or {}) for each in slices]
        return sorted(found, key=lambda each: np.inf if each.value is None else self.metric.sign * each.value)

    def has_enough_rows(self, rows: Ints) -> bool:
        if self.clusters is not None and len(np.unique(self.clusters[rows])) < FEWEST_GROUPS:
            return False
        if self.metric.task == "regression":
            return len(rows) >= FEWEST_ROWS
        minority_rows = len(rows) - np.bincount(self.y[rows]).max()
        return len(rows) >= FEWEST_ROWS and bool(minority_rows >= FEWEST_MINORITY_ROWS)

    def value(self, rows: Ints, answer: Floats) -> float:
        """The metric on these rows, or NaN if it has no value there."""
        y = self.y[rows]
        if self.metric.custom and not np.ptp(y):
            return np.nan  # scikit-learn's metrics warn of a single class, and return a stand-in
        try:
            return self.metric(y, answer[rows])
        except InputError:
            return np.nan

    def _subgroup(
        self,
        part: Slice,
        overall: float,
        looked_at: int,
        baselines: Mapping[str, Sequence[Floats]],
    ) -> Subgroup:
        rows = part.rows
        value = self.value(rows, self.answer)
        found = Subgroup(part.column, part.label, len(rows), None, None, None, False, False)
        if not np.isfinite(value):
            return found
        own = self._bootstrap(rows, self.answer)
        if np.isfinite(own).mean() <= 0.5 or len(rows) == 1:
            return replace(found, value=value)

        error = standard_error(own)
        half_width = self._student(1 - FALSE_ALARMS / 2) * error
        has_enough_rows = self.has_enough_rows(rows)
        shortfall = self.metric.sign * (overall - value)
        is_clear = shortfall > self._student(1 - FALSE_ALARMS / looked_at) * error
        gains = [self._gain(name, rows, own, draws, looked_at) for name, draws in baselines.items()]
        return replace(
            found,
            value=value,
            low=max(value - half_width, 0.0) if self.metric.is_score else value - half_width,
            high=min(value + half_width, 1.0) if self.metric.is_score else value + half_width,
            has_enough_rows=has_enough_rows,
            is_weak=bool(has_enough_rows and is_clear and shortfall >= self._notable(overall)),
            comparisons=[gain for gain in gains if np.isfinite(gain.gain)],
        )

    def _gain(self, name: str, rows: Ints, own: Floats, draws: Sequence[Floats], tests: int) -> Gain:
        """The gain on the mean of the draws.

        Its error has the luck of the rows, from a bootstrap that is paired with the first draw, and
        the luck of the draws, from their spread.
        """
        values = np.array([self.value(rows, draw) for draw in draws])
        rival = float(values.mean())
        gain = self.metric.sign * (float(own[0]) - rival)
        if not np.isfinite(gain):
            return Gain(name, np.nan, np.nan, np.nan, np.nan, "too little data to tell")
        luck_of_rows = standard_error(own - self._bootstrap(rows, draws[0]))
        luck_of_draws = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else 0
        error = float(np.hypot(luck_of_rows, luck_of_draws))
        half_width = self._student(1 - FALSE_ALARMS / 2) * error

        verdict: Verdict = "too little data to tell"
        if self.has_enough_rows(rows):
            strict_half_width = self._student(1 - FALSE_ALARMS / tests) * error
            if abs(gain) + half_width < self._notable(rival):
                verdict = "the same"
            elif abs(gain) > max(strict_half_width, half_width, self._notable(rival)):
                verdict = "better" if gain > 0 else "worse"
        return Gain(name, rival, gain, gain - half_width, gain + half_width, verdict)

    def _bootstrap(self, rows: Ints, answer: Floats) -> Floats:
        clusters = None if self.clusters is None else self.clusters[rows]
        return resampled(self.metric, self.y[rows], [answer[rows]], self.seed, clusters, self.resamples)[0]

    def _student(self, level: float) -> float:
        """A quantile of Student's t, by the first term of its expansion, which needs no SciPy."""
        z = NormalDist().inv_cdf(level)
        return z + (z**3 + z) / (4 * self.resamples)

    def _notable(self, reference: float) -> float:
        return NOTABLE_SCORE if self.metric.is_score else NOTABLE_LOSS_SHARE * abs(reference)
