"""The contexts that cost no search, and that every result is compared with."""

import numpy as np

from vipcop_remote.core.context import Context
from vipcop_remote.search.f_scores import explained_variance
from vipcop_remote.search.sampling import gumbel_keys, stratified, top_covering
from vipcop_remote.search.state import Search


def random_context(search: Search, rng: np.random.Generator) -> Context:
    """Rows and columns drawn uniformly, with at least one row of every class."""
    problem = search.problem
    strata = problem.strata[problem.train]
    rows = top_covering(rng.random(len(problem.train)), search.rows, strata)
    columns = search.top_columns(rng.random(len(problem.usable)))
    return Context(problem.train[rows], problem.usable[columns])


def balanced_context(search: Search, rng: np.random.Generator) -> Context:
    """Rows drawn with every class equally likely, and the columns with the best F-scores."""
    problem = search.problem
    if problem.classes is None:
        rows = stratified(problem.train, search.rows, problem.strata, rng)
    else:
        y = problem.y[problem.train]
        keys = gumbel_keys(-np.log(np.bincount(y)[y]), rng)
        rows = problem.train[top_covering(keys, search.rows, y)]
    if search.all_columns_fit:
        return Context(rows, problem.usable)
    columns = search.top_columns(explained_variance(problem, problem.usable, rng))
    return Context(rows, problem.usable[columns])
