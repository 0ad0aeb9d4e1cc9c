"""`kmeans`: the paper's O1."""

from collections.abc import AsyncGenerator, Callable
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

# These bound the time of a clustering. It need not converge, since only a point near each centre
# is kept.
ITERATIONS = 10
POINTS_A_CLUSTER = 20
ROWS_TO_COMPARE_COLUMNS = 2000
CENTRES_AT_ONCE = 200  # bounds the memory of their distances to all the points


@dataclass(frozen=True)
class Kmeans:
    """Cluster the columns, and then the rows, and take the one nearest to each centre.

    Args:
        starts: The clusterings to try, of each. Every one costs a call, and the best on the
            validation rows is kept.

    Raises:
        VipcopError: `starts` is not a whole number of at least 1.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> from vipcop_remote import optimize
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = optimize(X, y, strategy=Kmeans(starts=2), max_rows=50)
        >>> len(result.rows)
        50
    """

    name: ClassVar[str] = "kmeans"
    is_baseline: ClassVar[bool] = True
    starts: int = 5

    def __post_init__(self) -> None:
        whole_number("starts", self.starts)

    def cost(self, search: Search) -> Cost:
        return Cost(calls=self.starts * len(_stages(search)))

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        best = random_context(search, search.rng)
        for stage in _stages(search):
            tried = [await off_loop(stage, search, best) for _ in range(self.starts)]
            yield Plan(tried[:1])  # in case the budget cannot pay for the scores
            scores = await search.score(tried)
            best = tried[int(np.nan_to_num(scores, nan=-np.inf).argmax())]
            yield Plan([best])


def _stages(search: Search) -> list[Callable[[Search, Context], Context]]:
    """Only what does not fit the context is clustered."""
    stages: list[Callable[[Search, Context], Context]] = []
    if not search.all_columns_fit:
        stages.append(_choose_columns)
    if not search.all_rows_fit:
        stages.append(_choose_rows)
    return stages


def _choose_columns(search: Search, context: Context) -> Context:
    problem = search.problem
    rows = stratified(problem.train, ROWS_TO_COMPARE_COLUMNS, problem.strata, search.rng)
    points = _standardised(problem.cells(rows, problem.usable)).T
    keys = _representatives_first(points, search.columns, search.rng)
    return Context(context.rows, problem.usable[search.top_columns(keys)])


def _choose_rows(search: Search, context: Context) -> Context:
    problem = search.problem
    rows = stratified(problem.train, POINTS_A_CLUSTER * search.rows, problem.strata, search.rng)
    points = _standardised(problem.cells(rows, context.columns))
    keys = _representatives_first(points, search.rows, search.rng)
    return Context(rows[top_covering(keys, search.rows, problem.strata[rows])], context.columns)


def _standardised(x: Floats) -> np.ndarray:
    (x,) = fill_missing(x)
    return ((x - x.mean(0)) / (x.std(0) + 1e-12)).astype(np.float32)  # a constant column gives 0


def _representatives_first(points: np.ndarray, count: int, rng: np.random.Generator) -> Floats:
    """Sort keys: random, but above all others for one point of each of `count` clusters."""
    keys = rng.random(len(points))
    seed = int(rng.integers(2**31))
    kmeans = KMeans(count, init="random", n_init=1, max_iter=ITERATIONS, random_state=seed)
    with rough_fit():  # repeated points give fewer clusters than were asked for, and a warning
        centres = kmeans.fit(points).cluster_centers_
    keys[_nearest_distinct(points, centres)] += 1
    return keys


def _nearest_distinct(points: np.ndarray, centres: np.ndarray) -> Ints:
    """For each centre in turn, the nearest point that is not yet taken."""
    chosen = []
    penalty = np.zeros(len(points), np.float32)
    squared_lengths = (points**2).sum(1)
    for block in np.array_split(centres, 1 + len(centres) // CENTRES_AT_ONCE):
        # The centre's own length is left out, since it is the same for every point.
        for distances in squared_lengths - 2 * block @ points.T:
            nearest = int((distances + penalty).argmin())
            chosen.append(nearest)
            penalty[nearest] = np.inf
    return np.array(chosen)
