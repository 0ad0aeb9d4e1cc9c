"""Paired intervals for the difference between two sets of answers, and what they allow us to say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from vipcop_remote.context import Floats, Ints
from vipcop_remote.metrics import Labels, Metric

RESAMPLES = 200
CELLS_AT_ONCE, FEWEST_AT_ONCE = 250_000, 10  # of samples by rows, and of samples
FEWEST_ROWS, FEWEST_UNITS = 30, 8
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


def independent(y: Labels, units: Ints | None) -> int:
    """The rows that an interval rests on. It is 0 where they fall in so few units that it cannot be trusted."""
    return len(y) if units is None or len(np.unique(units)) >= FEWEST_UNITS else 0


def margin(values: Floats) -> float:
    """Half the width of a 95% interval, from `resampled` values or their differences."""
    samples = values[1:][np.isfinite(values[1:])]
    return 1.98 * float(samples.std(ddof=1)) if len(samples) > 1 else abs(float(values[0]))


def interval_of(metric: Metric, values: Floats) -> tuple[float, float, float]:
    """The metric, and the ends of its 95% interval, from `resampled` values."""
    value, half = float(values[0]), margin(values)
    return value, value - half, min(value + half, 1) if metric.is_score else value + half


def gain_on(metric: Metric, name: str, own: Floats, baseline: Floats, rows: int) -> Gain:
    """Two are "the same" if the interval lies within 0.01 of zero, or within 2% for a loss or a user's metric."""
    differences = metric.sign * (own - baseline)
    gain, half = float(differences[0]), margin(differences)
    trivial = 0.01 if metric.is_score else 0.02 * abs(baseline[0])
    verdict: Verdict = "too little data to tell"
    if rows >= FEWEST_ROWS and np.isfinite(differences).mean() > 0.5:
        if abs(gain) > half:
            verdict = "better" if gain > 0 else "worse"
        elif abs(gain) + half <= trivial:
            verdict = "the same"
    return Gain(name, float(baseline[0]), gain, gain - half, gain + half, verdict)
