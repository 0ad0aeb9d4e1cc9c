"""What a `Result` keeps between predictions, so that it pays for nothing twice."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vipcop_remote.core.context import Floats, digest
from vipcop_remote.core.schema.columns import FLOAT32_MAX, Column
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.frames import as_labels
from vipcop_remote.data.target import parse_numeric_labels
from vipcop_remote.errors import InputError, VipcopWarning
from vipcop_remote.report.cost_estimate import CostEstimate
from vipcop_remote.runs.summary import Summary
from vipcop_remote.scoring.budget import Budget
from vipcop_remote.search.spread import MODEL_LEVELS, Spread, fit_spread, has_quantiles
from vipcop_remote.workflows.intervals import HeldOut, require_regression, warn_of_far_levels
from vipcop_remote.workflows.predict import Prediction
from vipcop_remote.workflows.saved_model import open_model

NO_QUANTILES = "This model gives no quantiles of its own, so leave out calibrated=False."


class _Answered(NamedTuple):
    key: str
    levels: tuple[float, ...]
    answer: Floats


class Answerer:
    """Makes a result's predictions, and keeps the last table's answer.

    Attributes:
        calls: What the predictions have cost so far.
        spread: The run's, or the one that was paid for when quantiles were first asked.
    """

    def __init__(self, summary: Summary) -> None:
        self.calls = 0
        self.spread = summary.predictor.spread
        self._summary = summary
        self._last: _Answered | None = None

    def count(self, calls: int) -> None:
        self.calls += calls

    async def ask(self, prediction: Prediction, budget: Budget) -> Floats:
        """The model's own answer. It may hold quantiles that only an earlier caller asked for."""
        key = await off_loop(digest, prediction.queries.T, prediction.connection.backend.identity)
        last = self._last
        if last and last.key == key and prediction.levels in ((), last.levels):
            return last.answer
        answer, calls = await prediction.answers(budget)
        self._last = _Answered(key, prediction.levels, answer)
        self.count(calls)
        return answer

    async def ask_with_spread(
        self,
        prediction: Prediction,
        levels: Sequence[float],
        budget: Budget,
    ) -> tuple[Spread, Floats]:
        """The spread, and an answer that it can turn into these levels."""
        require_regression(self._summary)
        if self.spread is None:
            self.spread, calls, budget = await HeldOut.of(prediction).fit_before(prediction, budget)
            self.count(calls)
        warn_of_far_levels(self.spread, levels)
        asking = replace(prediction, levels=tuple(self.spread.model_levels))
        return self.spread, await self.ask(asking, budget)

    async def estimate_with_spread(
        self,
        prediction: Prediction,
        earlier: CostEstimate | None,
        earlier_rows: int,
    ) -> CostEstimate:
        """What `ask_with_spread` would cost. A file's first batch counts any calibrating call."""
        require_regression(self._summary)
        if self.spread is None and earlier is None:
            earlier = await HeldOut.of(prediction).estimate_cost()
        levels = tuple(self.spread.model_levels) if self.spread else MODEL_LEVELS
        return await replace(prediction, levels=levels).estimate_cost(earlier, earlier_rows)

    async def own_quantiles(
        self,
        prediction: Prediction,
        levels: Sequence[float],
        budget: Budget,
    ) -> Floats:
        """The model's own quantiles. A model that is known to have none is not paid."""
        require_regression(self._summary)
        saved = prediction.saved
        opening = open_model(saved, prediction.connection, prediction.any_model, budget.seconds)
        async with opening as backend:
            if not backend.has_quantiles:
                raise InputError(NO_QUANTILES)
        if not len(prediction.queries):
            return np.zeros((0, len(levels)))
        ascending = tuple(sorted(set(levels)))
        answer = await self.ask(replace(prediction, levels=ascending), budget)
        if not has_quantiles(answer):
            raise InputError(NO_QUANTILES)
        return answer[:, 1 + np.searchsorted(ascending, levels)]

    async def new_spread(self, prediction: Prediction, y: Floats, budget: Budget) -> Spread | None:
        """A spread from the answers for these rows. Those whose label is NaN are not sent."""
        is_labelled = np.abs(y) <= FLOAT32_MAX
        asking = replace(prediction, queries=prediction.queries[is_labelled], levels=MODEL_LEVELS)
        return await off_loop(fit_spread, y[is_labelled], await self.ask(asking, budget))


def numeric_labels(summary: Summary, table: Any, labels: Any) -> Floats:
    """The labels of a table's rows, read as those of the training rows were."""
    require_regression(summary)
    column = summary.target_column or Column(summary.target, "number")
    numbers, messages = parse_numeric_labels(column, as_labels(labels, table))
    for message in messages:
        warnings.warn(message, VipcopWarning, stacklevel=1)
    return numbers
