"""The record of a verdict, and the bootstrap under it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.metrics import Labels, Metric

RESAMPLES = 200
CELLS_AT_ONCE, FEWEST_AT_ONCE = 250_000, 10  # of samples by rows, and of samples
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
class Check:
    rows: int
    value: float
    comparisons: list[Gain]
    forest: Gain | None = None
    """Against the local forest, which learned from the whole table."""
    delivered: str | None = None
    """The baseline that took the place of the search's own context, if one beat it on the validation rows."""


def resampled(metric: Metric, y: Labels, answers: Sequence[Floats], seed: int, units: Ints | None = None) -> Floats:
    """For each answer, the metric and then its value on each bootstrap sample, or NaN where that has one class.

    One seed gives the same samples, which pairs them. Rows of one of the `units` are drawn together.
    """
    rng, values = np.random.default_rng(seed), np.full((len(answers), 1 + RESAMPLES), np.nan)
    values[:, 0] = [metric(y, answer) for answer in answers]
    unit = np.arange(len(y)) if units is None else np.unique(units, return_inverse=True)[1]
    count, step = int(unit.max()) + 1, max(FEWEST_AT_ONCE, CELLS_AT_ONCE // len(y))
    for first in range(1, 1 + RESAMPLES, step):
        samples = np.arange(first, min(first + step, 1 + RESAMPLES))
        counts = np.array([np.bincount(rng.integers(count, size=count), minlength=count) for _ in samples], float)
        counts = counts if units is None else counts[:, unit]
        if metric.task == "classification":
            mixed = np.array([(held & (y != y[held.argmax()])).any() for held in counts > 0])
            samples, counts = samples[mixed], counts[mixed]
        values[:, samples] = [metric.measure(y, answer, counts) for answer in answers]
    return values


def standard_error(values: Floats) -> float:
    """From `resampled` values or their differences."""
    samples = values[1:][np.isfinite(values[1:])]
    return float(samples.std(ddof=1)) if len(samples) > 1 else abs(float(values[0]))


def margin(values: Floats) -> float:
    """Half the width of a 95% interval."""
    return 1.98 * standard_error(values)


def interval_of(metric: Metric, values: Floats) -> tuple[float, float, float]:
    """The metric, and the ends of its 95% interval, from `resampled` values."""
    value, half = float(values[0]), margin(values)
    return value, value - half, min(value + half, 1) if metric.is_score else value + half
