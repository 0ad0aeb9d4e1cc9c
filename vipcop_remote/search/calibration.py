"""From a context's raw answers to honest probabilities, and to the decision that suits the metric.

Choosing rows changes the class shares and drops noisy rows, so the model's probabilities are shifted and too sure.
The correction is softmax(slope * log(answer + floor) + offsets). With no validation answers it only undoes the
change of shares, and a weak prior holds it near that when there are few.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from vipcop_remote.context import Floats, Ints
from vipcop_remote.data.problem import Problem

FLOORS = (1e-6, 1e-3, 3e-2)  # many models say exactly 0 where they mean "unlikely"


@dataclass(frozen=True)
class Calibration:
    slope: float
    floor: float
    offsets: list[float]
    decision_weights: list[float]
    """`predict` gives the class with the largest probability times weight."""

    def probabilities(self, answer: Floats) -> Floats:
        return softmax(self.slope * np.log(answer + self.floor) + self.offsets, axis=1)

    def decision_scores(self, answer: Floats) -> Floats:
        return self.probabilities(answer) * self.decision_weights


def calibrate(problem: Problem, context_rows: Ints, evidence: tuple[Ints, Floats] | None) -> Calibration | None:
    """The calibration for a context, from its answers about validation rows if there are any. None for regression."""
    if problem.classes is None:
        return None
    metric, shares = (
        problem.metric,
        problem.class_shares(np.concatenate([problem.own_train, problem.validation])),
    )
    held = np.log(problem.class_shares(context_rows))
    weights = shares ** -(metric.balance if metric.on_labels else 0)
    if evidence is None:
        return Calibration(1.0, 1e-12, (np.log(shares) - held).tolist(), weights.tolist())
    y, answer = problem.y[evidence[0]], evidence[1]
    fits = [(*_fit(np.log(answer + floor) - held, y, np.log(shares)), floor) for floor in FLOORS]
    _, slope, shifts, floor = min(fits, key=lambda fit: fit[0])
    fitted = Calibration(slope, floor, (np.log(shares) + shifts - slope * held).tolist(), weights.tolist())
    if metric.custom and metric.on_labels:  # how such a metric weighs the classes can only be tried
        tried = [replace(fitted, decision_weights=(shares**-power).tolist()) for power in np.linspace(0, 1, 5)]
        return max(tried, key=lambda each: metric.sign * metric(y, each.decision_scores(answer)))
    return fitted


def _fit(evidence: Floats, y: Ints, prior: Floats) -> tuple[float, float, Floats]:
    """The penalised log loss, slope and shifts of softmax(slope * evidence + prior + shifts)."""
    start, evidence = np.append(1.0, np.zeros(len(prior))), np.ascontiguousarray(evidence.T)
    own = np.append(evidence[y, np.arange(len(y))].sum(), np.bincount(y, minlength=len(prior)))

    def loss(guess: Floats) -> tuple[float, Floats]:
        logits = guess[0] * evidence + (prior + guess[1:])[:, None]
        peak = logits.max(0)
        said = np.exp(logits - peak)
        said /= (total := said.sum(0))
        misfit = (np.log(total) + peak).sum() - own @ guess - own[1:] @ prior
        gradient = np.append(np.vdot(said, evidence), said.sum(1)) - own + guess - start
        return misfit + ((guess - start) ** 2).sum() / 2, gradient

    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(0.01, None)] + [(None, None)] * len(prior))
    return found.fun, float(found.x[0]), found.x[1:]
