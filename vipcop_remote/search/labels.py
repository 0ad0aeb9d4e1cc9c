"""Classification and regression in one form, for the local models and for judging answers."""

from typing import Literal

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.routing import reweighted
from vipcop_remote.core.schema.columns import fill_missing
from vipcop_remote.data.problem import Problem

MOST_LABEL_CELLS = 10_000_000  # rows times classes; keeps a matrix of labels or answers to 80 MB
MOST_ANSWER_CELLS = MOST_LABEL_CELLS // 2  # for answers that are held beside the labels
MOST_FILLING_ROWS = 5000  # enough to tell what a column's missing values should be filled with


class Labelling:
    """Labels and answers as matrices: a column for each class, or one standardised column."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.classes = None if problem.classes is None else len(problem.classes)
        self._centre = 0.0
        self.scale = 1.0
        if not self.classes:
            y = problem.y[problem.train]
            self._centre = float(y.mean())
            self.scale = float(y.std()) or 1.0

    def of(self, rows: Ints) -> Floats:
        """The labels of these rows: one-hot, or standardised."""
        y = self._problem.y[rows]
        if self.classes:
            return (y[:, None] == np.arange(self.classes)).astype(float)
        return self.matrix(y)

    def matrix(self, answer: Floats) -> Floats:
        """A model's answer in the form of labels."""
        return answer if self.classes else (answer[:, None] - self._centre) / self.scale

    def plain(self, matrix: Floats) -> Floats:
        """The reverse of `matrix`."""
        return matrix if self.classes else matrix[:, 0] * self.scale + self._centre

    def class_weights(self, sample: Ints) -> Floats:
        """How much a row of each class matters to the metric, in this sample of training rows."""
        problem = self._problem
        if not self.classes:
            return np.ones(1)
        shares = problem.class_shares(problem.train)
        wanted_shares = shares * problem.metric.class_weights(shares)
        return wanted_shares / problem.class_shares(sample)

    def weights(self, rows: Ints, class_weights: Floats) -> Floats:
        """Each row's sample weight."""
        return class_weights[self._problem.y[rows]] if self.classes else np.ones(len(rows))

    def reweighed(self, answer: Floats, class_weights: Floats) -> Floats:
        """The answer that a model would give if its rows had these class weights."""
        if not self.classes:
            return answer
        return reweighted(answer + 1e-9, class_weights)  # a row of zeros could not be normalised


def features(
    problem: Problem,
    rows: Ints,
    columns: Ints,
    order: Literal["C", "F"] = "C",
) -> np.ndarray:
    """These cells as float32 with no missing values, which is what `GrownTree` takes."""
    table = problem.cells(rows, columns, np.float32)
    if np.isnan(table).any():
        sample = problem.train[:: 1 + len(problem.train) // MOST_FILLING_ROWS]
        _, table = fill_missing(problem.cells(sample, columns), table)
    return np.asarray(table, np.float32, order)
