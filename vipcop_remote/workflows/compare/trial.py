"""One trial of a comparison: a model, a strategy and a seed, with its own part of the journal."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import BackendError, Stopped, StopReason, VipcopError
from vipcop_remote.scoring.budget import Budget, Ledger
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.session import LimitsLearned, Session
from vipcop_remote.scoring.tracker import Spend
from vipcop_remote.search.driver import SearchOutcome, run_strategy
from vipcop_remote.search.judge import Judge
from vipcop_remote.search.plan import Cost, Plan
from vipcop_remote.search.start import SearchSize, start_search
from vipcop_remote.search.state import Search
from vipcop_remote.search.strategy import Strategy
from vipcop_remote.search.trials import try_out
from vipcop_remote.workflows.compare.noise import Noisy


@dataclass(frozen=True, eq=False)
class Split:
    """What all the trials of one seed share."""

    seed: int
    data: Noisy
    max_rows: int
    max_columns: int
    queries: int
    judge: Judge

    @property
    def problem(self) -> Problem:
        return self.data.problem

    @property
    def holdout(self) -> Ints:
        return self.judge.holdout


@dataclass(eq=False)
class Trial:
    """`run` fills in the fields from `reason` on."""

    model: int
    """A position in the comparison's models."""
    label: str
    strategy: Strategy
    split: Split
    draw: int = 0
    """A baseline is drawn several times, and each draw is a trial."""
    source: "Trial | None" = None
    """For a transfer, the trial whose plan this one tries on its own model."""
    cost: Cost = field(default=Cost(None))
    price: int = 0
    """The tokens of its dearest call."""
    calls_in_round: int = 1
    """The calls that one context takes in a round of its search."""
    calls_in_check: int = 1
    """The same on the holdout."""
    may_start_over: bool = False
    """Whether to raise `LimitsLearned` if a refusal shows a limit that its plan did not allow for."""
    reason: StopReason = "finished"
    plan: Plan | None = None
    raw_value: float = np.nan
    values: Floats | None = None
    """The metric on the holdout, and on each bootstrap sample of it."""
    spend: Spend | None = None
    failure: Stopped | BackendError | None = None
    at_chance: str | None = None
    """What is wrong with the model's answers, if they are no better than chance."""

    @property
    def latency(self) -> float | None:
        """The seconds that it waited for each answer, if it has had any."""
        spend = self.spend
        answered = spend.calls - spend.failed_calls - spend.lost_calls if spend else 0
        return spend.model_seconds / answered if spend and answered else None

    @property
    def is_open_ended(self) -> bool:
        """Whether it is a search that takes as many calls as it is given."""
        return self.cost.calls is None and self.source is None

    @property
    def part(self) -> str:
        """The name of its part of the journal."""
        source = f" from {self.source.model}" if self.source else ""
        return f"{self.model}/{self.label} {self.split.seed} {self.draw}{source}"

    async def start(self, session: Session) -> Search:
        """Its search, on the holdout that all the trials of its split share."""
        split = self.split
        search = await start_search(
            split.problem,
            session,
            split.max_rows,
            split.max_columns,
            seed=split.seed,
            check_calls=1,
            queries=split.queries,
        )
        rng = np.random.default_rng([split.seed, 2, self.draw]) if self.draw else search.rng
        return replace(search, holdout=split.holdout, rng=rng)

    async def run(
        self,
        model: Session,
        journal: Journal,
        share: Budget,
        total: Ledger,
        on_answer: Callable[[], None],
    ) -> None:
        """A failure is recorded and not raised, so that the other trials go on."""
        async with model.open_child(journal.part(self.part), share, within=total) as session:
            session.add_listener(on_answer)
            session.may_start_over = self.may_start_over
            try:
                await self._measure(await self.start(session))
            except (Stopped, BackendError) as failure:
                self.failure = failure
            except LimitsLearned:
                session.journal.save(SearchSize())
                raise
            self.spend = session.tracker.spend()

    async def _measure(self, search: Search) -> None:
        plan = self.source.plan if self.source else None
        if plan is None:
            outcome = SearchOutcome.before(search)
            if outcome.reason != "fits":
                await run_strategy(self.strategy, search, outcome)
            plan = outcome.plan
            self.reason = outcome.reason
        (answers,) = await try_out(search, [plan])
        if isinstance(answers, VipcopError):
            raise answers
        self.plan = await off_loop(plan.with_values)
        self.at_chance = search.chance.finding
        problem = search.problem
        self.raw_value = await off_loop(problem.metric, problem.y[search.holdout], answers.raw)
        self.values = await off_loop(self.split.judge.score, answers.delivered)
