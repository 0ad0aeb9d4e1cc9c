"""Made-up predictions, on which a user's metric is tried before any call is paid for."""

from dataclasses import dataclass

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.core.metrics.calling import Call
from vipcop_remote.core.metrics.metric import Labels

ROWS = 400  # enough for a metric such as the precision of the top 100
ROWS_PER_CLASS = 4
TIE = 1e-4  # a difference below this share of the largest one says nothing of direction
ROUNDING = 1e-9


@dataclass(frozen=True)
class Probe:
    """Labels, a good answer about them, and answers that are worse in different ways."""

    y: Labels
    """Codes into `classes`, or numbers."""
    classes: Labels | None
    good: Floats
    worse: list[Floats]

    @classmethod
    def like(cls, y: Labels, classes: Labels | None) -> "Probe":
        return _of_numbers(y) if classes is None else _of_classes(classes)

    @property
    def truth(self) -> Labels:
        """The labels as the user gave them."""
        return self.y if self.classes is None else self.classes[self.y]

    def value(self, call: Call, answer: Floats) -> float:
        with np.errstate(all="ignore"):
            return float(call(self.truth.copy(), answer.copy(), self.classes))

    def values(self, call: Call) -> Floats:
        """The value of the good answer, and then those of the worse ones."""
        return np.array([self.value(call, answer) for answer in (self.good, *self.worse)])


def directions(values: Floats) -> set[int]:
    """Which way is better, going by `Probe.values`.

    It holds 1 if the good answer scored above some worse one, and -1 if it scored below some.
    """
    good = values[0]
    worse = values[1:][np.isfinite(values[1:])]
    if not np.isfinite(good) or not len(worse):
        return set()
    leads = good - worse
    least = max(TIE * np.abs(leads).max(), ROUNDING * abs(good))
    return {int(np.sign(lead)) for lead in leads if abs(lead) > least}


def _of_numbers(labels: Labels) -> Probe:
    """No answer goes below the lowest label, since many metrics take only positive numbers."""
    # From the lowest label to the highest, so that a metric which cannot take them fails here.
    ranks = np.linspace(0, len(labels) - 1, ROWS).round().astype(int)
    ascending = np.sort(labels)[ranks].astype(float)
    order = np.random.default_rng(0).permutation(ROWS)
    y = ascending[order]
    spread = np.abs(y - y.mean()).mean()

    too_high = y + spread
    too_low = np.maximum(y - spread, y.min())
    backwards = ascending[::-1][order]
    # A tiny step towards the mean lifts the answers off a label of zero.
    answers = (y, too_high, too_low, backwards)
    good, *worse = (answer + 1e-7 * (y.mean() - answer) for answer in answers)
    return Probe(y, None, good, worse)


def _of_classes(classes: Labels) -> Probe:
    """Every answer predicts every class, and misses each somewhere, or scikit-learn would warn."""
    count = len(classes)
    rng = np.random.default_rng(0)
    rows = np.arange(max(ROWS, ROWS_PER_CLASS * count))
    y = rows % count
    turn = rows // count  # 0 for each class's first row, 1 for its second, and so on
    confidence = rng.uniform(0.96, 0.999, len(rows))
    confidence[turn == 0] = 0.6
    order = rng.permutation(len(rows))

    def wrong_on(chosen: np.ndarray) -> Floats:
        predicted = np.where(chosen | (turn == 0), (y + 1) % count, y)
        answer = np.repeat((1 - confidence[:, None]) / (count - 1), count, axis=1)
        answer[rows, predicted] = confidence
        return answer[order]

    some_rows = turn % 2 == 1
    even_classes = y % 2 == 0
    good = wrong_on(turn == 0)
    worse = [
        wrong_on(some_rows & even_classes),
        wrong_on(some_rows & ~even_classes),
        wrong_on(some_rows),
    ]
    return Probe(y[order], classes, good, worse)
