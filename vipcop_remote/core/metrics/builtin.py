"""Our own metrics, in NumPy. They measure many bootstrap samples at once.

Throughout, `counts[sample, row]` is how often a sample holds a row, `y` holds the labels, and `p`
the predictions: a probability for each class, or a number.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from vipcop_remote.core.context import Floats
from vipcop_remote.core.metrics.metric import Labels, Metric

# With so few, comparing every pair is quicker than sorting, which matters with hundreds of classes.
FEW_POSITIVES = 16

Side = Literal["left", "right"]


def _mean(values: NDArray[Any], counts: Floats) -> Floats:
    return counts @ values.astype(float) / counts.sum(1)


def _ranked(scores: Floats, counts: Floats, among: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """The scores of some rows in ascending order, and their counts."""
    rows = np.flatnonzero(among)[np.argsort(scores[among])]
    return scores[rows], counts.take(rows, 1)


def _below(scores: Floats, counts: Floats, among: NDArray[np.bool_], cuts: Floats, *sides: Side) -> list[Floats]:
    """For each sample, how many of some rows score below each cut. "right" counts ties too.

    The rows between two cuts are summed where they lie, which is quicker than sorting their counts.
    """
    rows = np.flatnonzero(among)[np.argsort(scores[among])]
    ends = [scores[rows].searchsorted(cuts, side) for side in sides]
    is_end = np.zeros(len(rows) + 1, bool)
    is_end[np.concatenate(ends)] = True
    stretch_of_rank = is_end.cumsum()
    unused = stretch_of_rank[-1] + 1
    stretch = np.full(len(scores), unused)
    stretch[rows] = stretch_of_rank[:-1]

    totals = np.empty((len(counts), unused + 1))
    for total, sample in zip(totals, counts, strict=True):
        np.bincount(stretch, sample, unused + 1).cumsum(out=total)
    return [totals.take(stretch_of_rank[end] - 1, 1) for end in ends]


def _area_under_roc(positive: NDArray[np.bool_], scores: Floats, counts: Floats) -> Floats:
    if np.count_nonzero(positive) <= FEW_POSITIVES:
        positives = counts[:, positive]
        wins = (np.sign(scores[positive] - scores[:, None]) + 1) / 2 * ~positive[:, None]
        return np.vecdot(positives, counts @ wins) / (positives.sum(1) * (counts @ ~positive))
    cuts, positives = _ranked(scores, counts, positive)
    beaten = np.add(*_below(scores, counts, ~positive, cuts, "left", "right")) / 2
    return np.vecdot(positives, beaten) / (positives.sum(1) * (counts @ ~positive))


def _average_precision(positive: NDArray[np.bool_], scores: Floats, counts: Floats) -> Floats:
    if np.count_nonzero(positive) <= FEW_POSITIVES:
        positives = counts[:, positive]
        flagged = (scores[:, None] >= scores[positive]).astype(float)
        precision = positives @ flagged[positive] / np.maximum(counts @ flagged, 1)
        return np.vecdot(positives, precision) / positives.sum(1)
    cuts, positives = _ranked(-scores, counts, positive)
    true_positives = positives.cumsum(1).take(cuts.searchsorted(cuts, "right") - 1, 1)
    (false_positives,) = _below(-scores, counts, ~positive, cuts, "right")
    precision = true_positives / np.maximum(true_positives + false_positives, 1)
    return np.vecdot(positives, precision) / positives.sum(1)


def _over_classes(value: Callable[[int], Floats], classes: Iterable[int]) -> Floats:
    """The mean over the classes that each sample holds."""
    with np.errstate(invalid="ignore"):
        values = np.array([value(each) for each in classes])
        return np.nansum(values, 0) / np.isfinite(values).sum(0)


def _one_against_rest(
    measure: Callable[[NDArray[np.bool_], Floats, Floats], Floats],
    y: Labels,
    p: Floats,
    counts: Floats,
    positive: int = 1,
) -> Floats:
    classes = [positive] if p.shape[1] == 2 else np.unique(y)
    return _over_classes(lambda each: measure(y == each, p[:, each], counts), classes)


def _balanced_accuracy(y: Labels, p: Floats, counts: Floats) -> Floats:
    predicted = p.argmax(1)

    def recall(code: int) -> Floats:
        return _mean(predicted[y == code] == code, counts.compress(y == code, 1))

    return _over_classes(recall, np.unique(y))


def _accuracy(y: Labels, p: Floats, counts: Floats) -> Floats:
    return _mean(p.argmax(1) == y, counts)


def _log_loss(y: Labels, p: Floats, counts: Floats) -> Floats:
    return _mean(-np.log(np.maximum(p[np.arange(len(y)), y], np.finfo(float).eps)), counts)


def _rmse(y: Labels, p: Floats, counts: Floats) -> Floats:
    return _mean((y - p) ** 2, counts) ** 0.5


def _mae(y: Labels, p: Floats, counts: Floats) -> Floats:
    return _mean(np.abs(y - p), counts)


_mean_roc_auc = partial(_one_against_rest, _area_under_roc)
_mean_average_precision = partial(_one_against_rest, _average_precision)

METRICS = {
    metric.name: metric
    for metric in (
        Metric("roc_auc", "classification", _mean_roc_auc, balance=1),
        Metric("average_precision", "classification", _mean_average_precision, balance=0.5),
        Metric("balanced_accuracy", "classification", _balanced_accuracy, balance=1, on_labels=True),
        Metric("accuracy", "classification", _accuracy, on_labels=True),
        Metric("log_loss", "classification", _log_loss, greater_is_better=False),
        Metric("rmse", "regression", _rmse, greater_is_better=False),
        Metric("mae", "regression", _mae, greater_is_better=False),
    )
}


def average_precision_of(positive: int) -> Metric:
    """Average precision between two classes, of which this one is the positive."""
    measure = partial(_one_against_rest, _average_precision, positive=positive)
    return replace(METRICS["average_precision"], measure=measure, positive=positive)
