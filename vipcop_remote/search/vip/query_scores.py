"""A metric as a sum over its queries, so that one call gives thousands of observations and not one.

A loss is such a sum already. AUROC and average precision depend on how the queries are ranked together, so a query's
part is what it adds while all the others keep their usual answers. A metric of labels jumps at the decision, so its
jump is smoothed. A user's metric can only be called, so it borrows the nearest named one, scaled to its own units.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.labels import Labelling

GRID = np.linspace(0, 1, 129)  # a ranking is summarised by these quantiles
OFFSETS = np.linspace(-0.8, 0.8, 5)  # the middles of five even parts of the spread
LEAST_PROBABILITY = 1e-3  # keeps one confident mistake from deciding a log loss
NUDGE = 0.2  # how far answers move towards the truth, to see what a user's metric makes of it
MOST_NUDGES = 10

Parts = Callable[[Floats], Floats]


class QueryScores:
    """Each query's part of the metric, in the metric's units and signed so that more is better.

    Answers are matrices, as `Labelling.matrix` gives them.

    Args:
        problem: It has the labels and the metric.
        queries: The rows that were asked about.
        usual: A typical answer for them, such as the mean of a round.
        spread: How far answers differ from one context to the next. Slopes are taken over this distance.
        targets: What to score against, if not the labels: a probability for each class, or a number.
        weights: How many rows each query stands for, if they are not a plain sample.
    """

    def __init__(
        self,
        problem: Problem,
        queries: Ints,
        usual: Floats,
        spread: float,
        targets: Floats | None = None,
        weights: Floats | None = None,
    ) -> None:
        self._metric = problem.metric
        self._labelling = Labelling(problem)
        self._y = problem.y[queries]
        self._usual = usual
        self._spread = max(spread, LEAST_PROBABILITY)
        self._targets = self._labelling.of(queries) if targets is None else targets
        self._weights = np.full(len(queries), 1 / len(queries)) if weights is None else weights / weights.sum()
        self._scale: Floats = np.ones(len(queries))
        self._parts = self._choose_parts()
        if self._metric.custom:
            self._scale = self._scale_to_users_metric()

    def scores(self, answer: Floats) -> Floats:
        """A number for each query. Differences between answers add up to about the difference in the metric."""
        return self._scale * self._parts(answer).sum(1)

    def slopes(self, answer: Floats) -> Floats:
        """How fast each query's score rises with each column of its answer."""
        if self._metric.on_labels:
            margins = _margins(answer)
            rise = self._decision_parts(margins + self._spread) - self._decision_parts(margins - self._spread)
            # What a class gains at the decision, its nearest rival loses.
            rivals = _nearest_rivals(answer)
            np.subtract.at(rise, (np.arange(len(rise))[:, None], rivals), rise.copy())
        else:
            rise = self._parts(answer + self._spread) - self._parts(answer - self._spread)
        return self._scale[:, None] * rise / (2 * self._spread)

    def _choose_parts(self) -> Parts:
        """A function from an answer to a part for each query and column, which depends on that column alone."""
        metric = self._metric
        name = "" if metric.custom else metric.name
        weights = self._weights[:, None]
        if metric.on_labels:
            return lambda answer: self._decision_parts(_margins(answer))
        if name in ("roc_auc", "average_precision"):
            return self._ranking_parts(_auroc_tables if name == "roc_auc" else _precision_tables)
        if name == "log_loss":
            return lambda answer: weights * self._targets * np.log(np.maximum(answer, 0) + self._spread / 4)

        unit = self._labelling.scale
        if name == "mae":
            return lambda answer: -unit * weights * np.abs(answer - self._targets)
        usual_error = np.sqrt((weights * (self._usual - self._targets) ** 2).sum()) + 1e-12
        return lambda answer: -unit * weights * (answer - self._targets) ** 2 / (2 * usual_error)

    def _decision_parts(self, margins: Floats) -> Floats:
        mass = self._weights[:, None] * self._targets
        if self._metric.costs:  # in the units of the costs
            return mass * self._metric.costs * expit(margins / self._spread)
        mass = mass / (mass.sum(0) + 1e-12) ** self._metric.balance
        return mass / mass.sum() * expit(margins / self._spread)

    def _ranking_parts(self, tables: Callable[[Floats, Floats], tuple[Floats, Floats]]) -> Parts:
        """`tables` says what a positive and a negative query add, at each step of the grid of usual answers."""
        positives = self._weights[:, None] * self._targets
        negatives = self._weights[:, None] - positives
        classes = np.flatnonzero((positives.sum(0) > 0) & (negatives.sum(0) > 0))
        if self._targets.shape[1] == 2:
            classes = classes[classes == (1 if self._metric.positive is None else self._metric.positive)]

        curves = []
        for each in classes:
            # The others' answers vary too, so each stands at a few places around its usual one.
            others = (self._usual[:, each] + self._spread * OFFSETS[:, None]).ravel()
            grid = np.unique(np.quantile(others, GRID))
            steps = np.searchsorted(grid, others)
            hits = np.bincount(steps, np.tile(positives[:, each], len(OFFSETS)), len(grid)) / len(OFFSETS)
            misses = np.bincount(steps, np.tile(negatives[:, each], len(OFFSETS)), len(grid)) / len(OFFSETS)
            curves.append((each, grid, *tables(hits, misses)))

        def parts(answer: Floats) -> Floats:
            result = np.zeros(answer.shape)
            for each, grid, as_positive, as_negative in curves:
                result[:, each] += positives[:, each] * np.interp(answer[:, each], grid, as_positive)
                result[:, each] += negatives[:, each] * np.interp(answer[:, each], grid, as_negative)
            return result / max(1, len(curves))

        return parts

    def _scale_to_users_metric(self) -> Floats:
        """Improve the answers for one kind of query at a time, and compare what the two metrics make of that.

        The kinds are the classes, or the numbers that are too high and too low, so a lopsided cost is followed.
        """
        labelling = self._labelling
        usual = self._within_range(self._usual)
        kinds = self._y if labelling.classes else (usual[:, 0] > self._targets[:, 0]).astype(np.int64)
        kinds = kinds % MOST_NUDGES
        before = self._metric(self._y, labelling.plain(usual))

        scales = np.zeros(kinds.max() + 1)
        for kind in np.unique(kinds):
            nudged = usual + NUDGE * (kinds == kind)[:, None] * (self._targets - usual)
            theirs = self._metric.sign * (self._metric(self._y, labelling.plain(nudged)) - before)
            ours = (self._parts(nudged) - self._parts(usual)).sum()
            scales[kind] = theirs / ours if ours > 0 else 0
        scales = np.maximum(np.nan_to_num(scales), 0)
        return scales[kinds] if scales.any() else np.ones(len(kinds))

    def _within_range(self, answer: Floats) -> Floats:
        """A typical answer is an estimate, and may be one that a metric refuses, such as a probability above 1."""
        if not self._labelling.classes:
            return np.clip(answer, self._targets.min(), self._targets.max())
        positive = np.maximum(answer, LEAST_PROBABILITY)
        return positive / positive.sum(1, keepdims=True)


