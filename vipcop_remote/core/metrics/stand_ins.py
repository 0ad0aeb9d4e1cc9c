"""Estimators that only hand a scorer the answer that the model has already given."""

from typing import NoReturn

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from vipcop_remote.core.context import Floats
from vipcop_remote.core.metrics.metric import Labels

NO_COLUMNS = "A scorer here can pass X to predict or predict_proba, but cannot read it."


class Rows:
    """Stands in for X. Reading it fails, since the table's cells are not at hand."""

    def __getitem__(self, key: object) -> NoReturn:
        raise TypeError(NO_COLUMNS)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(NO_COLUMNS)


class Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    def __init__(self, answer: Floats, asked: set[str]) -> None:
        self.answer = answer
        self.asked = asked

    def predict(self, X: Rows) -> Floats:
        self.asked.add("predict")
        return self.answer


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    def __init__(self, answer: Floats, classes: Labels, asked: set[str]) -> None:
        self.answer = answer
        self.classes = classes
        self.asked = asked

    @property
    def classes_(self) -> Labels:
        return self.classes

    def predict(self, X: Rows) -> Labels:
        self.asked.add("predict")
        return self.classes[self.answer.argmax(1)]

    def predict_proba(self, X: Rows) -> Floats:
        self.asked.add("predict_proba")
        return self.answer
