"""What a strategy is, and the search that it is given."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints, digest
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import CAUSE, BackendError, Stopped, TooLarge, VipcopError
from vipcop_remote.scoring.questions import answers
from vipcop_remote.scoring.session import Outcome, Session
from vipcop_remote.search.chance import ChanceWatch
from vipcop_remote.search.plan import Cost, Plan, Step
from vipcop_remote.search.sampling import top

IDLE_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class WarmStart:
    """An earlier run's rows and columns in this table, and a way to ask its contexts about rows, for `calls` calls."""

    rows: Ints
    columns: Ints
    calls: int
    answer: Callable[[Session, Ints], Awaitable[Floats]]
    is_whole: bool
    """Whether `rows` and `columns` are all of its one context."""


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
    holdout: Ints
    """For the final check alone."""
    rng: np.random.Generator
    chance: ChanceWatch
    check_calls: int
    """What the final check of one context is sure to have of the budget."""
    scout: Session | None = None
    """A cheaper model that answers the first rounds, until its own budget is spent or it fails."""
    chooses_size: bool = False
    """Whether `rows` is only the largest size to try."""
    earlier: WarmStart | None = None
    notes: list[str] = field(default_factory=list)
    trace: list[Step] = field(default_factory=list)
    failures: int = 0
    columns_seen: set[int] = field(default_factory=set)
    _rounds: int = 0
    _idle_rounds: int = 0
    _asked: set[tuple[int, str]] = field(default_factory=set)

    @property
    def all_rows_fit(self) -> bool:
        return self.rows == len(self.problem.train)

    @property
    def all_columns_fit(self) -> bool:
        return self.columns == len(self.problem.usable)

    @property
    def everything_fits(self) -> bool:
        return self.all_rows_fit and self.all_columns_fit and not self.chooses_size

    @property
    def check_queries(self) -> Ints:
        return np.concatenate([self.validation, self.holdout])

    @property
    def calls_asked(self) -> int:
        """The distinct questions so far. Unlike the calls paid for, this is the same in a replay."""
        return len(self._asked)

    def kept_first(self, keys: Floats) -> Floats:
        """Keys for the usable columns, with those that must stay raised above all others."""
        return np.where(np.isin(self.problem.usable, self.problem.kept), 1e300, keys)

    def top_columns(self, keys: Floats, count: int | None = None) -> Ints:
        """Positions in `usable`, by default a context's worth: those that must stay, then by the largest keys."""
        return top(self.kept_first(keys), count or self.columns)

    def record(self, value: float) -> None:
        self.trace.append(Step(self.calls_asked, value))

    async def ask(self, contexts: list[Context], queries: Ints) -> list[Floats | None]:
        """One round: each context's answers about these rows, or None where the model failed.

        Raises `Stopped` when the round cannot be paid for, which is how most searches end.
        """
        return [answer for answer, _ in await self._round(contexts, queries)]

    async def score(self, contexts: list[Context]) -> Floats:
        """One round on the validation rows: the metric, signed so that more is better, or NaN for a failure."""
        values = [value for _, value in await self._round(contexts, self.validation)]
        return self.problem.metric.sign * np.array(values, float)

    async def fits(self, context: Context) -> bool:
        """Whether the model takes a context this large. It asks the final check's question, so a yes costs nothing."""
        account = self.session.account
        keep, account.keep = account.keep, (0, 0)
        try:
            outcomes = await answers(self.session, self.problem, [(context, self.check_queries)], self._next_round())
        finally:
            account.keep = keep
        return not isinstance(outcomes[0], TooLarge)

    def _next_round(self) -> int:
        self._rounds += 1
        return self._rounds

    async def _outcomes(self, asks: list[tuple[Context, Ints]], round_: int) -> list[Outcome]:
        if self.scout and self.session.journal.fact("first_round") != round_:
            try:
                return await answers(self.scout, self.problem, asks, round_)
            except (Stopped, BackendError) as error:
                if error.reason not in ("budget", "deadline"):
                    if not self.scout.journal.has_answers():
                        raise
                    self.session.journal.set_fact("scout_failure", str(error))
                self.session.journal.set_fact("first_round", round_)
        if self.scout and (failure := self.session.journal.fact("scout_failure")):
            self.notes.append(f"The search backend stopped early, and the main one took over.{CAUSE}{failure}")
        self.scout = None
        return await answers(self.session, self.problem, asks, round_)

    async def ask_each(self, asks: list[tuple[Context, Ints]]) -> list[Floats | None]:
        """Like `ask`, where each context has its own queries. It leaves the trace to the caller."""
        outcomes = await self._outcomes(asks, self._next_round())
        await self.watch(asks, outcomes)
        if self.chance.finding:
            raise Stopped(self.chance.finding, "at_chance")
        failures = [outcome for outcome in outcomes if isinstance(outcome, VipcopError)]
        self.failures += len(failures)
        # Refusals and repeats cost nothing, so the budget alone would never end a search that gets only those.
        questions = {(hash(context), digest(queries)) for context, queries in asks}
        self._idle_rounds = self._idle_rounds + 1 if len(failures) == len(asks) or questions <= self._asked else 0
        self._asked |= questions
        if self._idle_rounds >= IDLE_ROUNDS:
            raise Stopped(str(failures[0])) if failures else Stopped("Nothing new is left to try.", "finished")
        self.columns_seen.update(*(context.columns.tolist() for context, _ in asks))
        return [None if isinstance(each, VipcopError) else each for each in outcomes]

    async def watch(self, asks: list[tuple[Context, Ints]], outcomes: list[Outcome]) -> None:
        """Look for answers that are at or below chance."""
        pairs = zip(asks, outcomes, strict=True)
        answered = [(*ask, outcome) for ask, outcome in pairs if not isinstance(outcome, VipcopError)]
        await off_loop(self.chance.look, answered)

    async def _round(self, contexts: list[Context], queries: Ints) -> list[tuple[Floats | None, float | None]]:
        said = await self.ask_each([(context, queries) for context in contexts])

        def judge() -> list[float | None]:
            judged = np.isin(queries, self.validation)
            return [None if each is None else self.problem.measure(queries[judged], each[judged]) for each in said]

        values = await off_loop(judge)
        if known := [value for value in values if value is not None]:
            self.record(max(known, key=lambda value: self.problem.metric.sign * value))
        return list(zip(said, values, strict=True))


@runtime_checkable
class Strategy(Protocol):
    """A way to choose a context. As a dataclass, its fields are recorded in the run folder.

    One with a true `is_baseline` attribute is delivered as it is, even if the final check prefers another context.
    """

    @property
    def name(self) -> str: ...

    def cost(self, search: Search) -> Cost: ...

    def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        """Yield ever better plans. All randomness must come from `search.rng`, and nothing from timing."""
