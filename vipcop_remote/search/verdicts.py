"""Paired intervals for the difference between two sets of answers, and what they allow us to say."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from vipcop_remote.context import Floats, Ints
from vipcop_remote.metrics import Labels, Metric

RESAMPLES = 200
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


def resampled(metric: Metric, y: Labels, scores: Floats, seed: int, units: Ints | None = None) -> Floats:
    """The metric, and then its value on each bootstrap sample. One seed gives the same samples, which pairs them.

    Rows of one of the `units` depend on each other, so they are drawn together.
    """
    members = None if units is None else [np.flatnonzero(units == each) for each in np.unique(units)]
    rng, values = np.random.default_rng(seed), np.full(1 + RESAMPLES, np.nan)
    values[0] = metric(y, scores)
    for at in range(1, len(values)):
        rows = rng.integers(len(members or y), size=len(members or y))
        if members:
            rows = np.concatenate([members[each] for each in rows])
        if metric.task == "regression" or np.ptp(y[rows]):
            try:
                values[at] = metric(y[rows], scores[rows])
            except ValueError:  # a user's function may insist on a class that this sample lacks
                continue
    return values


def independent(y: Labels, units: Ints | None) -> int:
    """The rows that an interval rests on. It is 0 where they fall in so few units that it cannot be trusted."""
    return len(y) if units is None or len(np.unique(units)) >= FEWEST_UNITS else 0


def margin(values: Floats) -> float:
    """Half the width of a 95% interval, from `resampled` values or their differences."""
    samples = values[1:][np.isfinite(values[1:])]
    return 1.98 * float(samples.std(ddof=1)) if len(samples) > 1 else abs(float(values[0]))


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
