"""The options of a comparison, and the cells that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np

from vipcop_remote.backend import Shape
from vipcop_remote.data.augment import augmented, choose_augment
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.roles import roles_in
from vipcop_remote.data.splitting import split
from vipcop_remote.errors import InputError, whole_number
from vipcop_remote.runs.findings import LARGEST
from vipcop_remote.runs.options import RunOptions
from vipcop_remote.runs.records import to_json
from vipcop_remote.scoring.pricing import same_price_rows
from vipcop_remote.scoring.session import Session
from vipcop_remote.search.check import BASELINES
from vipcop_remote.search.judge import Judge
from vipcop_remote.search.sampling import stratified
from vipcop_remote.search.start import context_size, query_count
from vipcop_remote.search.strategy import Strategy
from vipcop_remote.strategies.baselines.full import Full
from vipcop_remote.strategies.registry import choose_strategy, options_of
from vipcop_remote.workflows.compare.money import Price
from vipcop_remote.workflows.compare.noise import Noisy, add_noise
from vipcop_remote.workflows.compare.trial import Split, Trial

BALANCED_DRAWS = 3  # the fewest that show how much such contexts differ by luck
LARGEST_WITHOUT_A_TARIFF = 10  # times max_rows, so that a local model is not handed more than it can run


def _are_alike(first: Strategy, second: Strategy) -> bool:
    """Options are compared as JSON, since `==` on arrays has no single answer."""
    if type(first) is not type(second) or not is_dataclass(first):
        return first is second
    return to_json(options_of(first)) == to_json(options_of(second))


@dataclass(frozen=True, kw_only=True)
class CompareOptions(RunOptions):
    """The options of `compare`. Those not listed here mean what they do for `optimize`.

    Args:
        backends: The models. Each is anything that `connect` takes, or its result.
        strategies: Names or objects. `random` and `balanced` are added, as the baselines.
        seeds: Each gives a new split, which every model and strategy shares.
        budget: One cap on everything, local calls included. By default, each search gets 32 calls.
        test: `(X_test, y_test)` to judge on, in place of half the validation rows.
        draws: How many random contexts to average, with up to three balanced ones. A tight budget lowers it.
        noise: One of the paper's protocols, "S1", "S2", "F1", "F2" or "F", to spoil the training data with.
        largest: Also try the largest context that each model takes for the same price.
        boosting: Also fit gradient boosting on the whole table, as a reference.
        prices: One `Price` for every remote model, or a `Price` or None for each backend.
        monthly_rows: Rows to predict each month. With `prices`, it gives the monthly cost and the payback.
        batch_rows: How many of them arrive at a time. By default, all.
    """

    backends: Sequence[Any] = ("builtin",)
    strategies: Sequence[str | Strategy] = ("guided",)
    seeds: Sequence[int] = (0,)
    max_rows: int = 1000
    test: tuple[Any, Any] | None = None
    noise: str | None = None
    draws: int = 15
    largest: bool = True
    boosting: bool = True
    prices: Price | Sequence[Price | None] | None = None
    monthly_rows: int | None = None
    batch_rows: int | None = None

    def __post_init__(self) -> None:
        for name in ("backends", "strategies", "seeds"):
            value = getattr(self, name)
            if not isinstance(value, list | tuple | range) or not (value or name == "strategies"):
                raise InputError(f"{name} must be a list with at least one entry.")
        for name, least in (("max_rows", 2), ("max_columns", 1), ("draws", 1), ("monthly_rows", 1), ("batch_rows", 1)):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), least)
        for seed in self.seeds:
            whole_number("Each seed", seed, 0)
        if (self.prices is None) != (self.monthly_rows is None):
            raise InputError("A monthly cost needs both prices and monthly_rows.")
        if isinstance(self.prices, Sequence) and len(self.prices) != len(self.backends):
            raise InputError("prices must be one Price, or hold a Price or None for each backend.")

    def labelled_strategies(self) -> dict[str, Strategy]:
        """Two of one kind, with different options, are told apart by a number."""
        labelled: dict[str, Strategy] = {}
        for strategy in map(choose_strategy, (*self.strategies, *BASELINES)):
            if not any(_are_alike(strategy, each) for each in labelled.values()):
                twins = sum(each.name == strategy.name for each in labelled.values())
                labelled[f"{strategy.name} {twins + 1}" if twins else strategy.name] = strategy
        return labelled

    def tables(self, table: Any, labels: Any) -> dict[int, Noisy]:
        """The split, spoiled and augmented problem for each seed."""
        whole = build_problem(table, labels, self.validation, self.metric, self.task, test=self.test, **roles_in(self))
        tables = {}
        for seed in map(int, self.seeds):
            rng = np.random.default_rng([seed, 0])
            data = add_noise(split(whole, rng), self.noise, rng)
            if not len(data.problem.holdout):
                raise InputError("There are too few validation rows to hold any out, so nothing can be compared.")
            tables[seed] = replace(data, problem=augmented(data.problem, choose_augment(self.augment), rng))
            _ = tables[seed].problem.fingerprint  # cached here, away from the event loop
        return tables

    async def cells(self, tables: dict[int, Noisy], sessions: list[Session]) -> list[Trial]:
        """Every cell, with its cost. The `sessions`, one for each model, are asked only for prices."""
        cells: list[Trial] = []
        for seed, data in tables.items():
            ground = await self._ground(seed, data, sessions)
            own = [cell for model, session in enumerate(sessions) for cell in await self._cells(ground, model, session)]
            free = [model for model, session in enumerate(sessions) if not session.backend.host][:1] or [0]
            cells += own + [
                replace(cell, model=model, source=cell)
                for cell in own
                for model in range(len(sessions))
                if cell.model in free and model != cell.model and cell.cost.calls != 0
            ]
        for cell in cells:
            problem, ground = cell.ground.data.problem, cell.ground
            rows, columns = context_size(problem, cell.cost.rows or self.max_rows, self.max_columns)
            probes = len(problem.train) * cell.is_open
            queries = max(
                min(ground.queries, probes + len(problem.validation)),
                min(ground.queries, len(problem.validation)) + len(ground.holdout),
            )
            cell.price = await sessions[cell.model].price(Shape(rows, queries, columns))
        return cells

    async def _ground(self, seed: int, data: Noisy, sessions: list[Session]) -> Split:
        problem = data.problem
        rows, columns = context_size(problem, self.max_rows, self.max_columns)
        queries = room = min([await query_count(session, problem, rows, columns) for session in sessions])
        if self.test is not None:
            wanted = queries + len(problem.holdout)
            room = min(session.backend.limits.most_queries(wanted, rows, columns) for session in sessions) - queries
        holdout = stratified(problem.holdout, max(room, 1), problem.strata, np.random.default_rng(0))
        # Wherever the holdout is the same, so must the bootstrap samples be.
        judge = Judge(problem, holdout, seed if self.test is None else 0)
        return Split(seed, data, self.max_rows, self.max_columns, queries, judge)

    async def _cells(self, ground: Split, model: int, session: Session) -> list[Trial]:
        strategies = self.labelled_strategies()
        search = await Trial(model, "", strategies["random"], ground).start(session)
        if search.everything_fits:
            strategies = {"whole table": strategies["balanced"]}
        elif self.largest and not search.all_rows_fit:
            available = len(search.problem.train)
            rows = await same_price_rows(session, search.rows, available, search.columns)
            rows = session.backend.limits.most_rows(
                min(rows or LARGEST_WITHOUT_A_TARIFF * search.rows, available), search.columns
            )
            if rows > 1.1 * search.rows:
                strategies[LARGEST] = Full(rows)
        draws = {"random": self.draws, "balanced": min(self.draws, BALANCED_DRAWS)}
        return [
            Trial(model, label, strategy, ground, draw, cost=strategy.cost(search))
            for label, strategy in strategies.items()
            for draw in range(draws.get(label, 1))
        ]
