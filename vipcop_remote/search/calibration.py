"""From a context's raw answers to calibrated probabilities, and to decisions that suit the metric.

Why: a model takes its context for a fair sample of the table, and a chosen context is not one. It
holds more of the rare classes, so the model overrates them. It holds fewer mislabelled rows, so the
model is too sure. Neither harms the ranking of the queries, but both would mislead whoever reads
`predict_proba` as a probability. The correction is temperature scaling with a bias for each class:

    probabilities = softmax(slope * log(answer + floor) + offsets)

With no validation answers, the slope is 1 and the offsets only undo the change of class shares
(Bayes' rule). With some, both are fitted by log loss, and a standard normal prior keeps them near
that start, so that a few rows cannot spoil them. It costs no call, since the final check asks about
the validation rows anyway. The holdout is never fitted on.

Decisions are a second step. Balanced accuracy, for one, wants a rare class named more often than it
is the likeliest, so `predict` weighs the probabilities and `predict_proba` does not.

`curve.py` refines the formula between two classes, and `correction.py` calibrates numbers.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.metrics import Metric
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.correction import Correction, fit_correction
from vipcop_remote.search.curve import Curve, fit_curve

FLOORS = (1e-6, 1e-3, 3e-2)  # many models say exactly 0 where they mean "unlikely"
UNFITTED_FLOOR = 1e-12  # only keeps the logarithm finite
LEAST_SLOPE = 0.01  # a slope of 0 or less would erase or reverse the model's ranking
ROW_INFORMATION = 10  # about this many rows say as much about a parameter as its prior does
GRADIENT_TOLERANCE = 0.05  # in standard errors, so a closer fit would only follow noise

# The decisions that are tried for a user's metric. Of equally good ones, the first is taken.
BALANCES = (0.0, 0.25, 0.5, 0.75, 1.0)
THRESHOLD_ODDS = (2.0, 1 / 2, 4.0, 1 / 4, 10.0, 1 / 10, 30.0, 1 / 30)


@dataclass(frozen=True)
class Calibration:
    """The terms of the formula above. Run folders hold them under these names."""

    slope: float
    floor: float
    offsets: list[float]
    decision_weights: list[float]
    """`predict` gives the class with the largest probability times weight."""
    curve: Curve | None = None
    """Between two classes, it replaces the formula where the validation rows bear it out."""

    def probabilities(self, answer: Floats) -> Floats:
        if self.curve:
            return self.curve.probabilities(answer)
        logits = self.slope * np.log(answer + self.floor) + self.offsets
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def decision_scores(self, answer: Floats) -> Floats:
        return self.probabilities(answer) * self.decision_weights

    def balanced(self, shares: Floats, balance: float) -> "Calibration":
        """A copy whose decisions weigh every row alike (`balance` 0), or every class alike (1)."""
        return replace(self, decision_weights=(shares**-balance).tolist())


Calibrator = Calibration | Correction | None
"""What turns raw answers into predictions: for classes, for numbers, or nothing."""


class _Fit(NamedTuple):
    loss: float
    slope: float
    shifts: Floats


def as_delivered(metric: Metric, calibration: Calibrator, answer: Floats) -> Floats:
    """This answer as the metric sees it: through `predict`, or through `predict_proba`."""
    if calibration is None or not len(answer):
        return answer
    if isinstance(calibration, Correction):
        return calibration.apply(answer)
    if metric.on_labels:
        return calibration.decision_scores(answer)
    return calibration.probabilities(answer)


def calibrated_score(
    problem: Problem, context_rows: Ints, evidence: tuple[Ints, Floats]
) -> tuple[Floats, float | None]:
    """Calibrate answers about validation rows on themselves.

    Returns:
        The calibrated probabilities or the model's own numbers, and the metric after calibration.
    """
    rows, answer = evidence
    calibration = calibrate(problem, context_rows, evidence)
    value = problem.measure(rows, as_delivered(problem.metric, calibration, answer))
    if isinstance(calibration, Calibration):
        return calibration.probabilities(answer), value
    return answer, value  # a correction may aim at a quantile, and callers take squared errors


def calibrate(
    problem: Problem,
    context_rows: Ints,
    evidence: tuple[Ints, Floats] | None,
) -> Calibrator:
    """The calibration for a context, or None where its numbers are best left as they are.

    Args:
        problem: The table and its metric.
        context_rows: The rows whose class shares the model saw.
        evidence: Validation rows and the context's answers for them, if there are any.
    """
    if problem.classes is None:
        return fit_correction(problem, *evidence) if evidence else None
    metric = problem.metric
    shares = problem.class_shares(np.concatenate([problem.original_train, problem.validation]))
    table_prior = np.log(shares)
    context_prior = np.log(problem.class_shares(context_rows))

    weights = metric.class_weights(shares) if metric.on_labels else np.ones(len(shares))
    offsets = table_prior - context_prior
    unfitted = Calibration(1.0, UNFITTED_FLOOR, offsets.tolist(), weights.tolist())
    if evidence is None:
        return unfitted

    rows, answer = evidence
    y = problem.y[rows]
    fits = {floor: _fit(np.log(answer + floor) - context_prior, y, table_prior) for floor in FLOORS}
    floor = min(fits, key=lambda floor: fits[floor].loss)
    best = fits[floor]
    offsets = table_prior + best.shifts - best.slope * context_prior
    fitted = replace(unfitted, slope=best.slope, floor=floor, offsets=offsets.tolist())
    if len(shares) == 2:
        fitted = replace(fitted, curve=fit_curve(answer, y, fitted.probabilities(answer)))
    if metric.custom and metric.on_labels:
        return _with_best_decisions(fitted, metric, shares, y, answer)
    return fitted


def _with_best_decisions(
    fitted: Calibration,
    metric: Metric,
    shares: Floats,
    y: Ints,
    answer: Floats,
) -> Calibration:
    """How a user's metric weighs the classes can only be found by trying."""
    tried = [fitted.balanced(shares, balance) for balance in BALANCES]
    if len(shares) == 2:  # a lopsided cost moves the threshold, even between classes of equal size
        tried += [replace(fitted, decision_weights=[1.0, odds]) for odds in THRESHOLD_ODDS]
    values = [metric.sign * metric(y, each.decision_scores(answer)) for each in tried]
    return tried[int(np.nan_to_num(values, nan=-np.inf).argmax())]


