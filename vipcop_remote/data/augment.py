"""Synthetic rows and columns, as extra candidates for a search (the paper's Saug and Faug)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.columns import Column, categorical_positions
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.projection import Projection
from vipcop_remote.errors import InputError, whole_number

MOST_CELLS = 500_000_000  # 4 GB
_BLOCK_CELLS = 4_000_000  # rows are mixed a few columns at a time, so that the copies stay small


@dataclass(frozen=True)
class Augment:
    """How many candidates a search should have. Synthetic ones make up what the table lacks.

    Args:
        rows: Add mixtures of two training rows (mixup) until there are this many rows.
        columns: Add random projections of the columns until there are this many columns.
        learned: Add a booster's out-of-fold logits, and for a wide table supervised projections.

    Raises:
        InputError: A count is negative or not a whole number, or is given with `learned`.

    Example:
        >>> from vipcop_remote import Budget, optimize
        >>> X = np.random.default_rng(0).normal(size=(100, 3))
        >>> options = {"max_rows": 40, "budget": Budget(calls=8)}
        >>> result = optimize(X, X[:, 0] > 0, augment=Augment(columns=5), **options)
        >>> int(result.made.columns.sum())
        2
    """

    rows: int = 0
    columns: int = 0
    learned: bool = False

    def __post_init__(self) -> None:
        whole_number("Augment's rows", self.rows, least=0)
        whole_number("Augment's columns", self.columns, least=0)
        if self.learned and (self.rows or self.columns):
            raise InputError("Learned columns cannot be combined with synthetic rows or random projections.")

    @property
    def recorded(self) -> dict[str, Any]:
        """As a run's settings hold it. Their hash names its folder, so `learned` is there only if set."""
        return {"rows": self.rows, "columns": self.columns} | ({"learned": True} if self.learned else {})


PRESETS = {
    "rows": Augment(rows=50_000),
    "columns": Augment(columns=100),
    "both": Augment(rows=50_000, columns=100),
    "learned": Augment(learned=True),
}


def choose_augment(augment: Any) -> Augment:
    """From what a user passes as `augment`: an `Augment`, a preset's name, or None."""
    if augment is None or isinstance(augment, Augment):
        return augment or Augment()
    if not isinstance(augment, str) or augment not in PRESETS:
        choices = ", ".join(PRESETS)
        raise InputError(f"Unknown augmentation {augment!r}. Choose from {choices}, or pass an Augment.")
    return PRESETS[augment]


def augmented(problem: Problem, augment: Augment, rng: np.random.Generator) -> Problem:
    """Add synthetic rows and columns to a split problem. Only training rows go into them."""
    rows = max(0, augment.rows - len(problem.train))
    columns = max(0, augment.columns - len(problem.usable))
    cells = (len(problem.x) + rows) * (len(problem.columns) + columns)
    if rows and cells > MOST_CELLS:
        raise InputError(f"Augmenting would make {cells:,} cells, and the limit is {MOST_CELLS:,}. Ask for fewer rows.")
    # The projection is fitted before any row is added, and applied after.
    projection = None
    if columns:
        projection = Projection.draw(problem.x, problem.train, problem.usable, columns, rng)
    if rows:
        problem = _with_mixed_rows(problem, rows, rng)
    if projection is None:
        return problem
    return replace(with_columns(problem, {"projection": projection.apply(problem.x)}), projection=projection)


def _with_mixed_rows(problem: Problem, count: int, rng: np.random.Generator) -> Problem:
    """A row takes its class, categories and missing values from the heavier of its two parents."""
    heavy_parents, light_parents = rng.choice(problem.train, (2, count))
    weight = rng.uniform(0.5, 1, count)
    first = problem.original_rows  # the new rows go here, before any validation or test table
    total, width = problem.x.shape

    x = np.empty((total + count, width), order="F")
    x[:first] = problem.x[:first]
    x[first + count :] = problem.x[first:]
    is_categorical = np.isin(np.arange(width), categorical_positions(problem.columns))
    step = max(1, _BLOCK_CELLS // count)
    for start in range(0, width, step):
        block = slice(start, start + step)
        heavy = problem.x[:, block].T[:, heavy_parents]
        light = problem.x[:, block].T[:, light_parents]
        light = np.where(is_categorical[block, None] | np.isnan(light), heavy, light)
        x[first : first + count, block] = _mix(heavy, light, weight).T
    y = problem.y[heavy_parents]
    if problem.classes is None:
        y = _mix(y, problem.y[light_parents], weight)

    def moved(rows: Ints) -> Ints:
        return np.where(rows < first, rows, rows + count)

    def inherited(values: Any) -> Any:
        return None if values is None else np.insert(values, first, values[heavy_parents])

    return replace(
        problem,
        x=x,
        y=np.concatenate([problem.y[:first], y, problem.y[first:]]),
        train=np.concatenate([problem.train, first + np.arange(count)]),
        validation=moved(problem.validation),
        holdout=moved(problem.holdout),
        synthetic_rows=count,
        groups=inherited(problem.groups),
        times=inherited(problem.times),
        copies=inherited(problem.copies),
        all_categories={at: (whole, inherited(codes)) for at, (whole, codes) in problem.all_categories.items()},
    )


def _mix(heavy: Floats, light: Floats, weight: Floats) -> Floats:
    return heavy + (1 - weight) * (light - heavy)


def with_columns(problem: Problem, cells: dict[str, Floats]) -> Problem:
    """Add candidate columns, which are named for their kind and numbered. The twins stay last."""
    made = []
    for prefix, table in cells.items():
        while any(column.name.startswith(prefix) for column in problem.columns):
            prefix = f"_{prefix}"
        made += [Column(f"{prefix} {at + 1}", "number") for at in range(table.shape[1])]
    width = problem.width
    parts = [problem.x[:, :width], *cells.values(), problem.x[:, width:]]
    return replace(
        problem,
        x=np.concatenate([part.T for part in parts]).T,  # keeps it in column-major order
        columns=[*problem.columns[:width], *made, *problem.columns[width:]],
        usable=np.concatenate([problem.usable, width + np.arange(len(made))]),
        encodings={at: each._replace(twin=each.twin + len(made)) for at, each in problem.encodings.items()},
    )
