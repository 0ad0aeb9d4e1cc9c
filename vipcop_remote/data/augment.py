"""Made rows and columns, as extra candidates for a search (the paper's Saug and Faug)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.columns import Column, categorical_positions
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.projection import Projection
from vipcop_remote.errors import InputError, whole_number

MOST_CELLS = 500_000_000
_BLOCK_CELLS = 4_000_000


@dataclass(frozen=True)
class Augment:
    """Top the candidates up to `rows` with mixed rows, and to `columns` with random projections."""

    rows: int = 0
    columns: int = 0

    def __post_init__(self) -> None:
        whole_number("Augment's rows", self.rows, least=0)
        whole_number("Augment's columns", self.columns, least=0)


PRESETS = {"rows": Augment(rows=50_000), "columns": Augment(columns=100), "both": Augment(50_000, 100)}


def choose_augment(augment: Any) -> Augment:
    if augment is None or isinstance(augment, Augment):
        return augment or Augment()
    if not isinstance(augment, str) or augment not in PRESETS:
        raise InputError(f"Unknown augmentation {augment!r}. Choose from {', '.join(PRESETS)}, or pass an Augment.")
    return PRESETS[augment]


def augmented(problem: Problem, augment: Augment, rng: np.random.Generator) -> Problem:
    """The split problem with made items after the user's own. Only training rows go into them."""
    rows, columns = max(0, augment.rows - len(problem.train)), max(0, augment.columns - len(problem.usable))
    if rows and (cells := (len(problem.x) + rows) * (len(problem.columns) + columns)) > MOST_CELLS:
        raise InputError(f"Augmenting would make {cells:,} cells, and the limit is {MOST_CELLS:,}. Ask for fewer rows.")
    if columns:
        projection = Projection.draw(problem.x, problem.train, problem.usable, columns, rng)
    if rows:
        problem = _with_mixed_rows(problem, rows, rng)
    return _with_projections(problem, projection) if columns else problem


def _with_mixed_rows(problem: Problem, count: int, rng: np.random.Generator) -> Problem:
    """A row takes its class, its categories and its gaps from the heavier of its two parents."""
    own, (total, width) = problem.original_rows, problem.x.shape
    parents, weight = rng.choice(problem.train, (2, count)), rng.uniform(0.5, 1, count)
    x = np.empty((total + count, width), order="F")
    x[:own], x[own + count :] = problem.x[:own], problem.x[own:]
    categorical = np.isin(np.arange(width), categorical_positions(problem.columns))
    step = max(1, _BLOCK_CELLS // count)
    for block in (slice(start, start + step) for start in range(0, width, step)):
        heavier, lighter = problem.x[:, block].T[:, parents[0]], problem.x[:, block].T[:, parents[1]]
        lighter = np.where(categorical[block, None] | np.isnan(lighter), heavier, lighter)
        x[own : own + count, block] = _mix(heavier, lighter, weight).T
    y = problem.y[parents[0]]
    if problem.classes is None:
        y = _mix(y, problem.y[parents[1]], weight)

    def moved(rows: Ints) -> Ints:
        return np.where(rows < own, rows, rows + count)

    def inherited(values: Any) -> Any:
        return None if values is None else np.insert(values, own, values[parents[0]])

    return replace(
        problem,
        x=x,
        y=np.concatenate([problem.y[:own], y, problem.y[own:]]),
        train=np.concatenate([problem.train, own + np.arange(count)]),
        validation=moved(problem.validation),
        holdout=moved(problem.holdout),
        synthetic_rows=count,
        groups=inherited(problem.groups),
        times=inherited(problem.times),
        copies=inherited(problem.copies),
    )


def _mix(heavier: Floats, lighter: Floats, weight: Floats) -> Floats:
    return heavier + (1 - weight) * (lighter - heavier)


def _with_projections(problem: Problem, projection: Projection) -> Problem:
    made = projection.apply(problem.x)
    prefix, width = "projection", len(problem.columns)
    while any(column.name.startswith(prefix) for column in problem.columns):
        prefix = f"_{prefix}"
    return replace(
        problem,
        x=np.concatenate([problem.x.T, made.T]).T,
        columns=[*problem.columns, *(Column(f"{prefix} {at + 1}", "number") for at in range(made.shape[1]))],
        usable=np.concatenate([problem.usable, width + np.arange(made.shape[1])]),
        projection=projection,
    )
