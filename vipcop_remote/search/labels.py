"""Classification and regression in one form, for the local models and for judging answers."""

from typing import Literal

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.routing import reweighted
from vipcop_remote.core.schema.columns import fill_missing
from vipcop_remote.data.problem import Problem

MOST_LABEL_CELLS = 10_000_000  # rows times classes, in any one matrix of labels or answers


class Labelling:
    """Labels and answers as matrices: a column for each class, or one standardised column."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.classes = None if problem.classes is None else len(problem.classes)
        y = problem.y[problem.train]
        self._centre, self.scale = (0.0, 1.0) if self.classes else (float(y.mean()), float(y.std()) or 1.0)

    def of(self, rows: Ints) -> Floats:
        y = self._problem.y[rows]
        return (y[:, None] == np.arange(self.classes)).astype(float) if self.classes else self.matrix(y)

    def matrix(self, answer: Floats) -> Floats:
        """A model's answer in the form of labels."""
        return answer if self.classes else (answer[:, None] - self._centre) / self.scale

    def plain(self, matrix: Floats) -> Floats:
        """The reverse of `matrix`."""
        return matrix if self.classes else matrix[:, 0] * self.scale + self._centre

    def class_weights(self, sample: Ints) -> Floats:
        """How much a row of each class, in this sample of the training rows, matters to the metric."""
        problem = self._problem
        if not self.classes:
            return np.ones(1)
        return problem.class_shares(problem.train) ** (1 - problem.metric.balance) / problem.class_shares(sample)

    def weights(self, rows: Ints, class_weights: Floats) -> Floats:
        return class_weights[self._problem.y[rows]] if self.classes else np.ones(len(rows))

    def reweighed(self, answer: Floats, class_weights: Floats) -> Floats:
        return reweighted(answer + 1e-9, class_weights) if self.classes else answer


def features(problem: Problem, rows: Ints, columns: Ints, order: Literal["C", "F"] = "C") -> np.ndarray:
    """These cells as float32 without gaps, which is what scikit-learn's trees take."""
    table = problem.cells(rows, columns, np.float32)
    if np.isnan(table).any():
        table = fill_missing(problem.cells(problem.train[:: 1 + len(problem.train) // 5000], columns), table)[1]
    return np.asarray(table, np.float32, order)
