"""What an export's predictor.json and model.json hold. The export has a copy of these classes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.metrics import Labels
from vipcop_remote.core.schema.offsets import offset_for
from vipcop_remote.core.standalone import Fitted, StandaloneModel
from vipcop_remote.runs.summary import Predictor
from vipcop_remote.scoring.output_codes import class_probabilities


@dataclass(frozen=True)
class ExportedRun:
    """The few fields of a `Summary` that predicting needs."""

    predictor: Predictor
    table_columns: list[str]
    column_names: list[str]
    classes: list[Any] | None
    id_column: str | None


@dataclass(frozen=True)
class ExportedModel:
    """The model of one context.

    Attributes:
        models: One for each of its `label_sets`. There is none if all its rows have one label.
        codes: If it has more classes than the model takes, each class's group in each call.
        batch_rows: The most rows to ask about at once.
    """

    models: list[StandaloneModel]
    codes: Ints | None
    batch_rows: int

    def fit(
        self,
        x: Floats,
        y: Labels,
        categorical: tuple[int, ...],
        classes: int,
    ) -> Callable[[Floats], Floats]:
        """A function that answers queries, with a column for each of the run's `classes`, if any."""
        if not self.models:
            constant = np.eye(classes)[y[:1]] if classes else y[:1]
            return lambda queries: np.repeat(constant, len(queries), axis=0)
        labels = label_sets(y, bool(classes), self.codes)
        fitted = [model.fit(x, each, categorical) for model, each in zip(self.models, labels, strict=True)]

        def answer(queries: Floats) -> Floats:
            replies = [self._ask(each, queries) for each in fitted]
            if not classes:
                return replies[0] + offset_for(y)
            replies = [np.maximum(reply / reply.sum(1, keepdims=True), 0) for reply in replies]
            found = replies[0] if self.codes is None else class_probabilities(self.codes, replies)
            probabilities = np.zeros((len(queries), classes))
            probabilities[:, np.unique(y)] = found
            return probabilities

        return answer

    def _ask(self, fitted: Fitted, queries: Floats) -> Floats:
        size = math.ceil(len(queries) / math.ceil(len(queries) / self.batch_rows))
        reply = np.concatenate([fitted(queries[at : at + size]) for at in range(0, len(queries), size)])
        if not np.isfinite(reply).all():
            raise ValueError("The model's answer holds NaN or infinite values.")
        return reply


def label_sets(y: Labels, is_classification: bool, codes: Ints | None) -> list[Labels]:
    """A context's labels as each call gets them: classes or groups from zero, or shifted numbers."""
    if not is_classification:
        return [y - offset_for(y)]
    _, labels = np.unique(y, return_inverse=True)
    return [labels] if codes is None else [groups[labels] for groups in codes]
