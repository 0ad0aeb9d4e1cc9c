"""The final check: the chosen context against a random and a balanced one, on rows that chose nothing."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from vipcop_remote.context import Context, Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import BudgetSpent, VipcopError
from vipcop_remote.metrics import Labels, Metric
from vipcop_remote.runtime.scorer import answers
from vipcop_remote.search.base import Search
from vipcop_remote.search.calibration import Calibration, calibrate
from vipcop_remote.search.sampling import stratified
from vipcop_remote.search.simple import balanced_context, random_context
from vipcop_remote.threads import off_loop

CHECK_CALLS = 3
RESAMPLES = 200
FEWEST_ROWS = 30
Verdict = Literal["better", "worse", "the same", "too little data to tell"]


@dataclass(frozen=True)
class Comparison:
    """A baseline's metric, and the chosen context's gain on it with a 95% interval. A positive gain is better."""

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
    comparisons: list[Comparison] = field(default_factory=list)


async def final_check(
    search: Search, context: Context, rng: np.random.Generator
) -> tuple[Calibration | None, Check | None]:
    """One call for each context answers the validation rows, which calibrate it, and the holdout, which judges it."""
    problem = search.problem
    fitted = len(search.validation)
    holdout = problem.holdout[:0]
    contexts = {"chosen": context}
    if len(problem.holdout):
        holdout = stratified(problem.holdout, search.queries, problem.strata, rng)
        contexts["random"] = random_context(search, rng)
        contexts["balanced"] = await off_loop(balanced_context, search, rng)
    queries = np.concatenate([search.validation, holdout])
    while True:
        try:
            outcomes = await answers(search.session, problem, list(contexts.values()), queries)
            break
        except BudgetSpent:
            contexts.popitem()  # what is left may still cover the chosen context
            if not contexts:
                raise
    if isinstance(outcomes[0], VipcopError):
        raise outcomes[0]

    def judge() -> tuple[Calibration | None, Check | None]:
        calibrations, scores = {}, {}
        for (name, each), answer in zip(contexts.items(), outcomes, strict=True):
            if not isinstance(answer, VipcopError):
                calibrations[name] = calibrate(problem, each.rows, (search.validation, answer[:fitted]))
                scores[name] = as_delivered(problem, calibrations[name], answer[fitted:])
        return calibrations["chosen"], _check(problem, holdout, scores, rng)

    return await off_loop(judge)


def as_delivered(problem: Problem, calibration: Calibration | None, answer: Floats) -> Floats:
    """What the metric would see of this answer, coming from `predict` or `predict_proba`."""
    if calibration is None:
        return answer
    return calibration.decision_scores(answer) if problem.metric.on_labels else calibration.probabilities(answer)


def _check(problem: Problem, holdout: Ints, scores: dict[str, Floats], rng: np.random.Generator) -> Check | None:
    if not problem.can_measure(holdout):
        return None
    y, metric = problem.y[holdout], problem.metric
    values = {name: metric(y, each) for name, each in scores.items()}
    if not np.isfinite(list(values.values())).all():
        return None
    draws = resampled(metric, y, list(scores.values()), rng)
    comparisons = [
        compare(metric, name, values["chosen"], values[name], draws[:, 0] - draws[:, at], len(y))
        for at, name in enumerate(scores)
        if at
    ]
    return Check(len(y), values["chosen"], comparisons)


def resampled(metric: Metric, y: Labels, scores: list[Floats], rng: np.random.Generator) -> Floats:
    """The metric of each set of scores (columns) on the same bootstrap samples (rows)."""
    draws = []
    for rows in rng.integers(len(y), size=(RESAMPLES, len(y))):
        if metric.task == "regression" or np.ptp(y[rows]):
            try:
                draws.append([metric(y[rows], each[rows]) for each in scores])
            except ValueError:  # a user's function may insist on a class that this sample lacks
                continue
    table = np.array(draws).reshape(-1, len(scores))
    return table[np.isfinite(table).all(1)]


def compare(metric: Metric, name: str, chosen: float, baseline: float, differences: Floats, rows: int) -> Comparison:
    """ "The same" means that the interval lies within 0.01 of zero, or within 2% for a loss or a user's metric."""
    gain = metric.sign * (chosen - baseline)
    margin = 1.98 * float(differences.std(ddof=1)) if len(differences) > 1 else abs(gain)
    trivial = 0.01 if metric.greater_is_better and not metric.custom else 0.02 * abs(baseline)
    verdict: Verdict = "too little data to tell"
    if rows >= FEWEST_ROWS and len(differences) > RESAMPLES / 2:
        if abs(gain) > margin:
            verdict = "better" if gain > 0 else "worse"
        elif abs(gain) + margin <= trivial:
            verdict = "the same"
    return Comparison(name, baseline, gain, gain - margin, gain + margin, verdict)
