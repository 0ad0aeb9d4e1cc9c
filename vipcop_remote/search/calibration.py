"""From a context's raw answers to honest probabilities, and to the decision that suits the metric.

Choosing rows changes the class shares and drops noisy rows, so the model's probabilities are shifted and too sure.
The correction is softmax(slope * log(answer + floor) + offsets). With no validation answers it only undoes the
change of shares, and a weak prior holds it near that when there are few.
"""

from dataclasses import dataclass, replace

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.metrics import Metric
from vipcop_remote.data.problem import Problem

FLOORS = (1e-6, 1e-3, 3e-2)  # many models say exactly 0 where they mean "unlikely"
LEAST_SLOPE = 0.01
THRESHOLD_ODDS = (2.0, 1 / 2, 4.0, 1 / 4, 10.0, 1 / 10, 30.0, 1 / 30)


@dataclass(frozen=True)
class Calibration:
    slope: float
    floor: float
    offsets: list[float]
    decision_weights: list[float]
    """`predict` gives the class with the largest probability times weight."""

    def probabilities(self, answer: Floats) -> Floats:
        logits = self.slope * np.log(answer + self.floor) + self.offsets
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def decision_scores(self, answer: Floats) -> Floats:
        return self.probabilities(answer) * self.decision_weights

    def deciding(self, shares: Floats, balance: float) -> "Calibration":
        """With the decisions that suit a metric which evens out classes of these shares this far."""
        return replace(self, decision_weights=(shares**-balance).tolist())


def as_delivered(metric: Metric, calibration: Calibration | None, answer: Floats) -> Floats:
    """What the metric would see of this answer."""
    if calibration is None or not len(answer):
        return answer
    return calibration.decision_scores(answer) if metric.on_labels else calibration.probabilities(answer)


def calibrated_score(
    problem: Problem, context_rows: Ints, evidence: tuple[Ints, Floats]
) -> tuple[Floats, float | None]:
    """Answers about validation rows, calibrated on themselves, and the metric that they would then be given."""
    (rows, answer), calibration = evidence, calibrate(problem, context_rows, evidence)
    value = problem.measure(rows, as_delivered(problem.metric, calibration, answer))
    return calibration.probabilities(answer) if calibration else answer, value


def calibrate(problem: Problem, context_rows: Ints, evidence: tuple[Ints, Floats] | None) -> Calibration | None:
    """The calibration for a context, from its answers about validation rows if there are any. None for regression."""
    if problem.classes is None:
        return None
    shares = problem.class_shares(np.concatenate([problem.original_train, problem.validation]))
    metric, held = problem.metric, np.log(problem.class_shares(context_rows))
    balance = metric.balance if metric.on_labels else 0
    unfitted = Calibration(1.0, 1e-12, (np.log(shares) - held).tolist(), []).deciding(shares, balance)
    if evidence is None:
        return unfitted
    y, answer = problem.y[evidence[0]], evidence[1]
    fits = [(*_fit(np.log(answer + floor) - held, y, np.log(shares)), floor) for floor in FLOORS]
    _, slope, shifts, floor = min(fits, key=lambda fit: fit[0])
    fitted = replace(unfitted, slope=slope, floor=floor, offsets=(np.log(shares) + shifts - slope * held).tolist())
    if metric.custom and metric.on_labels:
        return _with_best_decisions(fitted, metric, shares, y, answer)
    return fitted


def _with_best_decisions(fitted: Calibration, metric: Metric, shares: Floats, y: Ints, answer: Floats) -> Calibration:
    """How a user's metric weighs the classes can only be found by trying."""
    tried = [fitted.deciding(shares, power) for power in np.linspace(0, 1, 5)]
    if len(shares) == 2:  # a lopsided cost moves the threshold, even between classes of equal size
        tried += [replace(fitted, decision_weights=[1.0, odds]) for odds in THRESHOLD_ODDS]
    values = [metric.sign * metric(y, each.decision_scores(answer)) for each in tried]
    return tried[int(np.nan_to_num(values, nan=-np.inf).argmax())]


def _fit(evidence: Floats, y: Ints, prior: Floats) -> tuple[float, float, Floats]:
    """The penalised log loss, slope and shifts of softmax(slope * evidence + prior + shifts)."""
    from scipy.optimize import minimize  # predicting needs none of it

    start, evidence = np.append(1.0, np.zeros(len(prior))), np.ascontiguousarray(evidence.T)
    own = np.append(evidence[y, np.arange(len(y))].sum(), np.bincount(y, minlength=len(prior)))
    # Steps are in rough standard errors, without which rare classes take many times as many.
    scale = (1 + np.append(len(y), own[1:]) / 10) ** -0.5

    def at(step: Floats) -> Floats:
        guess = start + step * scale
        guess[1:] -= guess[1:].mean()  # a shift of every class changes nothing but the penalty
        return guess

    def loss(step: Floats) -> tuple[float, Floats]:
        guess = at(step)
        logits = guess[0] * evidence + (prior + guess[1:])[:, None]
        peak = logits.max(0)
        said = np.exp(logits - peak)
        said /= (total := said.sum(0))
        misfit = (np.log(total) + peak).sum() - own @ guess - own[1:] @ prior
        gradient = np.append(np.vdot(said, evidence), said.sum(1)) - own + guess - start
        return misfit + ((guess - start) ** 2).sum() / 2, gradient * scale

    bounds = [((LEAST_SLOPE - 1) / scale[0], None)] + [(None, None)] * len(prior)
    found = minimize(loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", bounds=bounds, options={"gtol": 0.05})
    slope, *shifts = at(found.x)
    return found.fun, float(slope), np.array(shifts)