def _fit(log_ratios: Floats, y: Ints, prior: Floats) -> _Fit:
    """Fit softmax(slope * log_ratios + prior + shifts) by penalised log loss.

    The parameters are one vector: the slope, and then a shift for each class.
    """
    from scipy.optimize import minimize  # predicting needs none of it

    start = np.append(1.0, np.zeros(len(prior)))
    by_class = np.ascontiguousarray(log_ratios.T)
    class_sizes = np.bincount(y, minlength=len(prior))
    # What each parameter is multiplied by, summed over the rows' true classes.
    observed = np.append(by_class[y, np.arange(len(y))].sum(), class_sizes)
    # Steps are in rough standard errors, without which rare classes take many times as many.
    scale = (1 + np.append(len(y), observed[1:]) / ROW_INFORMATION) ** -0.5

    buffer = np.empty_like(by_class)  # with many classes, new arrays would cost more than the sums

    def parameters_at(step: Floats) -> Floats:
        parameters = start + step * scale
        # A shift of every class changes nothing but the penalty.
        parameters[1:] -= parameters[1:].mean()
        return parameters

    def loss_and_gradient(step: Floats) -> tuple[float, Floats]:
        parameters = parameters_at(step)
        logits = np.multiply(parameters[0], by_class, out=buffer)
        logits += (prior + parameters[1:])[:, None]
        peak = logits.max(0)
        logits -= peak
        probabilities = np.exp(logits, out=buffer)
        total = probabilities.sum(0)
        probabilities /= total

        log_loss = (np.log(total) + peak).sum() - observed @ parameters - observed[1:] @ prior
        penalty = ((parameters - start) ** 2).sum() / 2
        expected = np.append(np.vdot(probabilities, by_class), probabilities.sum(1))
        gradient = expected - observed + parameters - start
        return log_loss + penalty, gradient * scale

    found = minimize(
        loss_and_gradient,
        np.zeros(len(start)),
        jac=True,
        method="L-BFGS-B",
        bounds=[((LEAST_SLOPE - 1) / scale[0], None)] + [(None, None)] * len(prior),
        options={"gtol": GRADIENT_TOLERANCE},
    )
    parameters = parameters_at(found.x)
    return _Fit(found.fun, float(parameters[0]), parameters[1:])
