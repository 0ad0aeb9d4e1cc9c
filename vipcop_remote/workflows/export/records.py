"""What an export's predictor.json and model.json hold. The export has a copy of these classes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.core.metrics import Labels
from vipcop_remote.core.schema.offsets import offset_for
from vipcop_remote.core.standalone import StandaloneModel
from vipcop_remote.runs.summary import Predictor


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
    """The model of one context, which is None if all its rows have one label."""

    model: StandaloneModel | None
    batch_rows: int

    def fit(
        self,
        x: Floats,
        y: Labels,
        categorical: tuple[int, ...],
        classes: int,
    ) -> Callable[[Floats], Floats]:
        """A function that answers queries, with a column for each of the run's `classes`, if any."""
        labels, offset = as_the_model_takes(y, is_classification=bool(classes))
        predict = self.model.fit(x, labels, categorical) if self.model else None

        def answer(queries: Floats) -> Floats:
            if predict is None:
                return np.repeat(np.eye(classes)[y[:1]] if classes else y[:1], len(queries), axis=0)
            size = math.ceil(len(queries) / math.ceil(len(queries) / self.batch_rows))
            reply = np.concatenate([predict(queries[at : at + size]) for at in range(0, len(queries), size)])
            if not np.isfinite(reply).all():
                raise ValueError("The model's answer holds NaN or infinite values.")
            if not classes:
                return reply + offset
            probabilities = np.zeros((len(queries), classes))
            probabilities[:, np.unique(y)] = np.maximum(reply / reply.sum(1, keepdims=True), 0)
            return probabilities

        return answer


def as_the_model_takes(y: Labels, is_classification: bool) -> tuple[Labels, float]:
    """A context's classes numbered from zero, or its numbers less an offset; and that offset."""
    if is_classification:
        return np.unique(y, return_inverse=True)[1], 0.0
    offset = offset_for(y)
    return y - offset, offset
