"""`Search`: what a strategy is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints, digest
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import Stopped, VipcopError
from vipcop_remote.scoring.scorer import Score, Scorer
from vipcop_remote.scoring.session import Outcome, Session
from vipcop_remote.search.booster import Booster
from vipcop_remote.search.chance import ChanceWatch
from vipcop_remote.search.plan import Step
from vipcop_remote.search.sampling import top
from vipcop_remote.search.spread import MODEL_LEVELS, means_of
from vipcop_remote.search.verdicts import ContextSize

# Failures and repeats cost nothing, so the budget would never end a search that gets only those.
IDLE_ROUNDS = 3
ABOVE_ALL = 1e300  # a sort key above any real one, and still finite


@dataclass(frozen=True, eq=False)
class WarmStart:
    """An earlier run, as the start of this search and as the context to beat."""

    rows: Ints
    """Its rows that are candidates in this table."""
    columns: Ints
    """Its columns, as positions in this table."""
    calls: int
    """What one `answer` costs."""
    answer: Callable[[Session, Ints], Awaitable[Floats]] | None
    """Predicts rows of this table from its own saved contexts. None if it is only a start."""
    is_whole: bool
    """Whether it has one context, and `rows` and `columns` are all of it."""


@dataclass(eq=False)
class Search:
    """One search: the sizes to fill, and the methods that ask the model. See `Strategy`."""

    problem: Problem
    scorer: Scorer
    """The way to the model. The methods below add the trace and the checks for a useless search."""
    rows: int
    """The number of rows to choose."""
    columns: int
    """The number of columns to choose."""
    calls: int
    """The calls to plan for. It stays the same when a budget is raised, so that a replay works."""
    queries: int
    """The most rows to ask about in one call."""
    validation: Ints
    """At most `queries` validation rows."""
    holdout: Ints
    """Rows for the final check alone."""
    rng: np.random.Generator
    chance: ChanceWatch
    check_calls: int
    """The calls that are held back for the final check of one context."""
    chooses_size: bool = False
    """Whether `rows` is only the largest size to try."""
    largest: ContextSize | None = None
    """The largest context at the same price, if the final check is to try it."""
    earlier: WarmStart | None = None
    history: list[Score] = field(default_factory=list)
    """What another version of the search was told in this run, in order, without holdout rows."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the report."""
    trace: list[Step] = field(default_factory=list)
    failures: int = 0
    """The number of contexts that the model gave no answer for."""
    columns_seen: set[int] = field(default_factory=set)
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
        has_a_choice = self.chooses_size or self.problem.has_learned_columns
        return self.all_rows_fit and self.all_columns_fit and not has_a_choice

    @cached_property
    def booster(self) -> Booster:
        """Boosting on all the training rows: a guide to the search, and a rival in the check. It blocks."""
        return Booster(self.problem, self.problem.original_train, seed=0)

    @property
    def check_queries(self) -> Ints:
        """The rows that the final check asks about."""
        return np.concatenate([self.validation, self.holdout])

    @property
    def check_levels(self) -> tuple[float, ...]:
        """The quantiles that the final check asks for too, so that intervals cost no further call."""
        is_regression = self.problem.classes is None
        return MODEL_LEVELS if is_regression and self.scorer.session.backend.has_quantiles else ()

    @property
    def calls_asked(self) -> int:
        """The distinct requests so far. Unlike the calls paid for, this is the same in a replay."""
        return len(self._asked)

    @property
    def on_proxy(self) -> bool:
        """Whether a cheaper model (`search_backend`) is still answering in place of the main one.

        Read after a round, it tells which model answered. Their losses cannot be compared.
        """
        return self.scorer.rounds.on_proxy

    def leave_proxy(self) -> None:
        """Send all further rounds to the main model."""
        self.scorer.rounds.leave_proxy()

    def kept_first(self, keys: Floats) -> Floats:
        """These sort keys for the usable columns, with the columns that must be kept on top."""
        return np.where(np.isin(self.problem.usable, self.problem.kept), ABOVE_ALL, keys)

    def top_columns(self, keys: Floats, count: int | None = None) -> Ints:
        """The columns that must be kept, and then those with the largest keys.

        They are positions in `usable`. By default, there are as many as a context holds.
        """
        return top(self.kept_first(keys), count or self.columns)

    def record(self, value: float) -> None:
        """Add a round's best metric to the trace."""
        self.trace.append(Step(self.calls_asked, value))

    async def ask(self, contexts: list[Context], queries: Ints, calls: int = 1) -> list[Floats | None]:
        """One round: ask the model about the same rows with each context.

        Args:
            contexts: They are asked concurrently.
            queries: Positions in the problem.
            calls: How many calls to spread each context's queries over.

        Returns:
            Each context's answer, or None where the model failed.

        Raises:
            Stopped: The round cannot be paid for, which is how most searches end.
        """
        parts = np.array_split(queries, calls)
        in_order = iter(await self.ask_each([(context, part) for context in contexts for part in parts]))
        answers: list[Floats | None] = []
        for _ in contexts:
            answered = [answer for answer in islice(in_order, calls) if answer is not None]
            answers.append(np.concatenate(answered) if len(answered) == calls else None)
        await self._measure(answers, queries)
        return answers

    async def score(self, contexts: list[Context]) -> Floats:
        """Like `ask`, on the validation rows.

        Returns:
            Each context's metric, signed so that more is better, or NaN where the model failed.
        """
        answers = await self.ask_each([(context, self.validation) for context in contexts])
        values = await self._measure(answers, self.validation)
        return self.problem.metric.sign * np.array(values, float)

    async def ask_each(self, pairs: list[tuple[Context, Ints]]) -> list[Floats | None]:
        """Like `ask`, where each context has its own queries. It adds nothing to the trace."""
        outcomes = await self.outcomes(pairs)
        if self.chance.finding:
            raise Stopped(self.chance.finding, "at_chance")
        failures = [outcome for outcome in outcomes if isinstance(outcome, VipcopError)]
        self.failures += len(failures)
        self._stop_if_idle(pairs, failures)
        for context, _ in pairs:
            self.columns_seen.update(context.columns.tolist())
        return [None if isinstance(outcome, VipcopError) else outcome for outcome in outcomes]

    async def fits(self, context: Context) -> bool:
        """Whether the model takes a context this large.

        It makes the call that the final check would make, so a yes costs nothing extra.
        """
        return await self.scorer.fits(context, self.check_queries, self.check_levels)

    async def outcomes(self, pairs: list[tuple[Context, Ints]], levels: tuple[float, ...] = ()) -> list[Outcome]:
        """The scorer's answer or failure for each context and its queries, shown to `chance`."""
        contexts = [context for context, _ in pairs]
        queries = [rows for _, rows in pairs]
        outcomes = await self.scorer.answer(contexts, queries, levels)
        answered = [
            (context, rows, means_of(outcome) if levels else outcome)
            for context, rows, outcome in zip(contexts, queries, outcomes, strict=True)
            if not isinstance(outcome, VipcopError)
        ]
        await off_loop(self.chance.look, answered)
        return outcomes

    def _stop_if_idle(self, pairs: list[tuple[Context, Ints]], failures: list[VipcopError]) -> None:
        asked = {(hash(context), digest(queries)) for context, queries in pairs}
        is_idle = len(failures) == len(pairs) or asked <= self._asked
        self._asked |= asked
        self._idle_rounds = self._idle_rounds + 1 if is_idle else 0
        if self._idle_rounds < IDLE_ROUNDS:
            return
        if failures:
            raise Stopped(str(failures[0]))
        raise Stopped("Nothing new is left to try.", "finished")

    async def _measure(self, answers: list[Floats | None], queries: Ints) -> list[float | None]:
        """Each answer's metric on the validation rows among `queries`. It traces the best."""

        is_validation = np.isin(queries, self.validation)

        def measure(answer: Floats | None) -> float | None:
            if answer is None:
                return None
            return self.problem.measure(queries[is_validation], answer[is_validation])

        values = await off_loop(lambda: [measure(answer) for answer in answers])
        known = [value for value in values if value is not None]
        if known:
            self.record(max(known, key=lambda value: self.problem.metric.sign * value))
        return values
