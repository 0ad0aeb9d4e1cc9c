"""`routed`: a small decision tree sends each query to a context for its part of the table.

1. Search for one context, as `guided` does, with a tenth of the calls.
2. Race two routers: one that may cut along any column, and one that cuts along the two where that
   context goes wrong.
3. With the better router, try more contexts and fewer, and take the fewest that are about as good.
4. Swap the rows of each context until that stops paying. If one context won, go on with that.
"""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import permutation_importance

from vipcop_remote.core.context import Ints
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import Stopped, whole_number
from vipcop_remote.search.labels import features
from vipcop_remote.search.plan import Cost, Plan
from vipcop_remote.search.sampling import top
from vipcop_remote.search.state import Search
from vipcop_remote.search.vip.rounds import play_round
from vipcop_remote.search.vip.rows import Measured
from vipcop_remote.strategies.guided.optimizer import GuidedOptimizer
from vipcop_remote.strategies.guided.partition import Partition
from vipcop_remote.strategies.guided.search import Guided

OVERLAP = 1.25  # contexts share the rows near a cut, so together they may exceed the table by this
AS_GOOD = 1.005  # every context costs a call, so fewer win if their loss is within this factor
PATIENCE = 2  # rounds without a gain; one may be bad luck, and each costs a call for every context

# One context gets a tenth of the calls first, up to the default budget of `guided`.
SINGLE_SHARE = 10
MOST_SINGLE_CALLS = 32
FEWEST_SINGLE_CALLS = 4  # its first round, which a dry run must allow for
CALLS_A_CONTEXT = 3  # half a call in each of two races, one at the full count, and the final check

# A rough forest, since it only has to name two columns.
FEWEST_RESIDUALS = 20  # a quarter of them are held out, and fewer than five say nothing
RESIDUAL_FOREST = {"n_estimators": 24, "min_samples_leaf": 5, "max_features": 0.5}
PERMUTATIONS = 2


@dataclass(frozen=True)
class Routed:
    """Several contexts, and a router that sends each query to one. For tables that one underfits.

    It keeps a single context where more gain nothing.

    Args:
        contexts: The most to use, and so the most calls for each batch that is predicted. Trying
            and checking them takes three calls each, so a small budget lowers it.

    Raises:
        VipcopError: `contexts` is not a whole number of at least 1.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> from vipcop_remote import optimize
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = optimize(X, y, strategy=Routed(contexts=4), max_rows=50)
        >>> len(result.contexts) <= 4
        True
    """

    name: ClassVar[str] = "routed"
    contexts: int = 32

    def __post_init__(self) -> None:
        whole_number("contexts", self.contexts)

    def cost(self, search: Search) -> Cost:
        return Cost(calls=None, contexts=max(1, self._most_contexts(search)))

    def _most_contexts(self, search: Search) -> int:
        by_rows = int(OVERLAP * len(search.problem.train) / search.rows)
        calls_left = search.calls - max(search.calls_asked, FEWEST_SINGLE_CALLS)
        return min(self.contexts, by_rows, calls_left // CALLS_A_CONTEXT)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        optimizer = await off_loop(GuidedOptimizer, search)
        may_route = True
        while True:
            yield await off_loop(optimizer.plan)
            await play_round(search, optimizer, lambda: optimizer.ask(Guided.batch))
            if may_route and self._is_ready(search, optimizer):
                may_route = False
                yield await off_loop(optimizer.plan)
                async for plan in self._route(search, optimizer):
                    yield plan

    def _is_ready(self, search: Search, optimizer: GuidedOptimizer) -> bool:
        """Whether one context has had its tenth of the calls, and there is room for several."""
        single_calls = min(search.calls // SINGLE_SHARE, MOST_SINGLE_CALLS)
        has_had_its_calls = search.calls_asked >= single_calls and optimizer.rows.rounds > 0
        return has_had_its_calls and self._most_contexts(search) > 1

    async def _route(
        self,
        search: Search,
        optimizer: GuidedOptimizer,
    ) -> AsyncGenerator[Plan, None]:
        """Steps 2 to 4. It returns only if one context is as good as several."""
        single = Partition(search, optimizer)
        await single.measure()
        tried = [single]
        most = self._most_contexts(search)

        async def attempt(count: int, columns: Ints) -> Plan:
            """Measure one more partition, and give the best plan so far."""
            partition = await off_loop(Partition, search, optimizer, count, columns)
            if partition.count > 1:
                await partition.measure()
                tried.append(partition)
            return await off_loop(_smallest_good(tried).plan)

        routers = await off_loop(_router_columns, search, optimizer)
        count = max(2, most // 2)
        if most >= 2:
            for columns in routers:
                yield await attempt(count, columns)
        if len(tried) > 1:
            columns = min(tried[1:], key=lambda partition: partition.loss).router_columns
            if most > count:
                yield await attempt(most, columns)
            # Halve for as long as the smaller one wins, down to two contexts.
            while 2 < _smallest_good(tried).count <= count and count // 2 >= 2:
                count //= 2
                yield await attempt(count, columns)

        chosen = _smallest_good(tried)
        if chosen is single:
            return
        async for plan in _improve(chosen):
            yield plan
        raise Stopped("", "plateau")


def _smallest_good(partitions: list[Partition]) -> Partition:
    least_loss = min(partition.loss for partition in partitions)
    good = [partition for partition in partitions if partition.loss <= AS_GOOD * least_loss]
    return min(good, key=lambda partition: (partition.count, partition.loss))


async def _improve(partition: Partition) -> AsyncGenerator[Plan, None]:
    """Swap rows in every context, and yield the best plan so far after each round."""
    best = await off_loop(partition.plan)
    least_loss = partition.loss
    idle_rounds = 0
    while idle_rounds < PATIENCE and await partition.improve():
        idle_rounds += 1
        if partition.loss < least_loss:
            best = await off_loop(partition.plan)
            least_loss = partition.loss
            idle_rounds = 0
        yield best


def _router_columns(search: Search, optimizer: GuidedOptimizer) -> list[Ints]:
    """For each router to race, the columns that it may cut along."""
    columns = optimizer.rows.best.columns
    measured = optimizer.rows.measured
    if len(columns) <= 2 or not measured or len(measured.answer) < FEWEST_RESIDUALS:
        return [columns]
    return [columns, _two_that_explain_residuals(search, measured, columns)]


def _two_that_explain_residuals(search: Search, measured: Measured, columns: Ints) -> Ints:
    """The two columns that best say where one context goes wrong.

    Cutting along them shows the model more detail there.
    """
    x = features(search.problem, measured.batch.queries, columns)
    weights = measured.batch.weights
    residuals = measured.batch.target - measured.answer
    if residuals.shape[1] <= 2:  # the second class's mirror the first's
        residuals = residuals[:, 0]

    train, test = np.split(search.rng.permutation(len(x)), [len(x) * 3 // 4])
    seed = int(search.rng.integers(2**31))
    forest = RandomForestRegressor(random_state=seed, **RESIDUAL_FOREST)
    forest.fit(x[train], residuals[train], weights[train])
    importances = permutation_importance(
        forest,
        x[test],
        residuals[test],
        scoring="neg_mean_squared_error",
        n_repeats=PERMUTATIONS,
        sample_weight=weights[test],
        random_state=seed,
    )
    return columns[top(importances.importances_mean, 2)]
