"""One typed table, and which of its rows serve which purpose."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.context import Floats, Ints, Task, digest
from vipcop_remote.data.frames import as_frame, as_labels, matching, some
from vipcop_remote.data.projection import Projection
from vipcop_remote.data.screen import screen
from vipcop_remote.data.target import read_target
from vipcop_remote.errors import InputError
from vipcop_remote.metrics import Labels, Metric, MetricLike, choose_metric
from vipcop_remote.schema import Column, encode, infer_columns

VALIDATION_SHARE = 0.2
MOST_VALIDATION_ROWS = 9000
_NONE = np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """`x` and `y` hold the user's own rows, then made rows, then rows given apart. All positions index them."""

    x: Floats
    y: Labels
    """Codes into `classes`, or numbers. Meaningless for a row without a label, which is in no part below."""
    classes: Labels | None
    columns: list[Column]
    target: str
    metric: Metric
    own_rows: int
    usable: Ints
    """The columns that a search may choose."""
    train: Ints
    """The rows that a search may choose."""
    validation: Ints
    holdout: Ints
    notes: tuple[str, ...]
    validation_may_differ: bool
    """False where the validation rows are a random part of the same rows as the training ones."""
    made_rows: int = 0
    projection: Projection | None = None
    """What made the last columns, if any are made."""
    kept: Ints = field(default_factory=lambda: _NONE)
    """The columns that every context must hold."""
    units: Ints | None = None
    """Where rows depend on each other, a number for each row's group or stretch of time."""
    times: Floats | None = None

    def cells(self, rows: Ints, columns: Ints, dtype: type = float) -> np.ndarray:
        """A copy of part of `x`, gathered a column at a time, which is how `x` is stored."""
        table: np.ndarray = np.empty((len(rows), len(columns)), dtype, order="F")
        for at, column in enumerate(columns):
            table[:, at] = self.x[:, column].take(rows)
        return table

    @property
    def own_train(self) -> Ints:
        return self.train[self.train < self.own_rows]

    @property
    def task(self) -> Task:
        return self.metric.task

    @property
    def own_columns(self) -> int:
        return len(self.columns) - (len(self.projection.weights) if self.projection else 0)

    @property
    def labelled(self) -> Ints:
        """The rows, own or made, that a final context may hold."""
        rows = np.concatenate([self.train, self.validation, self.holdout])
        return rows[rows < self.own_rows + self.made_rows]

    def without_made(self) -> "Problem":
        return replace(self, train=self.own_train, usable=self.usable[self.usable < self.own_columns])

    @cached_property
    def fingerprint(self) -> str:
        names = repr((self.columns, None if self.classes is None else self.classes.tolist()))
        return digest(names, self.x.T, self.y, self.train, self.validation, self.holdout)

    @cached_property
    def strata(self) -> Ints:
        """Groups that every context should cover: the classes, or ten equal stretches of the target's range."""
        if self.classes is not None:
            return self.y
        known = self.y[self.train]
        return np.digitize(self.y, np.linspace(known.min(), known.max(), 11)[1:-1])

    def class_shares(self, rows: Ints) -> Floats:
        """Each class's share of these rows. An absent class counts as half a row, so shares can be divided by."""
        assert self.classes is not None
        counts = np.maximum(np.bincount(self.y[rows], minlength=len(self.classes)), 0.5)
        return counts / counts.sum()

    def can_measure(self, rows: Ints) -> bool:
        return len(rows) > 0 and (self.classes is None or bool(np.ptp(self.y[rows])))


def build_problem(
    table: Any,
    labels: Any,
    validation: tuple[Any, Any] | None = None,
    metric: MetricLike = None,
    task: Task | None = None,
    *,
    test: tuple[Any, Any] | None = None,
    from_text: bool = False,
) -> Problem:
    """Type and check the user's data. Every labelled row of `table` is a training row until `split`."""
    frame = as_frame(table)
    series, own_rows = as_labels(labels, table), len(frame)
    if not own_rows:
        raise InputError("The table has no rows.")
    columns = infer_columns(frame)
    x, huge = encode(columns, frame)
    ends = [own_rows]
    for name, suffix, pair in (("validation", "val", validation), ("test", "test", test)):
        if pair is not None:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InputError(f"{name} must be a pair: (X_{suffix}, y_{suffix}).")
            names = list(frame.columns)
            more, also_huge = encode(columns, matching(pair[0], names, names, f"X_{suffix}"))
            x, huge = np.concatenate([x, more]), list(dict.fromkeys(huge + also_huge))
            series = pd.concat([series, as_labels(pair[1], pair[0], f"y_{suffix}")]).rename(series.name)
        ends.append(len(x))
    target = read_target(series, metric, task, from_text=from_text)
    classify = target.classes is not None
    usable, notes = screen(frame, columns, x[:own_rows], target.values[:own_rows], classify)
    labelled = np.flatnonzero(~np.isnan(target.values))
    if huge:
        notes.append(f"Infinite values and those beyond 3.4e38 are treated as missing, in {some(huge)}.")
    if len(labelled) < len(x):
        notes.append(f"Rows left out for a missing label: {len(x) - len(labelled):,}.")
    y = np.nan_to_num(target.values).astype(np.int64 if classify else float)
    train, given, held = np.split(labelled, np.searchsorted(labelled, ends[:2]))
    if len(np.unique(y[train])) < 2:
        raise InputError(f"The target {target.name!r} has only one class or value in the training rows.")
    chosen = choose_metric(metric, y[labelled], target.classes)
    problem = Problem(
        x,
        y,
        target.classes,
        columns,
        target.name,
        chosen,
        own_rows,
        usable,
        train,
        given,
        held,
        (*notes,),
        validation is not None,
    )
    for name, pair, rows in (("validation", validation, given), ("test", test, held)):
        if pair is not None and not problem.can_measure(rows):
            found = "only one class" if len(rows) else "no labels"
            raise InputError(f"The {name} rows have {found}, so they cannot tell contexts apart.")
    return problem


def split(problem: Problem, rng: np.random.Generator) -> Problem:
    """Set validation rows aside unless the user gave some, and keep half of them out of the search as a holdout."""
    train, aside = problem.train, problem.validation
    if not len(aside):
        share = min(VALIDATION_SHARE, MOST_VALIDATION_ROWS / len(train))
        aside, train = _cut(problem, train, share, rng)
    if not problem.can_measure(aside):
        raise InputError(
            "Too few rows to validate on: at least two classes need two rows or more. "
            "Add rows, or pass validation rows of your own."
        )
    if len(problem.holdout):
        return replace(problem, train=train, validation=aside)
    holdout, validation = _cut(problem, aside, 0.5, rng)
    if not problem.can_measure(holdout):
        holdout, validation = _NONE, aside
    return replace(problem, train=train, validation=validation, holdout=holdout)


def _cut(problem: Problem, rows: Ints, share: float, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """A stratified `share` of the rows, and the rest. A class with two rows or more is in both."""
    rows = rng.permutation(rows)
    strata = problem.strata[rows]
    taken = np.zeros(len(rows), bool)
    for stratum, count in enumerate(np.bincount(strata)):
        taken[np.flatnonzero(strata == stratum)[: min(max(round(count * share), 1), count // 2)]] = True
    return np.sort(rows[taken]), np.sort(rows[~taken])
