"""`Metric`: a measure of predictions, in the one form that the rest of the package uses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vipcop_remote.core.context import Floats, Task

Labels = NDArray[Any]
Measure = Callable[[Labels, Floats, Floats], Floats]
"""`measure(y, predictions, counts)` gives a value for each bootstrap sample.

`counts[sample, row]` is how often that sample holds that row.
"""


@dataclass(frozen=True)
class Metric:
    """A measure of predictions, and what a search needs to know about it.

    It takes class codes and a probability for every class, or true and predicted numbers.
    """

    name: str
    task: Task
    measure: Measure
    greater_is_better: bool = True
    balance: float = 0.0
    """A row weighs `class_share ** -balance`: 0 weighs all rows equally, and 1 all classes."""
    on_labels: bool = False
    """Whether it looks only at the likeliest class."""
    custom: bool = False
    """Whether it is a user's or scikit-learn's code, which we know only by calling it."""
    up_to_one: bool = True
    """Whether it is known to run from 0 to 1. This matters only if greater is better."""
    signature: str = ""
    """For a user's function or scorer, a hash that tells it from another of the same name."""
    positive: int | None = None
    """The code of the positive class, where we chose it."""
    in_range: Callable[[Labels, Floats], Floats] | None = None
    """`in_range(y, predicted)` clips predictions that the metric refuses, such as negative ones."""
    costs: tuple[float, ...] = ()
    """What missing each class costs, if the user said so. `balance` then only resembles them."""

    def __call__(self, y: Labels, answer: Floats) -> float:
        return float(self.measure(y, answer, np.ones((1, len(y))))[0])

    def class_weights(self, shares: Floats) -> Floats:
        """How much a row of each class matters, where the classes have these shares."""
        return np.array(self.costs) if self.costs else shares**-self.balance

    @property
    def recorded(self) -> str:
        """Its name in a run folder."""
        return f"{self.name} ({self.signature})" if self.signature else self.name

    @property
    def is_score(self) -> bool:
        """Whether it runs from 0 up to 1, so that differences mean the same on every table."""
        return self.greater_is_better and self.up_to_one

    @property
    def sign(self) -> int:
        """Multiplies a value into one where more is better."""
        return 1 if self.greater_is_better else -1
