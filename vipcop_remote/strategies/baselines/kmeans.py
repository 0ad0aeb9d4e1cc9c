"""`kmeans`: the paper's O1."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from sklearn.cluster import KMeans

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.core.schema.columns import fill_missing
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import whole_number
from vipcop_remote.search.baselines import random_context
from vipcop_remote.search.plan import Cost, Plan
from vipcop_remote.search.quiet import rough_fit
from vipcop_remote.search.sampling import stratified, top_covering
from vipcop_remote.search.state import Search

ITERATIONS = 10
POINTS_A_CLUSTER = 20
ROWS_TO_COMPARE_COLUMNS = 2000


@dataclass(frozen=True)
class Kmeans:
    """The column, and then the row, nearest to each cluster's centre. Validation picks among `starts` clusterings."""

    name: ClassVar[str] = "kmeans"
    is_baseline: ClassVar[bool] = True
    starts: int = 5

    def __post_init__(self) -> None:
        whole_number("starts", self.starts)

    def cost(self, search: Search) -> Cost:
        return Cost(self.starts * ((not search.all_rows_fit) + (not search.all_columns_fit)))

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        best = random_context(search, search.rng)
        stages = [
            stage for stage, fits in ((_columns, search.all_columns_fit), (_rows, search.all_rows_fit)) if not fits
        ]
        for stage in stages:
            tried = [await off_loop(stage, search, best) for _ in range(self.starts)]
            yield Plan(tried[:1])
            best = tried[int(np.nan_to_num(await search.score(tried), nan=-np.inf).argmax())]
            yield Plan([best])


def _columns(search: Search, context: Context) -> Context:
    problem = search.problem
    rows = stratified(problem.train, ROWS_TO_COMPARE_COLUMNS, problem.strata, search.rng)
    points = _standardised(problem.cells(rows, problem.usable)).T
    keys = search.rng.random(len(points))
    keys[_representatives(points, search.columns, search.rng)] += 1
    return Context(context.rows, problem.usable[search.top_columns(keys)])


def _rows(search: Search, context: Context) -> Context:
    problem = search.problem
    rows = stratified(problem.train, POINTS_A_CLUSTER * search.rows, problem.strata, search.rng)
    keys = search.rng.random(len(rows))
    keys[_representatives(_standardised(problem.cells(rows, context.columns)), search.rows, search.rng)] += 1
    return Context(rows[top_covering(keys, search.rows, problem.strata[rows])], context.columns)


def _standardised(x: Floats) -> np.ndarray:
    (x,) = fill_missing(x)
    return ((x - x.mean(0)) / (x.std(0) + 1e-12)).astype(np.float32)


def _representatives(points: np.ndarray, count: int, rng: np.random.Generator) -> Ints:
    """A different point for each cluster, the nearest to its centre that is not yet taken."""
    clusters = KMeans(count, init="random", n_init=1, max_iter=ITERATIONS, random_state=int(rng.integers(2**31)))
    with rough_fit():  # repeated points
        centres = clusters.fit(points).cluster_centers_
    chosen: list[int] = []
    taken, lengths = np.zeros(len(points), np.float32), (points**2).sum(1)
    for block in np.array_split(centres, 1 + count // 200):
        for distances in lengths - 2 * block @ points.T:
            chosen.append(int((distances + taken).argmin()))
            taken[chosen[-1]] = np.inf
    return np.array(chosen)
