"""Quantiles and intervals for regression, by split conformal prediction.

Every answer gets a scale on which a label has a *score*:

- If the model gave quantiles, the score is the label's place among them.
- If not, it is the residual, over the typical residual of answers of that size.

The scores of rows with known labels then say which score a level really needs. So a model that is
too sure, as it is from a context of clean rows, gets wider intervals. That is done apart for each
quarter of the answers (a *band*), so that coverage holds for small and large predictions alike.

A target such as spending has many rows at its lowest value. An interval that reaches down to it
misses nothing below, so its upper end is lowered to keep the coverage that was asked for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from vipcop_remote.core.context import Floats, Ints

# Always the same levels are asked of a model, so that one answer serves any level afterwards.
MODEL_LEVELS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.99)

FEWEST_ROWS = 10
MOST_BANDS = 4
BAND_ROWS = 200  # with these, a band's 90% is right to about two points
MOST_KNOTS = 12
KNOT_ROWS = 100  # enough that a knot's centre and scale hardly follow the rows' noise
LEAST_SCALE = 0.01  # as a share of the typical residual of all rows
LEAST_SHARE_AT_LOWEST = 0.02  # with fewer rows there, the lowest label is no bound
KEPT_SCORES = 101  # of a band; more would only make the run folder larger


@dataclass(frozen=True)
class Band:
    """The distribution of the scores, for answers of about one size."""

    levels: list[float]
    scores: list[float]
    """The score that each of `levels` needs."""
    at_lowest: float
    """The share of the labels that equal `Spread.lowest`."""

    def score_for(self, level: float) -> float:
        return float(_interpolate(_logit([level]), _logit(self.levels), np.array([self.scores]))[0])


@dataclass(frozen=True)
class Spread:
    """Turns a model's answers into quantiles. An answer is a mean, or a mean and `model_levels`."""

    knots: list[float]
    """Means, at which the next two are known."""
    centres: list[float]
    """The median residual."""
    scales: list[float]
    """The mean distance of the residuals from their median."""
    edges: list[float]
    """The means that part one band from the next."""
    lowest: float | None
    """The lowest label, if many rows have it."""
    bands: list[Band]
    """For answers that are means alone."""
    model_bands: list[Band]
    """For answers with quantiles. Empty if the model gave none."""
    model_levels: list[float]
    """The levels to ask the model for."""

    @property
    def smallest_level(self) -> float:
        """The rows were too few to show a level below this, or above 1 minus it."""
        return max(band.levels[0] for band in self.bands)

    def quantiles(self, answer: Floats, levels: Sequence[float]) -> Floats:
        """A column for each level."""
        return np.column_stack([self._at(answer, [level] * len(self.bands)) for level in levels])

    def interval(self, answer: Floats, coverage: float) -> Floats:
        """Two columns: low and high."""
        tail = (1 - coverage) / 2
        high = [coverage if tail <= band.at_lowest else 1 - tail for band in self.bands]
        low = [tail] * len(self.bands)
        return np.column_stack([self._at(answer, low), self._at(answer, high)])

    def _at(self, answer: Floats, levels: list[float]) -> Floats:
        """Each answer's quantile, at the level that is given for its band."""
        bands = self.model_bands if self.reads_quantiles_of(answer) else self.bands
        pairs = list(zip(bands, levels, strict=True))
        band_of_row = np.searchsorted(self.edges, means_of(answer))
        scores = np.array([band.score_for(level) for band, level in pairs])[band_of_row]
        values = _interpolate(scores, *self.scale_of(answer))
        if self.lowest is None:
            return values
        is_lowest = np.array([level <= band.at_lowest for band, level in pairs])[band_of_row]
        return np.where(is_lowest, self.lowest, np.maximum(values, self.lowest))

    def reads_quantiles_of(self, answer: Floats) -> bool:
        return answer.ndim == 2 and bool(self.model_levels)

    def scale_of(self, answer: Floats) -> tuple[Floats, Floats]:
        """Some scores, and for each answer the labels that would get them."""
        means = means_of(answer)
        centres = means + np.interp(means, self.knots, self.centres)
        scales = np.interp(means, self.knots, self.scales)
        has_quantiles = self.reads_quantiles_of(answer)
        scores = _logit(self.model_levels) if has_quantiles else np.array([-1.0, 0.0, 1.0])
        by_residuals = centres[:, None] + scales[:, None] * scores
        if not has_quantiles:
            return scores, by_residuals
        own = np.sort(answer[:, 1:], axis=1)  # a model's quantiles may cross
        return scores, np.where(own[:, -1:] > own[:, :1], own, by_residuals)


def means_of(answer: Floats) -> Floats:
    """The means of a regression answer, which may have quantiles after them."""
    return answer if answer.ndim == 1 else answer[:, 0]


