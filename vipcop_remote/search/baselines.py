"""The contexts that cost no search, and that every result is compared with."""

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.core.schema.columns import fill_missing
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.labels import MOST_LABEL_CELLS, Labelling
from vipcop_remote.search.sampling import gumbel_keys, stratified, top_covering
from vipcop_remote.search.state import Search

# Limits on the time and the memory that ranking a huge table's columns takes.
MOST_SCORED_CELLS = 20_000_000
BLOCK_CELLS = 200_000
FEWEST_SCORED_ROWS = 1000  # however wide the table, since fewer would rank by chance
TINY = 1e-300  # so that an absent class or a constant column gives 0, and not NaN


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


def explained_variance(problem: Problem, columns: Ints, rng: np.random.Generator) -> Floats:
    """The share of each of these columns' variance that the target explains.

    It ranks the columns as F-scores do, without a copy of the whole table.
    """
    labelling = Labelling(problem)
    count = MOST_SCORED_CELLS // len(columns)
    count = min(count, MOST_LABEL_CELLS // (labelling.classes or 1))
    rows = stratified(problem.train, max(FEWEST_SCORED_ROWS, count), problem.strata, rng)

    labels = labelling.of(rows)
    if problem.classes is None:
        labels -= labels.mean(0)
    labels /= np.linalg.norm(labels, axis=0) + TINY

    shares = []
    step = max(1, BLOCK_CELLS // len(rows))
    for start in range(0, len(columns), step):
        (x,) = fill_missing(problem.cells(rows, columns[start : start + step]))
        x -= x[0].copy()  # so that a constant column is exactly 0
        x -= x.mean(0)
        explained = ((labels.T @ x) ** 2).sum(0)
        total = np.einsum("ij,ij->j", x, x)
        shares.append(explained / (total + TINY))
    return np.concatenate(shares)
