"""`augment="learned"`: what local models make of the whole table, as candidate columns.

A training row gets the answers of models that never saw its fold. Every other row, and every new
one, gets those of models that saw all the training rows. No validation or holdout label enters.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import solve

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.augment import Augment, augmented, with_columns
from vipcop_remote.data.boosted_trees import BoostedTrees
from vipcop_remote.data.encoding import with_encodings
from vipcop_remote.data.folds import Folds
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.projection import Projection
from vipcop_remote.errors import InputError
from vipcop_remote.search.booster import MOST_COLUMNS, Booster
from vipcop_remote.search.f_scores import explained_variance
from vipcop_remote.search.labels import Labelling
from vipcop_remote.search.sampling import stratified, top

FOLDS = 5
MOST_CLASSES = 50  # each gets a column, and a context holds a hundred
PROJECTED_COLUMNS = 1500  # by their F-scores; a ridge fit takes the cube of this
PROJECTED_ROWS = 10_000
RIDGES = (0.1, 3.0)  # for each row: one close to least squares, and one to the difference of class means


def with_made_items(problem: Problem, augment: Augment, rng: np.random.Generator) -> Problem:
    """A split problem, with all that a search may send besides the table's own cells."""
    if augment.rows or augment.columns:
        return augmented(problem, augment, rng)
    if not len(problem.validation):  # the table is sent as it is
        return problem
    problem = with_encodings(problem, rng)
    return _with_learned_columns(problem, rng) if augment.learned else problem


def _with_learned_columns(problem: Problem, rng: np.random.Generator) -> Problem:
    if problem.classes is not None and len(problem.classes) > MOST_CLASSES:
        found = f"this table has {len(problem.classes):,}"
        raise InputError(f'augment="learned" takes up to {MOST_CLASSES} classes, and {found}.')
    folds = Folds.of(problem, problem.train, FOLDS, rng)
    seed = 0  # as for `Search.booster`, which is then this very booster alone

    booster = Booster(problem, problem.train, seed)
    trees = BoostedTrees.of(booster.model, problem.sources(booster.columns))
    cells = {"boosted": _out_of_fold(problem, folds, lambda rows: _logits(booster, rows, seed))}
    projection = None
    if len(problem.usable) > MOST_COLUMNS:
        projection = _ridge(problem, problem.train, seed)
        projected = _out_of_fold(problem, folds, lambda rows: _projector(problem, projection, rows, seed))
        cells = {"projection": projected, **cells}
    problem = with_columns(problem, cells)
    # These speak through the learned columns alone, so that a new row's cell is read in one way.
    usable = np.setdiff1d(problem.usable, list(problem.encodings)).astype(np.int64)
    return replace(problem, usable=usable, projection=projection, boosted=trees)


Summarise = Callable[[Ints], Floats]
"""Gives the learned columns for some rows."""


def _out_of_fold(problem: Problem, folds: Folds, learn: Callable[[Ints | None], Summarise]) -> Floats:
    """`learn` takes the rows to learn from, or None for all the training rows."""
    cells = learn(None)(np.arange(len(problem.x)))
    typical = np.median(cells[problem.train], axis=0)
    for fold in np.unique(folds.of_row):
        rows = problem.train[folds.of_row == fold]
        known = problem.train[folds.sources(fold)]
        # The first fold in time has no past, and a tiny table's may have one label.
        can_learn = len(np.unique(problem.y[known])) >= 2
        cells[rows] = learn(known)(rows) if can_learn else typical
    return cells


def _logits(whole: Booster, rows: Ints | None, seed: int) -> Summarise:
    booster = whole if rows is None else Booster(whole.problem, rows, seed)
    return lambda asked: booster.logits(asked, whole.classes)


def _projector(problem: Problem, whole: Projection, rows: Ints | None, seed: int) -> Summarise:
    projection = whole if rows is None else _ridge(problem, rows, seed)
    sources = np.array(projection.sources)
    on_sources = projection.only(np.arange(len(projection.weights)), sources)
    return lambda asked: on_sources.apply(problem.cells(asked, problem.encoded(sources)))


def _ridge(problem: Problem, rows: Ints, seed: int) -> Projection:
    """Ridge regressions of the labels on the columns that go with them most."""
    rng = np.random.default_rng(seed)
    known = replace(problem, train=rows)
    sources = problem.usable[top(explained_variance(known, problem.encoded(problem.usable), rng), PROJECTED_COLUMNS)]
    rows = stratified(rows, PROJECTED_ROWS, problem.strata, rng)
    x = problem.cells(rows, problem.encoded(sources))
    projection = Projection.standardising(x, sources)
    x = np.nan_to_num((x - projection.centre) / projection.scale)

    labels = Labelling(known).of(rows)
    labels = labels[:, 1:] if labels.shape[1] == 2 else labels
    squares = x.T @ x / len(rows)
    products = x.T @ labels / len(rows)
    weights = [solve(squares + ridge * np.eye(len(sources)), products, assume_a="pos") for ridge in RIDGES]
    return replace(projection, weights=np.hstack(weights).T.tolist())
