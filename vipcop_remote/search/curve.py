"""Between two classes: a rising curve from a model's log-odds to calibrated log-odds.

Why: one slope suits the bulk of the rows, and people act on the few at the top. A model whose
context holds many of a rare class is sure of far too many rows. The slope that mends those then
flattens the differences among the surest, and gives the top 2% hardly more than the top 5%.

The curve is straight between knots, which lie closer together towards both ends. It starts from the
one-slope calibration, and a normal prior keeps each of its rises near that. It rises everywhere, so
the ranking is the model's.
"""

from dataclasses import dataclass

import numpy as np

from vipcop_remote.core.context import Floats, Ints

# The shares of the validation rows that lie below each knot.
KNOT_SHARES = (0, 0.005, 0.02, 0.05, 0.1, 0.2, 0.5, 0.8, 0.9, 0.95, 0.98, 0.995, 1)
FLOOR = 1e-30  # only keeps the logarithm finite, in single precision too
TILT = 1e-4  # a slope that is added everywhere, so that no two answers become a tie
PRIOR_SPREAD = 0.5  # in log-odds: how far a rise is expected to be from the one-slope fit's
MOST_EXTRA_SLOPE = 20.0  # a steeper curve would magnify a model's rounding errors
LEAST_GAIN = 1.0  # in penalised log-likelihood; a smaller gain could be luck
FEWEST_ROWS = 30  # of each class


@dataclass(frozen=True)
class Curve:
    """The model's log-odds of the second class at each knot, and the calibrated log-odds there."""

    knots: list[float]
    heights: list[float]

    def probabilities(self, answer: Floats) -> Floats:
        raw = log_odds(answer)
        calibrated = np.interp(raw, self.knots, self.heights) + TILT * raw
        return 1 / (1 + np.exp(np.column_stack([calibrated, -calibrated])))


def log_odds(probabilities: Floats) -> Floats:
    return np.log(probabilities[:, 1] + FLOOR) - np.log(probabilities[:, 0] + FLOOR)


def fit_curve(answer: Floats, y: Ints, start: Floats) -> Curve | None:
    """The curve for these validation answers, or None unless it is clearly better than `start`.

    Args:
        answer: The model's own probabilities of two classes.
        y: The true classes.
        start: The same probabilities after the one-slope calibration.
    """
    from scipy.optimize import minimize  # predicting needs none of it
    from scipy.special import expit

    raw = log_odds(answer)
    knots = np.unique(np.quantile(raw, KNOT_SHARES, method="nearest"))
    if np.bincount(y, minlength=2).min() < FEWEST_ROWS or len(knots) < 3:
        return None
    order = raw.argsort()
    straight = log_odds(start)
    heights = np.interp(knots, raw[order], straight[order]) - TILT * knots

    # The parameters are the first height, and then the rise from each knot to the next.
    widths = np.diff(knots)
    ramps = np.clip((raw[:, None] - knots[:-1]) / widths, 0, 1)
    design = np.column_stack([np.ones(len(y)), ramps])
    rises = np.maximum(np.diff(heights), 0)
    expected = np.append(heights[0], rises)

    def log_loss(logits: Floats) -> float:
        return float(np.logaddexp(0, logits).sum() - logits @ y)

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        logits = design @ parameters + TILT * raw
        distance = (parameters - expected) / PRIOR_SPREAD
        gradient = (expit(logits) - y) @ design + distance / PRIOR_SPREAD
        return log_loss(logits) + distance @ distance / 2, gradient

    bounds = [(None, None), *((0, most) for most in rises + MOST_EXTRA_SLOPE * widths)]
    found = minimize(loss_and_gradient, expected, jac=True, method="SLSQP", bounds=bounds)
    if not found.fun < log_loss(straight) - LEAST_GAIN:
        return None
    return Curve(knots.tolist(), np.cumsum(found.x).tolist())
