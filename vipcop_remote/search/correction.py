"""Calibration for regression: a straight line from a context's answers to predictions.

Why: a model answers with a mean, which suits a squared error. A mean absolute error wants the
median, and a pinball loss another quantile. A chosen context is also no fair sample, so its answers
may be too high, too low or too flat. The correction is

    prediction = slope * answer + offset

It is fitted on the validation answers for the run's own metric, and costs no call. The slope is
positive, so the order of the predictions is the model's. It is shrunk towards no correction, and is
dropped where its gain could be luck.
"""

from dataclasses import dataclass

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem

FEWEST_ROWS = 20  # two parameters would follow the noise of fewer
MOST_LOG_SLOPE = 3.0  # a slope stays between 1/20 and 20
FIRST_STEP = 0.3  # in the logarithm of the slope, and in typical errors of the model
LAST_STEP = 0.01  # a closer fit would only follow noise
MOST_EVALUATIONS = 100  # a user's metric may take milliseconds for each
JACKKNIFE_PARTS = 20


@dataclass(frozen=True)
class Correction:
    """The terms of the formula above. Run folders hold them under these names."""

    slope: float
    offset: float
    lowest: float
    """The lowest label. No answer is pushed below it, so that an amount does not turn negative."""

    def apply(self, answer: Floats) -> Floats:
        return np.maximum(self.slope * answer + self.offset, np.minimum(answer, self.lowest))


def fit_correction(problem: Problem, rows: Ints, answer: Floats) -> Correction | None:
    """The best correction of this answer about validation rows, or None if none clearly helps."""
    from scipy.optimize import minimize  # predicting needs none of it

    if len(rows) < FEWEST_ROWS or problem.measure(rows, answer) is None:
        return None
    metric = problem.metric
    y = problem.y[rows]
    lowest = float(min(y.min(), problem.y[problem.original_train].min()))
    centre = float(answer.mean())
    typical_error = float(np.abs(y - answer).mean())

    def correction_at(parameters: Floats) -> Correction:
        """The line turns about the mean answer, so that its two parameters hardly interact."""
        log_slope, shift = parameters
        slope = float(np.exp(np.clip(log_slope, -MOST_LOG_SLOPE, MOST_LOG_SLOPE)))
        return Correction(slope, float((1 - slope) * centre + shift * typical_error), lowest)

    def loss(parameters: Floats) -> float:
        value = problem.measure(rows, correction_at(parameters).apply(answer))
        return np.inf if value is None else -metric.sign * value

    # Nelder-Mead needs no gradient, which a user's metric does not give.
    options = {
        "initial_simplex": [[0, 0], [FIRST_STEP, 0], [0, FIRST_STEP]],
        "xatol": LAST_STEP,
        "fatol": np.inf,
        "maxfev": MOST_EVALUATIONS,
    }
    best = minimize(loss, np.zeros(2), method="Nelder-Mead", options=options).x
    gain = loss(np.zeros(2)) - loss(best)
    error = _error_of_gain(problem, rows, correction_at(best).apply(answer), answer)
    if not gain > error:
        return None
    # As James and Stein shrink: by the share of the squared gain that noise would explain.
    return correction_at(best * (1 - (error / gain) ** 2))


def _error_of_gain(problem: Problem, rows: Ints, corrected: Floats, answer: Floats) -> float:
    """The standard error of the gain, by a jackknife that leaves out rows of a group together."""
    clusters = problem.clusters_of(rows)
    numbers = np.unique(rows if clusters is None else clusters, return_inverse=True)[1]
    parts = numbers % JACKKNIFE_PARTS
    if not parts.any():  # a single group says nothing of how groups differ
        parts = np.arange(len(rows)) % JACKKNIFE_PARTS
    counts = (parts != np.unique(parts)[:, None]).astype(float)
    y = problem.y[rows]
    gains = problem.metric.measure(y, corrected, counts) - problem.metric.measure(y, answer, counts)
    gains = gains[np.isfinite(gains)]
    return float(np.sqrt((len(gains) - 1) * gains.var())) if len(gains) > 1 else np.inf
