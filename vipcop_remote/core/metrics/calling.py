"""Wrapping a user's function or a scorer as a `Metric`."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.core.identity import fingerprint
from vipcop_remote.core.metrics.metric import Labels, Metric
from vipcop_remote.errors import InputError

Call = Callable[[Labels, Floats, Labels | None], float]
"""`call(y_true, predictions, classes)`, where `y_true` holds the original labels, not codes."""

BALANCE = 0.5  # how such a metric weighs the classes is unknown, so this is halfway
SIGNATURE_LENGTH = 16


def signature_of(code: object) -> str:
    """A hash of this function or scorer. If it cannot be hashed, a text that never repeats."""
    known = fingerprint(code)
    if known is None:
        return f"cannot be recognised again, {uuid.uuid4().hex[:SIGNATURE_LENGTH]}"
    return known[:SIGNATURE_LENGTH]


def as_metric(name: str, call: Call, classes: Labels | None, on_labels: bool = False) -> Metric:
    """A metric that calls `call` once for each bootstrap sample, with greater taken as better."""
    caller = _Caller(name, call, classes, on_labels)
    if classes is None:
        return Metric(
            name,
            "regression",
            caller.measure,
            custom=True,
            up_to_one=False,
            in_range=caller.in_range,
        )
    return Metric(
        name,
        "classification",
        caller.measure,
        balance=BALANCE,
        on_labels=on_labels,
        custom=True,
        up_to_one=False,
    )


@dataclass(frozen=True)
class _Caller:
    name: str
    call: Call
    classes: Labels | None
    on_labels: bool

    def measure(self, y: Labels, answer: Floats, counts: Floats) -> Floats:
        classes = self.classes
        if classes is None:
            truth = y
            answer = self.in_range(y, answer)
        else:
            truth = classes[y]
            answer, classes = self._without_absent(y, answer, classes)

        values = np.full(len(counts), np.nan)
        for sample, times in enumerate(counts):
            rows = np.repeat(np.arange(len(y)), times.astype(int))
            try:
                values[sample] = self._value(truth[rows], answer[rows], classes)
            except ValueError as error:
                # A bootstrap sample that lacks a class which the metric needs is left out.
                if times.all():
                    message = f"The metric {self.name} failed on {len(y):,} rows: {error}"
                    raise InputError(message) from error
        return values

    def in_range(self, y: Labels, predicted: Floats) -> Floats:
        """The predictions, clipped from below if the metric refuses negative ones, or zero too."""
        if (predicted > 0).all() or self._takes(y, predicted, None):
            return predicted
        not_negative = np.maximum(predicted, 0)
        if self._takes(y, not_negative, None):
            return not_negative
        # With a floor just above zero, one such row would outweigh all the others.
        smallest_label = y[y > 0].min() if (y > 0).any() else 1.0
        return np.where(predicted > 0, predicted, smallest_label)

    def _without_absent(self, y: Labels, answer: Floats, classes: Labels) -> tuple[Floats, Labels]:
        """Drop the classes that no row has, if the metric refuses them, and renormalise."""
        present = np.unique(y)
        if self.on_labels or len(present) == len(classes):
            return answer, classes
        if self._takes(classes[y], answer, classes):
            return answer, classes
        kept = answer[:, present] + np.finfo(float).tiny
        return kept / kept.sum(1, keepdims=True), classes[present]

    def _takes(self, truth: Labels, answer: Floats, classes: Labels | None) -> bool:
        try:
            return bool(np.isfinite(self._value(truth.copy(), answer.copy(), classes)))
        except ValueError:
            return False

    def _value(self, truth: Labels, answer: Floats, classes: Labels | None) -> float:
        try:
            with np.errstate(all="ignore"):
                return float(self.call(truth, answer, classes))
        except ZeroDivisionError:  # as from a hand-written precision, with no predicted positive
            return np.nan
