"""Scorers: scikit-learn's `scorer(estimator, X, y)`, where greater is always better."""

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.core.metrics.calling import Call, as_metric, signature_of
from vipcop_remote.core.metrics.functions import name_of
from vipcop_remote.core.metrics.metric import Labels, Metric
from vipcop_remote.core.metrics.probing import Probe, directions
from vipcop_remote.errors import InputError


def is_scorer(metric: Callable[..., float]) -> bool:
    """Whether it needs three arguments, where a plain function needs two."""
    try:
        signature = inspect.signature(metric)
    except ValueError:  # compiled code may not state its arguments
        return False
    return _accepts(signature, 3) and not _accepts(signature, 2)


def from_scorer(scorer: Callable[..., float], y: Labels, classes: Labels | None) -> Metric:
    signature = signature_of(scorer)
    return replace(checked(_name(scorer), scorer, y, classes), signature=signature)


def checked(name: str, scorer: Callable[..., float], y: Labels, classes: Labels | None) -> Metric:
    """The scorer as a metric, once it has been seen to work on labels like these."""
    asked: set[str] = set()
    try:
        values = Probe.like(y, classes).values(_calling(scorer, asked))
    except Exception as error:
        task = "regression" if classes is None else f"classification with {len(classes):,} classes"
        raise InputError(f"The metric {name} cannot be used for {task}: {type(error).__name__}: {error}") from error

    if len(asked) > 1:
        raise InputError(f"The scorer {name} calls both predict and predict_proba. It must call only one.")
    if not asked or not np.isfinite(values[0]):
        raise InputError(f"The scorer {name} cannot be used: it gives no finite value for the model's predictions.")
    if directions(values) == {-1}:
        raise InputError(
            f"The scorer {name} rates wrong answers above right ones. "
            "Give make_scorer greater_is_better=False for a loss, or pos_label for the class that it is about."
        )
    return as_metric(name, _calling(scorer, set()), classes, on_labels=asked == {"predict"})


def _calling(scorer: Callable[..., float], asked: set[str]) -> Call:
    """The scorer as a `Call`. It adds the names of the estimator methods that it uses to `asked`."""
    # Imported late, since it loads scikit-learn.
    from vipcop_remote.core.metrics.stand_ins import Classifier, Regressor, Rows

    def call(truth: Labels, answer: Floats, classes: Labels | None) -> float:
        if classes is None:
            return scorer(Regressor(answer, asked), Rows(), truth)
        return scorer(Classifier(answer, classes, asked), Rows(), truth)

    return call


def _accepts(signature: inspect.Signature, arguments: int) -> bool:
    try:
        signature.bind(*[None] * arguments)
    except TypeError:
        return False
    return True


def _name(scorer: Any) -> str:
    """Its function's name. As in scikit-learn's own names, "neg_" marks a negated loss."""
    shown = repr(scorer)
    match = re.match(r"make_scorer\((?:functools\.partial\(<function )?([\w.<>]+)", shown)
    if match is None:
        return name_of(scorer)
    name = match[1].rpartition(".")[2]
    return f"neg_{name}" if "greater_is_better=False" in shown else name
