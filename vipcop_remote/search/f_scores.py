"""How much of each column the target explains, one column at a time."""

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.columns import fill_missing
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.labels import MOST_LABEL_CELLS, Labelling
from vipcop_remote.search.sampling import stratified

# Limits on the time and the memory that ranking a huge table's columns takes.
MOST_SCORED_CELLS = 20_000_000
BLOCK_CELLS = 200_000
FEWEST_SCORED_ROWS = 1000  # however wide the table, since fewer would rank by chance
TINY = 1e-300  # so that an absent class or a constant column gives 0, and not NaN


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