def has_quantiles(answer: Floats) -> bool:
    """Whether this answer has real quantiles. Some servers repeat the mean in their place."""
    return answer.ndim == 2 and bool((answer[:, 1:] != answer[:, :1]).any())


def fit_spread(y: Floats, answer: Floats) -> Spread | None:
    """Conformalise an answer about rows that are not in the context. None if they are too few."""
    if len(y) < FEWEST_ROWS:
        return None
    means = means_of(answer)
    residuals = y - means
    least_scale = LEAST_SCALE * np.abs(residuals - np.median(residuals)).mean()
    least_scale = max(least_scale, np.finfo(np.float32).eps * (np.abs(y).max() or 1))
    knots = []
    centres = []
    scales = []
    for rows in _parts(means, _edges(means, MOST_KNOTS, KNOT_ROWS)):
        knots.append(float(np.median(means[rows])))
        centres.append(float(np.median(residuals[rows])))
        scales.append(float(max(np.abs(residuals[rows] - centres[-1]).mean(), least_scale)))

    at_lowest = np.count_nonzero(y == y.min())
    is_a_bound = at_lowest >= max(FEWEST_ROWS, LEAST_SHARE_AT_LOWEST * len(y))
    spread = Spread(
        knots=knots,
        centres=centres,
        scales=scales,
        edges=_edges(means, MOST_BANDS, BAND_ROWS).tolist(),
        lowest=float(y.min()) if is_a_bound else None,
        bands=[],
        model_bands=[],
        model_levels=list(MODEL_LEVELS) if has_quantiles(answer) else [],
    )
    model_bands = _bands(spread, y, answer) if spread.model_levels else []
    return replace(spread, bands=_bands(spread, y, means), model_bands=model_bands)


def _bands(spread: Spread, y: Floats, answer: Floats) -> list[Band]:
    scores = _scores(y, *spread.scale_of(answer))
    bands = []
    for rows in _parts(means_of(answer), np.array(spread.edges)):
        is_lowest = y[rows] == spread.lowest
        ascending = np.sort(np.where(is_lowest, scores[rows].min(), scores[rows]))
        # A new row is as likely to fall into any of the gaps between these, or beyond either end.
        gaps = len(rows) + 1
        # The kept ranks lie closest together at the ends, where a score changes fastest.
        closer_at_the_ends = (1 - np.cos(np.linspace(0, np.pi, KEPT_SCORES))) / 2
        ranks = np.unique(np.rint(closer_at_the_ends * (len(rows) - 1)).astype(int))
        levels = (ranks + 1) / gaps
        bands.append(Band(levels.tolist(), ascending[ranks].tolist(), float(is_lowest.sum() / gaps)))
    return bands


def _edges(means: Floats, most_parts: int, fewest_rows: int) -> Floats:
    """Cuts into parts of equal size. There are fewer parts where ties would leave one small."""
    for count in range(min(most_parts, len(means) // fewest_rows), 1, -1):
        edges = np.quantile(means, np.arange(1, count) / count)
        if min(map(len, _parts(means, edges))) >= fewest_rows // 2:
            return edges
    return np.zeros(0)


def _parts(means: Floats, edges: Floats) -> list[Ints]:
    part_of_row = np.searchsorted(edges, means)
    return [np.flatnonzero(part_of_row == part) for part in range(len(edges) + 1)]


def _interpolate(at: Floats, scores: Floats, labels: Floats) -> Floats:
    """For each row of `labels`, its value at a score. Beyond the ends it goes on at its mean slope."""
    inside = np.clip(at, scores[0], scores[-1])
    left = np.minimum(np.searchsorted(scores, inside, "right"), len(scores) - 1) - 1
    rows = np.arange(len(labels))
    share = (inside - scores[left]) / (scores[left + 1] - scores[left])
    values = labels[rows, left] + share * (labels[rows, left + 1] - labels[rows, left])
    return values + (at - inside) * (labels[:, -1] - labels[:, 0]) / (scores[-1] - scores[0])


def _scores(y: Floats, scores: Floats, labels: Floats) -> Floats:
    """The reverse of `_interpolate`: the score of each row's label."""
    inside = np.clip(y, labels[:, 0], labels[:, -1])
    left = np.minimum((labels <= inside[:, None]).sum(1), len(scores) - 1) - 1
    rows = np.arange(len(y))
    step = labels[rows, left + 1] - labels[rows, left]
    share = np.divide(inside - labels[rows, left], step, out=np.zeros(len(y)), where=step > 0)
    values = scores[left] + share * (scores[left + 1] - scores[left])
    return values + (y - inside) * (scores[-1] - scores[0]) / (labels[:, -1] - labels[:, 0])


def _logit(levels: ArrayLike) -> Floats:
    shares = np.asarray(levels)
    return np.log(shares / (1 - shares))
