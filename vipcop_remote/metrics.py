"""Metrics. Each takes class codes and a probability for every class, or true and predicted numbers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from vipcop_remote.context import Floats, Task
from vipcop_remote.errors import InputError

Labels = NDArray[Any]
MetricLike = str | Callable[[Any, Any], float] | None
Measure = Callable[[Labels, Floats, Floats], Floats]
"""From labels, an answer and how often each of several samples holds each row, to a value for each sample."""


@dataclass(frozen=True)
class Metric:
    """A measure of answers, and what a search and a decision need to know about it."""

    name: str
    task: Task
    measure: Measure
    greater_is_better: bool = True
    balance: float = 0.0
    """A class weighs its share of the rows to the power of minus this: 0 weighs rows equally, 1 classes."""
    on_labels: bool = False
    """Whether it looks only at the likeliest class."""
    custom: str = ""
    """For a user's function, its value on a made-up answer, which changes if the function does."""

    def __call__(self, y: Labels, answer: Floats) -> float:
        return float(self.measure(y, answer, np.ones((1, len(y))))[0])

    @property
    def recorded(self) -> str:
        """Its name in a run folder."""
        return f"{self.name} ({self.custom})" if self.custom else self.name

    @property
    def is_score(self) -> bool:
        """Whether it runs from 0 up to 1, so that differences mean the same on every table."""
        return self.greater_is_better and not self.custom

    @property
    def sign(self) -> int:
        """Multiplies a value into one where more is better."""
        return 1 if self.greater_is_better else -1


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
    (cuts, hits), (others, misses) = (_ranked(scores, counts, rows) for rows in (positive, ~positive))
    beaten = np.add(*_below(others, misses, cuts, "left", "right")) / 2
    return np.vecdot(hits, beaten) / (hits.sum(1) * misses.sum(1))


def _mean_precision(positive: NDArray[np.bool_], scores: Floats, counts: Floats) -> Floats:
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


def task_of(metric: MetricLike) -> Task | None:
    """The task that a metric implies, if any. Refuses an unknown metric."""
    if metric is None or callable(metric):
        return None
    if not isinstance(metric, str) or metric not in METRICS:
        raise InputError(f"Unknown metric {metric!r}. Choose from {', '.join(METRICS)}, or pass a function.")
    return METRICS[metric].task


def choose_metric(metric: MetricLike, y: Labels, classes: Labels | None, shares: Sequence[float] = ()) -> Metric:
    """The metric for these labels: codes into `classes`, or numbers. `shares` are the classes' in training."""
    if callable(metric):
        return _from_function(metric, y, classes)
    chosen = METRICS[metric or ("rmse" if classes is None else "roc_auc")]
    if chosen.name == "average_precision" and classes is not None and classes.dtype.kind == "O":
        # Words have no "1" to mark the positive class.
        rarer = int(np.argmin((shares or np.bincount(y, minlength=2))[:2]))
        return replace(chosen, measure=partial(chosen.measure, positive=rarer))  # type: ignore[call-arg]
    return chosen


def _sample_by_sample(function: Callable[[Labels, Floats], float]) -> Measure:
    def value(y: Labels, answer: Floats, counts: Floats) -> float:
        rows = np.repeat(np.arange(len(y)), counts.astype(int))
        try:
            return float(function(y[rows], answer[rows]))
        except ValueError:
            if counts.all():
                raise
            return np.nan  # it may insist on a class that this sample lacks

    return lambda y, answer, counts: np.array([value(y, answer, each) for each in counts])


def _from_function(function: Callable[[Any, Any], float], y: Labels, classes: Labels | None) -> Metric:
    """Learn, from a good and a bad made-up answer, what a user's function takes and which way is better."""
    name = getattr(function, "__name__", type(function).__name__)
    if classes is None:
        good, bad = y + 0.01 * y.std(), 2 * y.mean() - y + y.std()
        forms = [Metric(name, "regression", _sample_by_sample(function))]
    else:
        soft = np.eye(len(classes)) * 0.9 + 0.1 / len(classes)
        good, bad = soft[y], soft[(y + 1) % len(classes)]

        def form(given: Callable[[Floats], Any], on_labels: bool = False) -> Metric:
            measure = _sample_by_sample(lambda y, p: function(classes[y], given(p)))
            return Metric(name, "classification", measure, balance=0.5, on_labels=on_labels)

        forms = [form(lambda p: p)]
        if len(classes) == 2:
            forms.append(form(lambda p: p[:, 1]))
        forms.append(form(lambda p: classes[p.argmax(1)], on_labels=True))
    faults, blur = [], np.random.default_rng(0).random((len(y), 1) if good.ndim == 2 else len(y))
    for metric in forms:
        try:
            lead = metric(y, good) - metric(y, bad)
            signature = f"{metric(y, blur * good + (1 - blur) * bad):.9g}"
        except Exception as error:
            faults.append(f"{type(error).__name__}: {error}")
            continue
        if np.isfinite(lead) and lead != 0:
            return replace(metric, greater_is_better=lead > 0, custom=signature)
        faults.append("it does not tell a right answer from a wrong one")
    raise InputError(f"The metric {name}(y_true, prediction) cannot be used: {faults[0]}")
