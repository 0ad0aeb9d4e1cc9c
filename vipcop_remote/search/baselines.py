"""The contexts that cost no search, and that every result is compared with."""

import numpy as np

from vipcop_remote.core.context import Context, Floats
from vipcop_remote.core.schema.columns import fill_missing
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.labels import MOST_LABEL_CELLS, Labelling
from vipcop_remote.search.sampling import gumbel_keys, stratified, top_covering
from vipcop_remote.search.state import Search

MOST_SCORED_CELLS, BLOCK_CELLS = 20_000_000, 200_000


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
        rows = problem.train[top_covering(gumbel_keys(-np.log(np.bincount(y)[y]), rng), search.rows, y)]
    usable = problem.usable
    return Context(rows, usable if search.all_columns_fit else usable[search.top_columns(_explained(problem, rng))])


def _explained(problem: Problem, rng: np.random.Generator) -> Floats:
    """The share of each usable column's variance that the target explains, which ranks them as F-scores do."""
    labelling = Labelling(problem)
    count = min(MOST_SCORED_CELLS // len(problem.usable), MOST_LABEL_CELLS // (labelling.classes or 1))
    rows = stratified(problem.train, max(1000, count), problem.strata, rng)
    labels = labelling.of(rows)
    labels -= labels.mean(0) * (problem.classes is None)
    labels /= np.linalg.norm(labels, axis=0) + 1e-300
    shares, step = [], max(1, BLOCK_CELLS // len(rows))
    for start in range(0, len(problem.usable), step):
        (x,) = fill_missing(problem.cells(rows, problem.usable[start : start + step]))
        x -= x[0].copy()  # so that a constant column is exactly 0
        x -= x.mean(0)
        shares.append(((labels.T @ x) ** 2).sum(0) / (np.einsum("ij,ij->j", x, x) + 1e-300))
    return np.concatenate(shares)
