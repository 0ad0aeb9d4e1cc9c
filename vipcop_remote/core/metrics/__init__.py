"""From what a user passes as `metric` to a `Metric`.

scikit-learn is slow to load, so it is imported only for a scorer or for a name that we lack.
"""

from collections.abc import Callable, Sequence

import numpy as np

from vipcop_remote.core.context import Task
from vipcop_remote.core.metrics.builtin import METRICS
from vipcop_remote.core.metrics.costs import COST, Costs, from_costs
from vipcop_remote.core.metrics.functions import from_function, is_deviance
from vipcop_remote.core.metrics.metric import Labels, Metric
from vipcop_remote.core.metrics.names import from_name, name_for, task_of_name
from vipcop_remote.core.metrics.scorers import from_scorer, is_scorer
from vipcop_remote.errors import InputError

__all__ = ["METRICS", "Costs", "Labels", "Metric", "MetricLike", "choose_metric", "task_of"]

MetricLike = str | Callable[..., float] | Costs | None


def task_of(metric: MetricLike) -> Task | None:
    """The task that a metric implies, if any. Refuses an unknown metric."""
    if metric is None:
        return None
    if isinstance(metric, Costs):
        return "classification"
    if metric == COST:
        raise InputError('The metric cost needs costs, such as costs={"fraud": 10} or --cost fraud=10.')
    if isinstance(metric, str):
        return task_of_name(metric)
    if not callable(metric):
        raise InputError(f"Unknown metric {metric!r}. Pass a name, a scorer or a function.")
    if is_deviance(metric):
        return "regression"
    name = name_for(metric)
    return None if name is None else task_of_name(name)


def choose_metric(
    metric: MetricLike,
    y: Labels,
    classes: Labels | None,
    shares: Sequence[float] = (),
) -> Metric:
    """The `Metric` for what the user passed, tried on labels like these.

    Args:
        metric: A name, a scorer, a function `(y_true, prediction)`, `Costs`, or None.
        y: The labels, as codes into `classes` or as numbers.
        classes: The original labels, or None for regression.
        shares: Each class's share of the training rows, if `y` holds other rows.

    Raises:
        InputError: The metric is unknown, fails on such labels, or could be meant in two ways.

    Example:
        >>> metric = choose_metric("mae", np.array([1.0, 2.0]), classes=None)
        >>> metric(np.array([1.0, 2.0]), np.array([1.5, 2.5]))
        0.5
    """
    if metric is None:
        return METRICS["rmse" if classes is None else "roc_auc"]
    if isinstance(metric, Costs):
        assert classes is not None
        return from_costs(metric, classes, shares or np.bincount(y, minlength=len(classes)).tolist())
    if isinstance(metric, str):
        return from_name(metric, y, classes, shares)
    name = name_for(metric)
    if name is not None:
        return from_name(name, y, classes, shares)
    if is_scorer(metric):
        return from_scorer(metric, y, classes)
    return from_function(metric, y, classes)
