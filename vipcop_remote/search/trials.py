"""Trying plans out: one call for each context answers both the validation rows and the holdout."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.routing import combine, reweighted, share_out
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import VipcopError
from vipcop_remote.scoring.session import Outcome
from vipcop_remote.search.calibration import Calibrator, as_delivered, calibrate
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.spread import means_of
from vipcop_remote.search.state import Search


@dataclass(frozen=True, eq=False)
class PlanAnswers:
    """What a plan answered in the final check."""

    calibration: Calibrator
    """Fitted on its answers for the validation rows."""
    raw_validation: Floats
    """The model's own answers for the validation rows."""
    on_validation: Floats
    """Its answers for the validation rows, after calibration."""
    raw: Floats
    """The model's own answers for the holdout."""
    delivered: Floats
    """Its answers for the holdout, as `predict` or `predict_proba` would give them."""
    whole: Floats
    """The model's own answers for both, with any quantiles that it gave."""

    @classmethod
    def of(cls, search: Search, context_rows: Ints, answer: Floats) -> "PlanAnswers":
        """Split and calibrate an answer about `search.check_queries`."""
        problem = search.problem
        plain = means_of(answer) if problem.classes is None else answer
        validation, holdout = np.split(plain, [len(search.validation)])
        calibration = calibrate(problem, context_rows, (search.validation, validation))
        return cls(
            calibration=calibration,
            raw_validation=validation,
            on_validation=as_delivered(problem.metric, calibration, validation),
            raw=holdout,
            delivered=as_delivered(problem.metric, calibration, holdout),
            whole=answer,
        )


async def try_out(search: Search, plans: list[Plan]) -> list[PlanAnswers | VipcopError]:
    """Each plan's answers, or the failure of one of its contexts. All are asked in one batch."""
    queries = search.check_queries
    routes = [_route(search, plan, queries) for plan in plans]
    pairs = [
        (plan.contexts[index], queries[positions])
        for plan, route in zip(plans, routes, strict=True)
        for index, positions in route.items()
    ]
    # Each is let go once it is combined, since an answer of 1,000 classes takes 70 MB.
    outcomes = deque(await search.outcomes(pairs, search.check_levels))
    results = []
    for plan, route in zip(plans, routes, strict=True):
        plan_outcomes = [outcomes.popleft() for _ in route]
        results.append(await off_loop(_combine, search, plan, route, plan_outcomes))
    return results


def _route(search: Search, plan: Plan, queries: Ints) -> dict[int, Ints]:
    """The positions in `queries` that each context answers, by its index, if it answers any."""
    shares = share_out(plan.router, len(plan.contexts), search.problem.x, queries)
    return {index: positions for index, positions in enumerate(shares) if len(positions)}


def _combine(
    search: Search,
    plan: Plan,
    route: dict[int, Ints],
    outcomes: list[Outcome],
) -> PlanAnswers | VipcopError:
    answers = []
    for index, outcome in zip(route, outcomes, strict=True):
        if isinstance(outcome, VipcopError):
            return outcome
        class_weights = plan.class_weights[index] if plan.class_weights else None
        answers.append(reweighted(outcome, class_weights))
    if any(answer.ndim == 1 for answer in answers):  # one was paid for earlier, without quantiles
        answers = list(map(means_of, answers))
    answer = combine(list(route.values()), answers, len(search.check_queries))
    return PlanAnswers.of(search, plan.rows, answer)
