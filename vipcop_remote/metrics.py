"""Metrics. Each takes class codes and a probability for every class, or true and predicted numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from vipcop_remote.context import Floats, Task
from vipcop_remote.errors import InputError

Labels = NDArray[Any]
MetricLike = str | Callable[[Any, Any], float] | None


@dataclass(frozen=True)
class Metric:
    """A measure of answers, and what a search and a decision need to know about it."""

    name: str
    task: Task
    measure: Callable[[Labels, Floats], SupportsFloat]
    greater_is_better: bool = True
    balance: float = 0.0
    """A class weighs its share of the rows to the power of minus this: 0 weighs rows equally, 1 classes."""
    on_labels: bool = False
    """Whether it looks only at the likeliest class."""
    custom: str = ""
    """For a user's function, its value on a made-up answer, which changes if the function does."""

    def __call__(self, y: Labels, answer: Floats) -> float:
        return float(self.measure(y, answer))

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


def _ranked_counts(positive: NDArray[np.bool_], score: Floats) -> tuple[Floats, Floats]:
    """Positives and negatives at each distinct score, highest first."""
    level = np.unique(-score, return_inverse=True)[1]
    return np.bincount(level, positive).astype(float), np.bincount(level, ~positive).astype(float)


def _area_under_roc(positive: NDArray[np.bool_], score: Floats) -> float:
    hits, misses = _ranked_counts(positive, score)
    return (misses @ (hits.cumsum() - hits / 2)) / (hits.sum() * misses.sum())


def _mean_precision(positive: NDArray[np.bool_], score: Floats) -> float:
    hits, misses = _ranked_counts(positive, score)
    return hits @ (hits.cumsum() / (hits + misses).cumsum()) / hits.sum()


def _one_against_rest(
    measure: Callable[[NDArray[np.bool_], Floats], float], y: Labels, p: Floats, positive: int = 1
) -> float:
    classes = [positive] if p.shape[1] == 2 else np.unique(y)
    return float(np.mean([measure(y == each, p[:, each]) for each in classes]))


def _balanced_accuracy(y: Labels, p: Floats) -> SupportsFloat:
    counts = np.bincount(y)
    return np.mean(np.bincount(y, p.argmax(1) == y)[counts > 0] / counts[counts > 0])


def _log_loss(y: Labels, p: Floats) -> float:
    return -np.log(np.maximum(p[np.arange(len(y)), y], np.finfo(float).eps)).mean()


METRICS = {
    metric.name: metric
    for metric in (
        Metric("roc_auc", "classification", partial(_one_against_rest, _area_under_roc), balance=1),
        Metric("average_precision", "classification", partial(_one_against_rest, _mean_precision), balance=0.5),
        Metric("balanced_accuracy", "classification", _balanced_accuracy, balance=1, on_labels=True),
        Metric("accuracy", "classification", lambda y, p: np.mean(p.argmax(1) == y), on_labels=True),
        Metric("log_loss", "classification", _log_loss, greater_is_better=False),
        Metric("rmse", "regression", lambda y, p: np.sqrt(np.mean((y - p) ** 2)), greater_is_better=False),
        Metric("mae", "regression", lambda y, p: np.mean(np.abs(y - p)), greater_is_better=False),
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
        rarer = int(
            np.argmin((shares or np.bincount(y, minlength=2))[:2])
        )  # words have no "1" to mark the positive class
        return replace(chosen, measure=partial(chosen.measure, positive=rarer))  # type: ignore[call-arg]
    return chosen


def _from_function(function: Callable[[Any, Any], float], y: Labels, classes: Labels | None) -> Metric:
    """Learn, from a good and a bad made-up answer, what a user's function takes and which way is better."""
    name = getattr(function, "__name__", type(function).__name__)
    if classes is None:
        good, bad = y + 0.01 * y.std(), 2 * y.mean() - y + y.std()
        forms = [Metric(name, "regression", function)]
    else:
        soft = np.eye(len(classes)) * 0.9 + 0.1 / len(classes)
        good, bad = soft[y], soft[(y + 1) % len(classes)]
        form = partial(Metric, name, "classification", balance=0.5)
        forms = [form(lambda y, p: function(classes[y], p))]
        if len(classes) == 2:
            forms.append(form(lambda y, p: function(classes[y], p[:, 1])))
        forms.append(form(lambda y, p: function(classes[y], classes[p.argmax(1)]), on_labels=True))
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
