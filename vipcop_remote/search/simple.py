"""`random` and `balanced`: the contexts that cost no search, and that every result is compared with."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from sklearn.feature_selection import f_classif, f_regression

from vipcop_remote.context import Context, Floats, Ints
from vipcop_remote.schema import fill_gaps
from vipcop_remote.search.base import Cost, Plan, Search
from vipcop_remote.search.sampling import noisy, stratified, top_covering
from vipcop_remote.threads import off_loop

MOST_SCORED_CELLS = 20_000_000


@dataclass(frozen=True)
class Random:
    """Rows and columns drawn uniformly, with at least one row of every class."""

    name: ClassVar[str] = "random"

    def cost(self, search: Search) -> Cost:
        return Cost(0)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        yield Plan([await off_loop(random_context, search, search.rng)])


@dataclass(frozen=True)
class Balanced:
    """What a careful person does for free: equal classes, and the columns with the best F-scores.

    For regression, the rows follow the target's distribution.
    """

    name: ClassVar[str] = "balanced"

    def cost(self, search: Search) -> Cost:
        return Cost(0)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        yield Plan([await off_loop(balanced_context, search, search.rng)])


def random_context(search: Search, rng: np.random.Generator) -> Context:
    problem = search.problem
    rows = top_covering(rng.random(len(problem.train)), search.rows, problem.strata[problem.train])
    return Context(problem.train[rows], problem.usable[search.top_columns(rng.random(len(problem.usable)))])


def balanced_context(search: Search, rng: np.random.Generator) -> Context:
    problem = search.problem
    if problem.classes is None:
        rows = stratified(problem.train, search.rows, problem.strata, rng)
    else:
        y = problem.y[problem.train]
        rows = problem.train[top_covering(noisy(-np.log(np.bincount(y)[y]), rng), search.rows, y)]
    return Context(rows, f_score_columns(search, rng))


def f_score_columns(search: Search, rng: np.random.Generator) -> Ints:
    usable = search.problem.usable
    return usable if search.all_columns_fit else usable[search.top_columns(f_scores(search, rng))]


def f_scores(search: Search, rng: np.random.Generator) -> Floats:
    """Each usable column's F statistic against the target, on the training rows."""
    problem = search.problem
    rows = stratified(problem.train, max(1000, MOST_SCORED_CELLS // len(problem.usable)), problem.strata, rng)
    (x,) = fill_gaps(problem.cells(rows, problem.usable))
    varied, scores = np.ptp(x, axis=0) > 0, np.zeros(x.shape[1])
    if varied.any():
        with np.errstate(all="ignore"):
            scores[varied] = (f_regression if problem.classes is None else f_classif)(x[:, varied], problem.y[rows])[0]
    return np.nan_to_num(scores)
