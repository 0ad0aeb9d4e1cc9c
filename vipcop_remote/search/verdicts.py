"""The record of a verdict, and the bootstrap under it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.metrics import Labels, Metric

RESAMPLES = 200  # gives a standard error to within about 5%
STUDENT_95 = 1.98  # Student's t for a 95% interval from 100 to 200 samples
CELLS_AT_ONCE = 250_000  # samples times rows, which bounds the memory
FEWEST_SAMPLES_AT_ONCE = 10  # each batch of samples pays for the metric's setup, such as a sort

Verdict = Literal["better", "worse", "the same", "too little data to tell"]


@dataclass(frozen=True)
class Gain:
    """A baseline's metric, and the gain on it with a 95% interval. A positive gain is better."""

    baseline: str
    value: float
    gain: float
    low: float
    high: float
    verdict: Verdict


@dataclass(frozen=True)
class ContextSize:
    """The rows and columns of a context, or of a table."""

    rows: int
    columns: int

    @property
    def cells(self) -> int:
        return self.rows * self.columns

    def within(self, other: "ContextSize") -> "ContextSize":
        return ContextSize(min(self.rows, other.rows), min(self.columns, other.columns))

    def at_least(self, other: "ContextSize") -> "ContextSize":
        return ContextSize(max(self.rows, other.rows), max(self.columns, other.columns))

    def as_options(self) -> str:
        return f"max_rows={self.rows} and max_columns={self.columns}"

    def __str__(self) -> str:
        return f"{self.rows:,} rows by {self.columns:,} columns"


@dataclass(frozen=True)
class Subgroup:
    """The metric on the rows that share a value, or a range of values, of one column.

    Attributes:
        column: The column's name.
        label: The value or the range, as text.
        rows: How many rows have it.
        value: The metric, or None where it has none, as for AUROC on rows of one class.
        low, high: The ends of its 95% interval, or None.
        has_enough_rows: If not, the interval may be far too narrow, and nothing is flagged.
        is_weak: Whether it is clearly below the metric on all the rows, allowing for the number
            of subgroups that were looked at.
        comparisons: In a search's check, the gains on the baselines. Their verdicts make the same
            allowance, so an interval may exclude zero without one.
    """

    column: str
    label: str
    rows: int
    value: float | None
    low: float | None
    high: float | None
    has_enough_rows: bool
    is_weak: bool
    comparisons: list[Gain] = field(default_factory=list)


@dataclass(frozen=True)
class Check:
    """The final check: a context's metric on this many holdout rows, and its gains."""

    rows: int
    value: float
    comparisons: list[Gain]
    """Against contexts of the same size: "random", "balanced" and any "earlier" one."""
    forest: Gain | None = None
    """Against the local forest, which learned from the whole table."""
    delivered: str | None = None
    """The baseline that replaced the search's context, if one beat it on the validation rows."""
    subgroups: list[Subgroup] = field(default_factory=list)
    """The same on parts of the holdout, for the few columns where they differ most."""
    boosting: Gain | None = None
    """Against gradient boosting on all the training rows."""
    boosting_sample: int | None = None
    """How many rows boosting learned from, if the table was too large to give it all."""
    has_learned_columns: bool = False
    """Whether the context could hold the booster's logits. `boosting` is then what the model adds."""
    largest: Gain | None = None
    """Against the largest context at the same price, where that is clearly larger."""
    largest_size: ContextSize | None = None
    """The `max_rows` and `max_columns` that give that context."""
    largest_is_whole: bool = False
    """Whether those hold the whole table."""

    @property
    def rivals(self) -> list[Gain]:
        """The gains on what a user could do with no search: `largest` and `boosting`, if measured."""
        return [gain for gain in (self.largest, self.boosting) if gain]


def resampled(
    metric: Metric,
    y: Labels,
    answers: Sequence[Floats],
    seed: int,
    groups: Ints | None = None,
    resamples: int = RESAMPLES,
) -> Floats:
    """Bootstrap the metric.

    Args:
        metric: What to measure.
        y: The true labels.
        answers: One or more answers for the same rows.
        seed: One seed gives the same samples, which pairs them.
        groups: Rows of one group are drawn together.
        resamples: How many samples to draw.

    Returns:
        A line for each answer: its metric, and then that on each sample. A sample that holds one
        class alone gets NaN.
    """
    rng = np.random.default_rng(seed)
    values = np.full((len(answers), 1 + resamples), np.nan)
    values[:, 0] = [metric(y, answer) for answer in answers]

    group_of_row = np.arange(len(y))
    if groups is not None:
        _, group_of_row = np.unique(groups, return_inverse=True)
    group_count = int(group_of_row.max()) + 1

    step = max(FEWEST_SAMPLES_AT_ONCE, CELLS_AT_ONCE // len(y))
    for first in range(1, 1 + resamples, step):
        samples = np.arange(first, min(first + step, 1 + resamples))
        counts = np.array([_times_drawn(group_count, rng) for _ in samples], float)
        if groups is not None:
            counts = counts[:, group_of_row]
        if metric.task == "classification":
            is_mixed = np.array([(held & (y != y[held.argmax()])).any() for held in counts > 0])
            samples = samples[is_mixed]
            counts = counts[is_mixed]
        values[:, samples] = [metric.measure(y, answer, counts) for answer in answers]
    return values


def _times_drawn(count: int, rng: np.random.Generator) -> Ints:
    """How often one bootstrap sample holds each of `count` items."""
    return np.bincount(rng.integers(count, size=count), minlength=count)


def standard_error(values: Floats) -> float:
    """From `resampled` values or their differences."""
    samples = values[1:][np.isfinite(values[1:])]
    return float(samples.std(ddof=1)) if len(samples) > 1 else abs(float(values[0]))


def margin(values: Floats) -> float:
    """Half the width of a 95% interval."""
    return STUDENT_95 * standard_error(values)


def interval_of(metric: Metric, values: Floats) -> tuple[float, float, float]:
    """The metric, and the ends of its 95% interval, from `resampled` values."""
    value = float(values[0])
    half_width = margin(values)
    high = value + half_width
    return value, value - half_width, min(high, 1) if metric.is_score else high
