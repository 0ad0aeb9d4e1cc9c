"""What a strategy is given, and what it gives back."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np

from vipcop_remote.context import Context, Floats, Ints, digest
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import Stopped, VipcopError
from vipcop_remote.runtime.scorer import answers, measure
from vipcop_remote.runtime.session import Session

IDLE_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Plan:
    """A strategy's best context so far, and what it has learned of each row and column of the problem."""

    context: Context
    row_values: Floats | None = None
    column_values: Floats | None = None
    candidates: Ints | None = None
    """The rows that could have been chosen, if not all the training rows."""
    evidence: tuple[Ints, Floats] | None = None
    """Validation rows and this context's answers for them, to calibrate on if the final check is never made."""


@dataclass(eq=False)
class Search:
    """One search: the sizes to fill, and the only way to call the model."""

    problem: Problem
    session: Session
    rows: int
    columns: int
    calls: int
    """The calls to plan for. This stays the same when a budget is raised, so that the search replays."""
    queries: int
    """The most rows to ask about in one call."""
    validation: Ints
    """At most `queries` validation rows."""
    rng: np.random.Generator
    rounds: int = 0
    failures: int = 0
    _asked: set[tuple[int, str]] = field(default_factory=set)
    _idle_rounds: int = 0

    @property
    def all_rows_fit(self) -> bool:
        return self.rows == len(self.problem.train)

    @property
    def all_columns_fit(self) -> bool:
        return self.columns == len(self.problem.usable)

    async def ask(self, contexts: list[Context], queries: Ints) -> list[Floats | None]:
        """One round: each context's answers about these rows, or None where the model failed.

        Raises `Stopped` when the round cannot be paid for, which is how most searches end.
        """
        outcomes = await answers(self.session, self.problem, contexts, queries, self.rounds)
        self.rounds += 1
        failures = [outcome for outcome in outcomes if isinstance(outcome, VipcopError)]
        self.failures += len(failures)
        # Refusals and repeats cost nothing, so the budget alone would never end a search that gets only those.
        questions = {(hash(context), digest(queries)) for context in contexts}
        idle = len(failures) == len(contexts) or questions <= self._asked
        self._asked |= questions
        self._idle_rounds = self._idle_rounds + 1 if idle else 0
        if self._idle_rounds >= IDLE_ROUNDS:
            raise Stopped(str(failures[0])) if failures else Stopped("Nothing new is left to try.", "finished")
        return [None if isinstance(outcome, VipcopError) else outcome for outcome in outcomes]

    async def score(self, contexts: list[Context]) -> Floats:
        """One round on the validation rows: the metric, signed so that more is better, or NaN for a failure."""
        values = [
            None if answer is None else measure(self.problem, context, answer, self.validation).value
            for context, answer in zip(contexts, await self.ask(contexts, self.validation), strict=True)
        ]
        return self.problem.metric.sign * np.array(values, float)


@runtime_checkable
class Strategy(Protocol):
    """A way to choose a context. As a dataclass, its fields are recorded in the run folder."""

    @property
    def name(self) -> str: ...

    def most_calls(self, search: Search) -> int:
        """The most calls that it would make within `search.calls`, for a dry run."""

    def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        """Yield ever better plans. All randomness must come from `search.rng`, and nothing from timing."""
