"""Metrics by name: ours, and scikit-learn's scoring names."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from vipcop_remote.core.context import Task
from vipcop_remote.core.metrics.builtin import METRICS, average_precision_of
from vipcop_remote.core.metrics.metric import Labels, Metric
from vipcop_remote.core.metrics.scorers import checked
from vipcop_remote.errors import InputError

# These come from the confusion matrix. They run from 0 to 1, and take `average` and `pos_label`.
FROM_COUNTS = ("f1", "precision", "recall", "jaccard")
# scikit-learn does not state a scorer's task. Only its names for regression end in one of these.
REGRESSION_ENDINGS = ("_error", "_error_score", "_deviance", "_variance", "r2")


def _negated(name: str, loss: Metric) -> Metric:
    return replace(
        loss,
        name=name,
        measure=lambda y, answer, counts: -loss.measure(y, answer, counts),
        greater_is_better=True,
        up_to_one=False,
    )


FAST = {
    **METRICS,
    "roc_auc_ovr": replace(METRICS["roc_auc"], name="roc_auc_ovr"),
    "neg_log_loss": _negated("neg_log_loss", METRICS["log_loss"]),
    "neg_mean_absolute_error": _negated("neg_mean_absolute_error", METRICS["mae"]),
    "neg_root_mean_squared_error": _negated("neg_root_mean_squared_error", METRICS["rmse"]),
}
"""Our vectorised metrics, under our names and scikit-learn's."""


def task_of_name(name: str) -> Task:
    if name in FAST:
        return FAST[name].task
    from sklearn.metrics import get_scorer_names

    known = [*METRICS, *get_scorer_names()]
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise InputError(
            f"Unknown metric {name!r}.{hint} Choose from {', '.join(METRICS)}, "
            "or one of scikit-learn's scoring names, such as f1_macro or r2."
        )
    return "regression" if name.endswith(REGRESSION_ENDINGS) else "classification"


def name_for(metric: Callable[..., float]) -> str | None:
    """The scoring name that equals this scikit-learn scorer or function, if there is one."""
    if not str(getattr(metric, "__module__", "")).startswith("sklearn."):
        return None
    from sklearn.metrics import get_scorer, get_scorer_names, log_loss

    if metric is log_loss:
        return "log_loss"
    for name in get_scorer_names():
        named = get_scorer(name)
        # Our average_precision has another rule for the positive class.
        if name == "average_precision":
            continue
        if repr(named) == repr(metric) and vars(named) == vars(metric):
            return name
    return None


def from_name(name: str, y: Labels, classes: Labels | None, shares: Sequence[float]) -> Metric:
    if name == "average_precision" and classes is not None and classes.dtype.kind == "O":
        return average_precision_of(_rarer(y, shares))
    if name in FAST:
        return FAST[name]
    from sklearn import metrics

    if classes is None:
        return checked(name, metrics.get_scorer(name), y, None)

    # Codes give the same values as the original labels, and scikit-learn counts them faster.
    codes = np.arange(len(classes))
    family, _, average = name.partition("_")
    if family not in FROM_COUNTS:
        metric = checked(name, metrics.get_scorer(name), y, codes)
        return replace(metric, up_to_one=name.startswith("roc_auc"))

    if not average and len(classes) > 2:
        raise InputError(f"The metric {name} is for two classes, and there are {len(classes):,}. Use {name}_macro.")
    # `zero_division=0` gives the default's value, without a warning for every bootstrap sample.
    function = getattr(metrics, f"{family}_score")
    if average:
        scorer = metrics.make_scorer(function, average=average, pos_label=None, zero_division=0)
        return replace(checked(name, scorer, y, codes), up_to_one=True)
    positive = _positive(y, classes, shares)
    scorer = metrics.make_scorer(function, pos_label=positive, zero_division=0)
    return replace(checked(name, scorer, y, codes), up_to_one=True, positive=positive)


def _positive(y: Labels, classes: Labels, shares: Sequence[float]) -> int:
    """The positive class: 1, as in scikit-learn, or else the larger number or the rarer word."""
    if classes.dtype.kind == "O":
        return _rarer(y, shares)
    return 0 if classes[0] == 1 else 1


def _rarer(y: Labels, shares: Sequence[float]) -> int:
    sizes = shares or np.bincount(y, minlength=2)
    return int(np.argmin(sizes[:2]))
