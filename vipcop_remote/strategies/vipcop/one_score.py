"""Algorithm 1 with the paper's own regression, which learns from one score a call.

Several runs go on side by side, each at its own temperature. Every round, each run draws a batch
of contexts from the softmax of its values, and takes one step of SGD on their scores. A run's pick
is the context of its most valued items. Line numbers are those of the paper's listing, and
docs/strategies.md lists each departure from it.
"""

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

ROWS = 0  # the axes of the table
COLUMNS = 1

SMALLEST_BATCH = 2  # scores are centred within a batch, which leaves nothing of one
LARGEST_BATCH = 8  # the paper's
STAGES = 4  # runs are pruned after each such part of the rounds, so three times
ROUNDS_PRECISION = 200  # a long schedule is found to one part in this many, which is quicker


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
        """The runs, the rounds and the batch size for this many calls."""
        # A small budget gives about as many rounds as there are contexts in each.
        batch = self.batch or int(np.clip(math.isqrt(calls) - 1, SMALLEST_BATCH, LARGEST_BATCH))
        if self.rounds:
            # The logarithm of an exact power can come out just below the whole number.
            runs = math.floor(math.log(self.rounds, self.eta) + 1e-9) + 1
            return runs, self.rounds, batch

        runs = 1
        while self._affordable_rounds(calls, runs + 1, batch) >= self.eta**runs:
            runs += 1
        return runs, max(1, self._affordable_rounds(calls, runs, batch)), batch

    def cost(self, search: Search) -> Cost:
        if not self.rounds:
            return Cost(calls=None)
        return Cost(calls=self._calls(*self.schedule(search.calls)))

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        run_count, rounds, batch = self.schedule(search.calls)
        items = await off_loop(_Items, search, self.literal)
        start = await off_loop(self._starting_values, search, items)
        runs = self._runs(run_count, start, items)
        if self.start is not None:
            yield await off_loop(items.plan, runs[0])

        # With no `rounds` given, only the budget ends the search, so a raised one adds rounds.
        for done in range(rounds) if self.rounds else itertools.count():
            alive = self._alive(run_count, min(done, rounds - 1), rounds)
            if alive < len(runs):
                runs = sorted(runs, key=lambda run: -run.batch_score)[:alive]
            await _play_round(search, items, runs, batch)
            yield await off_loop(self._best, runs, items)
            if self._picks_are_due(done + 1, rounds):
                await _score_picks(search, items, runs)
                yield await off_loop(self._best, runs, items)

    def _affordable_rounds(self, calls: int, runs: int, batch: int) -> int:
        rounds = 0
        while self._calls(runs, rounds + 1, batch) <= calls:
            rounds += 1 + rounds // ROUNDS_PRECISION
        return rounds

    def _alive(self, runs: int, done: int, rounds: int) -> int:
        """How many runs go on after `done` rounds. Pruning divides them by eta after each stage."""
        if not self.prune:
            return runs
        stage = min(STAGES - 1, STAGES * done // max(rounds, STAGES))
        return math.ceil(runs / self.eta**stage)

    def _calls(self, runs: int, rounds: int, batch: int) -> int:
        """The cost of a schedule, with one call at the end to score each surviving run's pick."""
        length = max(rounds, STAGES)
        edges = [min(rounds, math.ceil(stage * length / STAGES)) for stage in range(STAGES + 1)]
        batches = 0
        for start, end in itertools.pairwise(edges):
            batches += self._alive(runs, start, rounds) * (end - start)
        picks = 0 if self.literal else self._alive(runs, rounds - 1, rounds)
        return batches * batch + picks

    def _picks_are_due(self, done: int, rounds: int) -> bool:
        """At the end of the schedule, and after each further stage that a raised budget allows."""
        if self.literal or done < rounds:
            return False
        return (done - rounds) % math.ceil(rounds / STAGES) == 0

    def _runs(self, count: int, start: list[Floats], items: "_Items") -> list["_Run"]:
        """Lines 3 and 4. The temperatures lie around 1, eta squared apart."""
        default_rate = 1 / sum(items.sizes) if self.literal else 1
        rate = self.learning_rate or default_rate
        runs = []
        for index in range(count):
            regression = OneScoreRegression(start, rate, literal=self.literal)
            runs.append(_Run(regression, temperature=self.eta ** (2 * index - count + 1)))
        return runs

    def _best(self, runs: list["_Run"], items: "_Items") -> Plan:
        if self.literal:  # lines 16 and 18
            return items.plan(max(runs, key=lambda run: run.regression.estimate(items.pick(run))))
        return items.plan(max(runs, key=lambda run: (run.pick_score, run.batch_score)))

    def _starting_values(self, search: Search, items: "_Items") -> list[Floats]:
        """For each axis that is searched, a value for each of its items."""
        problem = search.problem
        shape = (problem.original_rows + problem.synthetic_rows, len(problem.columns))
        given = self._given_values(search, shape)
        equal_value = 1 / sum(len(items.all_items[axis]) for axis in items.axes)

        start = []
        for axis, name in ((ROWS, "rows"), (COLUMNS, "columns")):
            count = shape[axis]
            values = np.full(count, equal_value) if given[axis] is None else np.asarray(given[axis])
            if values.shape != (count,) or not np.isfinite(values[items.all_items[axis]]).all():
                wanted = f"a finite value for each of the {count:,} {name} of X"
                raise InputError(f"start needs {wanted}.")
            if axis in items.axes:
                start.append(values[items.all_items[axis]])
        return start

    def _given_values(self, search: Search, shape: tuple[int, int]) -> Sequence[ArrayLike | None]:
        """What `start`, or else an earlier run, says of the rows and of the columns."""
        if isinstance(self.start, str):
            row_values, column_values = _forest_values(search)
            return row_values[: shape[ROWS]], column_values
        if self.start is not None:
            return self.start
        if search.earlier:
            held_rows = np.isin(np.arange(shape[ROWS]), search.earlier.rows)
            held_columns = np.isin(np.arange(shape[COLUMNS]), search.earlier.columns)
            return held_rows.astype(float), held_columns.astype(float)
        return None, None


def _forest_values(search: Search) -> tuple[Floats, Floats]:
    """What the local models of `guided` say of the rows and of the columns."""
    problem = search.problem
    wide = None
    if not search.all_columns_fit:
        wide = ColumnSearch(search, ColumnEffects(problem, search.rng))
    candidates = choose_candidates(problem, search.rows, search.rng)
    columns = wide.best if wide else problem.usable
    prior = ForestPrior(problem, candidates, search.validation, columns, search.booster, search.rng)
    return prior.starting_values(), wide.values if wide else prior.column_importances


async def _play_round(search: Search, items: "_Items", runs: list["_Run"], batch: int) -> None:
    """Lines 6 to 13. The batches of all the runs are scored at once."""
    batches = await off_loop(lambda: [items.draw(run, batch) for run in runs])
    contexts = [items.context(subset) for subsets in batches for subset in subsets]
    scores = (await search.score(contexts)).reshape(len(runs), batch)
    for run, subsets, run_scores in zip(runs, batches, scores, strict=True):
        await off_loop(run.learn, subsets, run_scores)


async def _score_picks(search: Search, items: "_Items", runs: list["_Run"]) -> None:
    """Runs are compared by real scores, since each one's own estimate has its own bias."""
    picks = [items.context(await off_loop(items.pick, run)) for run in runs]
    scores = np.nan_to_num(await search.score(picks), nan=-np.inf)
    for run, score in zip(runs, scores, strict=True):
        run.pick_score = score


@dataclass
class _Run:
    regression: OneScoreRegression
    temperature: float
    batch_score: float = -np.inf
    """The mean score of its last batch."""
    pick_score: float = -np.inf
    """The score of its pick, when that was last asked."""

    def learn(self, subsets: list[Subset], scores: Floats) -> None:
        self.regression.update(subsets, scores)
        if not np.isnan(scores).all():
            self.batch_score = float(np.nanmean(scores))


class _Items:
    """What there is to choose from: rows, columns or both, whichever do not fit (line 2)."""

    def __init__(self, search: Search, literal: bool) -> None:
        problem = search.problem
        self._search = search
        self._literal = literal
        self._strata = None if literal else problem.strata[problem.train]
        self.all_items = (problem.train, problem.usable)
        fits = (search.all_rows_fit, search.all_columns_fit)
        self.axes = [axis for axis in (ROWS, COLUMNS) if not fits[axis]]
        """The axes that are searched. A subset has a group of items for each."""
        self.sizes = [(search.rows, search.columns)[axis] for axis in self.axes]

    def draw(self, run: _Run, batch: int) -> list[Subset]:
        """Lines 6 to 8."""
        search = self._search
        samplers = []
        for axis, logits in zip(self.axes, run.regression.logits(run.temperature), strict=True):
            if axis == ROWS:
                samplers.append(SoftmaxSampler(logits, search.rows, self._strata))
            else:
                samplers.append(SoftmaxSampler(search.kept_first(logits), search.columns))
        return [[sampler.draw(search.rng) for sampler in samplers] for _ in range(batch)]

    def pick(self, run: _Run) -> Subset:
        """Line 15. The listing keeps only positive values, which can leave a context short."""
        subset = []
        for axis, values in zip(self.axes, run.regression.values, strict=True):
            best = self._top(axis, values)
            if self._literal and values.max() > 0:
                best = best[values[best] > 0]
            subset.append(best)
        return subset

    def context(self, subset: Subset) -> Context:
        parts = list(self.all_items)
        for axis, held in zip(self.axes, subset, strict=True):
            parts[axis] = parts[axis][held]
        return Context(*parts)

    def plan(self, run: _Run) -> Plan:
        values = [np.zeros(count) for count in self._search.problem.x.shape]
        for axis, learned in zip(self.axes, run.regression.values, strict=True):
            values[axis][self.all_items[axis]] = learned
        return Plan([self.context(self.pick(run))], values[ROWS], values[COLUMNS])

    def _top(self, axis: int, values: Floats) -> Ints:
        if axis == COLUMNS:
            return self._search.top_columns(values)
        if self._strata is None:
            return top(values, self._search.rows)
        return top_covering(values, self._search.rows, self._strata)
