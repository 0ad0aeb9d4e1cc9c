"""`routed`: a small decision tree sends each query to a context that was chosen for its part of the table."""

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
from vipcop_remote.strategies.guided.optimizer import GuidedOptimizer
from vipcop_remote.strategies.guided.partition import Partition
from vipcop_remote.strategies.guided.search import Guided

OVERLAP = 1.25  # the contexts may together be this much larger than the table
AS_GOOD = 1.005  # fewer contexts win if their loss is within this factor
FEWEST_MISSES = 20
PATIENCE = 2


@dataclass(frozen=True)
class Routed:
    """Search for one context, race two routers, find how many contexts pay, and then improve each of them.

    Args:
        contexts: The most to use, and so the most calls for each batch predicted. Trying them and checking them takes
            three calls each, so a small budget lowers it.
    """

    name: ClassVar[str] = "routed"
    contexts: int = 32

    def __post_init__(self) -> None:
        whole_number("contexts", self.contexts)

    def cost(self, search: Search) -> Cost:
        return Cost(None, max(1, self._most(search)))

    def _most(self, search: Search) -> int:
        fit = int(OVERLAP * len(search.problem.train) / search.rows)
        return min(self.contexts, fit, (search.calls - max(search.calls_asked, 4)) // 3)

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
        has_had_its_calls = search.calls_asked >= min(search.calls // 10, 32)
        return has_had_its_calls and self._most(search) > 1 and optimizer.rows.rounds > 0

    async def _route(self, search: Search, optimizer: GuidedOptimizer) -> AsyncGenerator[Plan, None]:
        """Returns only if one context is as good as several."""
        single = Partition(search, optimizer)
        await single.measure()
        tried, most = [single], self._most(search)

        async def attempt(count: int, columns: Ints) -> Partition:
            layout = await off_loop(Partition, search, optimizer, count, columns)
            if layout.count > 1:
                await layout.measure()
                tried.append(layout)
            return layout

        def choice() -> Partition:
            least = min(each.loss for each in tried)
            good = [each for each in tried if each.loss <= AS_GOOD * least]
            return min(good, key=lambda each: (each.count, each.loss))

        everything = optimizer.rows.best.columns
        routers = [everything]
        if len(everything) > 2 and optimizer.rows.measured and len(optimizer.rows.measured.answer) >= FEWEST_MISSES:
            routers.append(await off_loop(_worst_two, search, optimizer))
        half = max(2, most // 2)
        for columns in routers if most >= 2 else ():
            await attempt(half, columns)
            yield await off_loop(choice().plan)
        if len(tried) > 1:
            columns = min(tried[1:], key=lambda each: each.loss).router_columns
            if most > half:
                await attempt(most, columns)
                yield await off_loop(choice().plan)
            while 2 < choice().count <= half and half > 3:
                await attempt(half := half // 2, columns)
                yield await off_loop(choice().plan)
        if (layout := choice()) is single:
            return
        plan, least, idle = await off_loop(layout.plan), layout.loss, 0
        while idle < PATIENCE and await layout.improve():
            idle += 1
            if layout.loss < least:
                plan, least, idle = await off_loop(layout.plan), layout.loss, 0
            yield plan
        raise Stopped("", "plateau")


def _worst_two(search: Search, optimizer: GuidedOptimizer) -> Ints:
    """The two columns that best say where one context goes wrong. Cutting along them shows the model more detail."""
    measured = optimizer.rows.measured
    assert measured is not None
    rows = measured.batch.queries
    weights = measured.batch.weights
    misses = measured.batch.target - measured.answer
    columns = optimizer.rows.best.columns
    x, misses = features(search.problem, rows, columns), misses[:, 0] if misses.shape[1] <= 2 else misses
    fit, test = np.split(search.rng.permutation(len(rows)), [len(rows) * 3 // 4])
    seed = int(search.rng.integers(2**31))
    forest = RandomForestRegressor(24, min_samples_leaf=5, max_features=0.5, random_state=seed)
    forest.fit(x[fit], misses[fit], weights[fit])
    options = {
        "scoring": "neg_mean_squared_error",
        "n_repeats": 2,
        "sample_weight": weights[test],
        "random_state": seed,
    }
    return columns[top(permutation_importance(forest, x[test], misses[test], **options).importances_mean, 2)]
