"""Algorithm 1 with the paper's own regression. docs/strategies.md lists each departure from the listing."""

import itertools
import math
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import InputError
from vipcop_remote.search.plan import Cost, Plan
from vipcop_remote.search.sampling import SoftmaxSampler, top, top_covering
from vipcop_remote.search.state import Search
from vipcop_remote.search.vip.column_effects import ColumnEffects
from vipcop_remote.search.vip.pool import choose_candidates
from vipcop_remote.strategies.guided.columns import ColumnSearch
from vipcop_remote.strategies.guided.priors.forest_prior import ForestPrior
from vipcop_remote.strategies.vipcop.sgd import OneScoreRegression, Subset


@dataclass(frozen=True)
class OneScoreSearch:
    """The fields are the options of `Vipcop`."""

    rounds: int | None
    batch: int | None
    eta: float
    learning_rate: float | None
    start: Literal["guide"] | tuple[ArrayLike | None, ArrayLike | None] | None
    prune: bool
    literal: bool

    def schedule(self, calls: int) -> tuple[int, int, int]:
        """The runs, rounds and batch size for this many calls. Each run ends with one call to score its pick."""
        batch = self.batch or int(np.clip(math.isqrt(calls) - 1, 2, 8))
        if self.rounds:
            return math.floor(math.log(self.rounds, self.eta) + 1e-9) + 1, self.rounds, batch

        def rounds_for(runs: int) -> int:
            rounds = 0
            while self._calls(runs, rounds + 1, batch) <= calls:
                rounds += 1 + rounds // 200
            return rounds

        runs = 1
        while rounds_for(runs + 1) >= self.eta**runs:
            runs += 1
        return runs, max(1, rounds_for(runs)), batch

    def _alive(self, runs: int, done: int, rounds: int) -> int:
        """How many runs go on after `done` rounds. Pruning cuts them by eta after each quarter."""
        return math.ceil(runs / self.eta ** min(3, 4 * done // max(rounds, 4))) if self.prune else runs

    def _calls(self, runs: int, rounds: int, batch: int) -> int:
        quarters = [min(rounds, math.ceil(at * max(rounds, 4) / 4)) for at in range(5)]
        drawn = sum(self._alive(runs, start, rounds) * (end - start) for start, end in itertools.pairwise(quarters))
        return drawn * batch + (0 if self.literal else self._alive(runs, rounds - 1, rounds))

    def cost(self, search: Search) -> Cost:
        return Cost(self._calls(*self.schedule(search.calls)) if self.rounds else None)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        count, rounds, batch = self.schedule(search.calls)
        items = await off_loop(_Items, search, keep_classes=not self.literal)
        start = await off_loop(self._starting_values, search, items)
        rate = self.learning_rate or (1 / sum(items.sizes) if self.literal else 1)
        runs = [  # lines 3 and 4
            _Run(OneScoreRegression(start, rate, literal=self.literal), self.eta ** (2 * run - count + 1))
            for run in range(count)
        ]
        if self.start is not None:
            yield await off_loop(items.plan, runs[0], self.literal)
        for done in range(rounds) if self.rounds else itertools.count():  # a raised budget adds rounds
            alive = self._alive(count, min(done, rounds - 1), rounds)
            if alive < len(runs):
                runs = sorted(runs, key=lambda run: -run.recent)[:alive]
            drawn = await off_loop(items.draw, runs, batch)
            scores = await search.score([items.context(subset) for subsets in drawn for subset in subsets])
            for run, subsets, own in zip(runs, drawn, scores.reshape(len(runs), batch), strict=True):
                await off_loop(run.learn, subsets, own)
            yield await off_loop(self._best, runs, items)
            if not self.literal and done + 1 >= rounds and (done + 1 - rounds) % math.ceil(rounds / 4) == 0:
                picks = [items.context(await off_loop(items.pick, run, False)) for run in runs]
                for run, score in zip(runs, np.nan_to_num(await search.score(picks), nan=-np.inf), strict=True):
                    run.measured = score
                yield await off_loop(self._best, runs, items)

    def _best(self, runs: list["_Run"], items: "_Items") -> Plan:
        if self.literal:  # lines 16 and 18
            return items.plan(max(runs, key=lambda run: run.regression.estimate(items.pick(run, True))), True)
        return items.plan(max(runs, key=lambda run: (run.measured, run.recent)), False)

    def _starting_values(self, search: Search, items: "_Items") -> list[Floats]:
        problem = search.problem
        rows = problem.original_rows + problem.synthetic_rows
        given: Sequence[ArrayLike | None] = (None, None)
        if isinstance(self.start, str):
            columns = None if search.all_columns_fit else ColumnSearch(search, ColumnEffects(problem, search.rng))
            candidates = choose_candidates(problem, search.rows, search.rng)
            shown = columns.best if columns else problem.usable
            guide = ForestPrior(problem, candidates, search.validation, shown, search.rng)
            given = (guide.starting_values()[:rows], columns.values if columns else guide.column_importances)
        elif self.start is not None:
            given = self.start
        elif earlier := search.earlier:
            given = (
                np.isin(np.arange(rows), earlier.rows) * 1.0,
                np.isin(np.arange(len(problem.columns)), earlier.columns) * 1.0,
            )
        start = []
        for axis, (name, count) in enumerate((("row", rows), ("column", len(problem.columns)))):
            values = np.full(count, 1 / sum(map(len, items.pools))) if given[axis] is None else np.asarray(given[axis])
            if values.shape != (count,) or not np.isfinite(values[items.everything[axis]]).all():
                raise InputError(f"start needs a finite value for each of the {count:,} {name}s of X.")
            if axis in items.axes:
                start.append(values[items.everything[axis]])
        return start


@dataclass
class _Run:
    regression: OneScoreRegression
    temperature: float
    recent: float = -np.inf
    """The mean score of its last batch."""
    measured: float = -np.inf
    """The score of its pick, when that was last asked."""

    def learn(self, subsets: list[Subset], scores: Floats) -> None:
        self.regression.update(subsets, scores)
        if not np.isnan(scores).all():
            self.recent = float(np.nanmean(scores))


class _Items:
    """What there is to choose from: rows, columns or both, whichever do not fit (line 2)."""

    def __init__(self, search: Search, keep_classes: bool) -> None:
        self._search, problem = search, search.problem
        self.everything = (problem.train, problem.usable)
        self.axes = [axis for axis, fits in enumerate((search.all_rows_fit, search.all_columns_fit)) if not fits]
        self.pools = [self.everything[axis] for axis in self.axes]
        self.sizes = [(search.rows, search.columns)[axis] for axis in self.axes]
        self._strata = problem.strata[problem.train] if keep_classes else None

    def _top(self, keys: list[Floats]) -> list[Ints]:
        return [
            self._search.top_columns(values)
            if axis
            else top(values, size)
            if self._strata is None
            else top_covering(values, size, self._strata)
            for axis, values, size in zip(self.axes, keys, self.sizes, strict=True)
        ]

    def draw(self, runs: list[_Run], batch: int) -> list[list[Subset]]:
        """Lines 6 to 8, for every run."""
        rng = self._search.rng

        def contexts(run: _Run) -> list[Subset]:
            groups = zip(self.axes, run.regression.logits(run.temperature), self.sizes, strict=True)
            urns = [
                SoftmaxSampler(self._search.kept_first(logits), size)
                if axis
                else SoftmaxSampler(logits, size, self._strata)
                for axis, logits, size in groups
            ]
            return [[urn.draw(rng) for urn in urns] for _ in range(batch)]

        return list(map(contexts, runs))

    def pick(self, run: _Run, literal: bool) -> Subset:
        """Line 15. The listing keeps only positive values, which can leave a context short."""
        values = run.regression.values
        best = self._top(values)
        if literal:
            return [held[own[held] > 0] if own.max() > 0 else held for own, held in zip(values, best, strict=True)]
        return best

    def context(self, subset: Subset) -> Context:
        parts = list(self.everything)
        for axis, held in zip(self.axes, subset, strict=True):
            parts[axis] = parts[axis][held]
        return Context(*parts)

    def plan(self, run: _Run, literal: bool) -> Plan:
        values = [np.zeros(count) for count in self._search.problem.x.shape]
        for axis, learned in zip(self.axes, run.regression.values, strict=True):
            values[axis][self.everything[axis]] = learned
        return Plan([self.context(self.pick(run, literal))], values[0], values[1])
