"""One typed table, and which of its rows serve which purpose."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints, Task, digest
from vipcop_remote.core.metrics import Labels, Metric
from vipcop_remote.core.schema.columns import Column
from vipcop_remote.data.boosted_trees import BoostedTrees
from vipcop_remote.data.projection import Projection
from vipcop_remote.data.roles import Roles

NONE = np.zeros(0, np.int64)
ROWS_FOR_DECILES = 10_000


class Encoding(NamedTuple):
    """The target encoding of one column."""

    twin: int
    """The position of the column that holds it."""
    column: Column
    """What turns new cells into it."""


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """An encoded table, its labels, and its split.

    `x` and `y` hold the original rows, then any synthetic rows, then the rows of any validation
    and test tables that the user gave. The original columns likewise come before synthetic ones,
    and the twins that hold target encodings are last. Every array of positions indexes `x`.
    """

    x: Floats
    y: Labels
    """Codes into `classes`, or numbers. An unlabelled row has 0, and is in no part of the split."""
    classes: Labels | None
    columns: list[Column]
    target: str
    metric: Metric
    original_rows: int
    usable: Ints
    """The columns that a search may choose."""
    train: Ints
    """The rows that a search may choose."""
    validation: Ints
    """The rows on which a search scores its contexts."""
    holdout: Ints
    """The rows that only the final check sees."""
    notes: tuple[str, ...]
    validation_may_differ: bool
    """False where the validation rows are a random part of the same rows as the training ones."""
    synthetic_rows: int = 0
    projection: Projection | None = None
    """What computes the synthetic columns, if there are any."""
    boosted: BoostedTrees | None = None
    """What computes a booster's logits, if they are columns. They come after the projections."""
    roles: Roles = field(default_factory=Roles)
    kept: Ints = field(default_factory=lambda: NONE)
    """The columns that every context must hold."""
    groups: Ints | None = None
    """Where rows depend on each other, a number for each row's group or block of time."""
    times: Floats | None = None
    ids: pd.Series | None = None
    """One for each of the original rows."""
    copies: Ints | None = None
    """If some rows are duplicates, the position of the first row that equals each row."""
    target_column: Column | None = None
    """For regression, how the labels were parsed."""
    encodings: dict[int, Encoding] = field(default_factory=dict)
    """By the position of the column whose place each may take. No twin is in `usable`."""
    all_categories: dict[int, tuple[Column, Floats]] = field(default_factory=dict)
    """The columns whose rare categories `x` lacks, and their codes."""

    def encoded(self, columns: Ints) -> Ints:
        """These columns, with each that has a twin replaced by it."""
        twins = np.arange(len(self.columns))
        twins[list(self.encodings)] = [encoding.twin for encoding in self.encodings.values()]
        return twins[columns]

    def sources(self, columns: Ints) -> Ints:
        """The reverse of `encoded`."""
        return np.array([*range(self.width), *self.encodings], np.int64)[columns]

    def whole_column(self, position: int) -> tuple[Column, Floats]:
        """A column and its cells, with its rare categories too."""
        return self.all_categories.get(position, (self.columns[position], self.x[:, position]))

    def cells(self, rows: Ints, columns: Ints, dtype: type = float) -> np.ndarray:
        """A copy of part of `x`, gathered a column at a time, which is how `x` is stored."""
        table: np.ndarray = np.empty((len(rows), len(columns)), dtype, order="F")
        for at, column in enumerate(columns):
            table[:, at] = self.x[:, column].take(rows)
        return table

    @property
    def original_train(self) -> Ints:
        return self.train[self.train < self.original_rows]

    @property
    def task(self) -> Task:
        return self.metric.task

    @property
    def width(self) -> int:
        """The columns that a result numbers: all but the twins."""
        return len(self.columns) - len(self.encodings)

    @property
    def has_learned_columns(self) -> bool:
        return self.boosted is not None

    @property
    def first_logit(self) -> int:
        """Where a booster's logits begin. They run up to `width`."""
        return self.width - (len(self.boosted.roots) if self.boosted else 0)

    @property
    def original_columns(self) -> int:
        return self.first_logit - (len(self.projection.weights) if self.projection else 0)

    @property
    def labelled(self) -> Ints:
        """The rows, original or synthetic, that a final context may hold."""
        rows = np.concatenate([self.train, self.validation, self.holdout])
        return rows[rows < self.original_rows + self.synthetic_rows]

    def without_synthetic(self) -> "Problem":
        encoded = np.fromiter(self.encodings, np.int64)  # with learned columns, they are not usable
        usable = np.union1d(self.usable[self.usable < self.original_columns], encoded)
        return replace(self, train=self.original_train, usable=usable)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the table and its split. A saved run resumes only if this is unchanged."""
        names = repr((self.columns[: self._unfitted_columns], None if self.classes is None else self.classes.tolist()))
        return digest(
            names,
            self.x[:, : self._unfitted_columns].T,
            self.y,
            self.train,
            self.validation,
            self.holdout,
            *(each for each in (self.groups, self.times) if each is not None),
        )

    def fingerprint_for(self, columns: Ints) -> str:
        """A hash of all that a call with these columns depends on."""
        return self.fingerprint if columns.max() < self._unfitted_columns else self._whole_fingerprint

    @cached_property
    def _whole_fingerprint(self) -> str:
        return digest(self.fingerprint, self.x[:, self._unfitted_columns :].T)

    @property
    def _unfitted_columns(self) -> int:
        """Those after them are fitted to the labels. If a new version fits others, a run still resumes."""
        return self.original_columns if self.has_learned_columns else self.width

    @cached_property
    def strata(self) -> Ints:
        """Each row's stratum: its class, or its decile of a numeric target.

        Equal values share the decile of their middle rank, so that a target that is mostly zero
        still has two strata.
        """
        if self.classes is not None:
            return self.y
        known = np.sort(self.y[self.train[:: 1 + len(self.train) // ROWS_FOR_DECILES]])
        middle_rank = (known.searchsorted(self.y, "left") + known.searchsorted(self.y, "right")) / 2
        return np.minimum(middle_rank * 10 // len(known), 9).astype(np.int64)

    def class_shares(self, rows: Ints) -> Floats:
        """Each class's share of these rows. An absent class counts as half a row, so none is 0."""
        assert self.classes is not None
        counts = np.maximum(np.bincount(self.y[rows], minlength=len(self.classes)), 0.5)
        return counts / counts.sum()

    def groups_of(self, rows: Ints) -> Ints | None:
        return None if self.groups is None else self.groups[rows]

    def clusters_of(self, rows: Ints) -> Ints | None:
        """What a bootstrap must resample whole: groups, blocks of time, or a row and its copies."""
        clusters = self.copies if self.groups is None else self.groups
        return None if clusters is None else clusters[rows]

    def can_measure(self, rows: Ints) -> bool:
        """Whether there are any rows and, in classification, at least two classes among them."""
        return len(rows) > 0 and (self.classes is None or bool(np.ptp(self.y[rows])))

    def measure(self, rows: Ints, answer: Floats) -> float | None:
        """The metric of an answer about these rows, if it has a value there."""
        value = self.metric(self.y[rows], answer) if self.can_measure(rows) else np.nan
        return value if np.isfinite(value) else None
