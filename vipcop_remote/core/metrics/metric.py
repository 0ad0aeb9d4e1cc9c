"""`Metric`: a measure of answers, in the one form that the rest of the package uses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vipcop_remote.core.context import Floats, Task

Labels = NDArray[Any]
Measure = Callable[[Labels, Floats, Floats], Floats]
"""From labels, an answer and how often each of several samples holds each row, to a value for each sample."""


@dataclass(frozen=True)
class Metric:
    """A measure of answers, and what a search and a decision need to know about it.

    It takes class codes and a probability for every class, or true and predicted numbers.
    """

    name: str
    task: Task
    measure: Measure
    greater_is_better: bool = True
    balance: float = 0.0
    """A class weighs its share of the rows to the power of minus this: 0 weighs rows equally, 1 classes."""
    on_labels: bool = False
    """Whether it looks only at the likeliest class."""
    custom: bool = False
    """Whether it is code that we can only call, so that what suits it must be found by trying."""
    up_to_one: bool = True
    """False where more is better and yet it is not known to run from 0 up to 1."""
    signature: str = ""
    """For a user's function or scorer, what tells it from another of the same name."""
    positive: int | None = None
    """The code of the positive class, where we chose it."""
    in_range: Callable[[Labels, Floats], Floats] | None = None
    """From true and predicted numbers to the predictions that it scores, where it may not take them all."""

    def __call__(self, y: Labels, answer: Floats) -> float:
        return float(self.measure(y, answer, np.ones((1, len(y))))[0])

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
