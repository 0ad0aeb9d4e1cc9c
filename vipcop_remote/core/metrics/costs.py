"""The metric `cost`: what wrong decisions cost on average, where each class has its own price."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.core.metrics.metric import Labels, Metric
from vipcop_remote.errors import InputError

COST = "cost"
DEFAULT_COST = 1.0
MOST_CLASSES_SHOWN = 10


@dataclass(frozen=True)
class Costs:
    """What missing a class costs, by the text of its label. It is passed in place of a metric."""

    by_label: Mapping[str, float]

    def __str__(self) -> str:
        return COST


def from_costs(costs: Costs, classes: Labels, shares: Sequence[float]) -> Metric:
    """The mean cost of a row: 0 if it is predicted rightly, and else the cost of its true class."""
    labels = classes.tolist()
    by_code: dict[int, float] = {}
    for text, cost in costs.by_label.items():
        code = _code_of(text, labels)
        if code in by_code:
            raise InputError(f"costs names the class {labels[code]!r} twice.")
        by_code[code] = cost
    each = np.array([by_code.get(code, DEFAULT_COST) for code in range(len(labels))])
    return Metric(
        COST,
        "classification",
        partial(_mean_cost, each),
        greater_is_better=False,
        balance=_nearest_balance(each, np.asarray(shares)),
        on_labels=True,
        costs=tuple(each.tolist()),
    )


def _mean_cost(costs: Floats, y: Labels, scores: Floats, counts: Floats) -> Floats:
    # New rows may hold classes that the run never saw. They are coded after its own.
    row_costs = np.append(costs, DEFAULT_COST)[np.minimum(y, len(costs))]
    return counts @ (row_costs * (scores.argmax(1) != y)) / counts.sum(1)


def _nearest_balance(costs: Floats, shares: Floats) -> float:
    """The power from 0 to 1 for which `shares ** -power` is most like the costs."""
    rarity = -np.log(np.maximum(shares, np.finfo(float).eps))
    rarity -= rarity.mean()
    return float(np.clip(rarity @ np.log(costs) / (rarity @ rarity or 1), 0, 1))


def _code_of(text: str, labels: list[object]) -> int:
    """A command line gives only text, so "1" and "true" also name the number and the boolean."""
    words = [str(label) for label in labels]
    if text in words:
        return words.index(text)
    with suppress(ValueError):
        return labels.index(float(text))
    folded = [word.casefold() for word in words]
    if folded.count(text.casefold()) == 1:
        return folded.index(text.casefold())
    shown = ", ".join(words[:MOST_CLASSES_SHOWN])
    more = " and more" if len(words) > MOST_CLASSES_SHOWN else ""
    raise InputError(f"costs names {text!r}, which is no class. The classes are {shown}{more}.")
