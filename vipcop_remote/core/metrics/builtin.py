"""Our own metrics, in NumPy. They measure many bootstrap samples at once."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from vipcop_remote.core.context import Floats
from vipcop_remote.core.metrics.metric import Labels, Metric

# With so few, comparing every pair is quicker than sorting. It matters where there are hundreds of classes.
FEW_POSITIVES = 16


def _mean(values: NDArray[Any], counts: Floats) -> Floats:
    return counts @ values.astype(float) / counts.sum(1)


def _ranked(scores: Floats, counts: Floats, among: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """The scores of some rows in ascending order, and their counts."""
    rows = np.flatnonzero(among)[np.argsort(scores[among])]
    return scores[rows], counts.take(rows, 1)


def _below(ranked: Floats, counts: Floats, cuts: Floats, *sides: Literal["left", "right"]) -> list[Floats]:
    """For each sample, how many of the `ranked` scores lie below each cut. On the right side, equal ones count too."""
    totals = np.zeros((len(counts), len(ranked) + 1))
    np.cumsum(counts, 1, out=totals[:, 1:])
    return [totals.take(ranked.searchsorted(cuts, side), 1) for side in sides]


def _area_under_roc(positive: NDArray[np.bool_], scores: Floats, counts: Floats) -> Floats:
    if np.count_nonzero(positive) <= FEW_POSITIVES:
        hits = counts[:, positive]
        wins = (np.sign(scores[positive] - scores[:, None]) + 1) / 2 * ~positive[:, None]
        return np.vecdot(hits, counts @ wins) / (hits.sum(1) * (counts @ ~positive))
    (cuts, hits), (others, misses) = (_ranked(scores, counts, rows) for rows in (positive, ~positive))
    beaten = np.add(*_below(others, misses, cuts, "left", "right")) / 2
    return np.vecdot(hits, beaten) / (hits.sum(1) * misses.sum(1))


def _mean_precision(positive: NDArray[np.bool_], scores: Floats, counts: Floats) -> Floats:
    if np.count_nonzero(positive) <= FEW_POSITIVES:
        hits = counts[:, positive]
        flagged = (scores[:, None] >= scores[positive]).astype(float)
        return np.vecdot(hits, hits @ flagged[positive] / np.maximum(counts @ flagged, 1)) / hits.sum(1)
    (cuts, hits), others = (_ranked(-scores, counts, rows) for rows in (positive, ~positive))
    (right,), (wrong,) = _below(cuts, hits, cuts, "right"), _below(*others, cuts, "right")
    return np.vecdot(hits, right / np.maximum(right + wrong, 1)) / hits.sum(1)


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
    said = p.argmax(1)
    return _over_classes(lambda each: _mean(said[y == each] == each, counts.compress(y == each, 1)), np.unique(y))


def _accuracy(y: Labels, p: Floats, counts: Floats) -> Floats:
    return _mean(p.argmax(1) == y, counts)


def _log_loss(y: Labels, p: Floats, counts: Floats) -> Floats:
    return _mean(-np.log(np.maximum(p[np.arange(len(y)), y], np.finfo(float).eps)), counts)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("roc_auc", "classification", partial(_one_against_rest, _area_under_roc), balance=1),
        Metric("average_precision", "classification", partial(_one_against_rest, _mean_precision), balance=0.5),
        Metric("balanced_accuracy", "classification", _balanced_accuracy, balance=1, on_labels=True),
        Metric("accuracy", "classification", _accuracy, on_labels=True),
        Metric("log_loss", "classification", _log_loss, greater_is_better=False),
        Metric("rmse", "regression", lambda y, p, counts: _mean((y - p) ** 2, counts) ** 0.5, greater_is_better=False),
        Metric("mae", "regression", lambda y, p, counts: _mean(np.abs(y - p), counts), greater_is_better=False),
    )
}


def average_precision_of(positive: int) -> Metric:
    """Average precision between two classes, of which this one is the positive."""
    measure = partial(_one_against_rest, _mean_precision, positive=positive)
    return replace(METRICS["average_precision"], measure=measure, positive=positive)