def _nearest_rivals(answer: Floats) -> Ints:
    """For each query and class, the likeliest of the other classes."""
    is_first = np.arange(answer.shape[1]) == answer.argmax(1)[:, None]
    second = np.where(is_first, -np.inf, answer).argmax(1)
    return np.where(is_first, second[:, None], answer.argmax(1)[:, None])


def _margins(answer: Floats) -> Floats:
    """How far each class is ahead of its nearest rival."""
    return answer - np.take_along_axis(answer, _nearest_rivals(answer), 1)


def _auroc_tables(hits: Floats, misses: Floats) -> tuple[Floats, Floats]:
    """A positive earns the negatives below it, and a negative loses the positives below it."""
    pairs = hits.sum() * misses.sum()
    return (misses.cumsum() - misses / 2) / pairs, -(hits.cumsum() - hits / 2) / pairs


def _precision_tables(hits: Floats, misses: Floats) -> tuple[Floats, Floats]:
    """As for AUROC, but a pair counts by the precision there, over the queries that rank higher."""
    right = hits[::-1].cumsum()[::-1]
    flagged = right + misses[::-1].cumsum()[::-1] + 1e-12
    stakes = right / flagged**2 / hits.sum()
    return (stakes * misses).cumsum() - stakes * misses / 2, stakes * hits / 2 - (stakes * hits).cumsum()
