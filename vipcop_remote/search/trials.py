"""Trying plans out: one call for each context answers the validation rows and the holdout."""

from dataclasses import dataclass

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.routing import combine, reweighted, share_out
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import VipcopError
from vipcop_remote.scoring.questions import answers
from vipcop_remote.scoring.session import Outcome
from vipcop_remote.search.calibration import Calibration, as_delivered, calibrate
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.state import Search


@dataclass(frozen=True, eq=False)
class PlanAnswers:
    """What a plan answered, with the calibration that its answers for the validation rows give."""

    calibration: Calibration | None
    on_validation: Floats
    """Its answers there, after calibration."""
    raw: Floats
    """The model's own answers for the holdout."""
    delivered: Floats
    """The same as `predict` or `predict_proba` would give them."""

    @classmethod
    def of(cls, search: Search, context_rows: Ints, answer: Floats) -> "PlanAnswers":
        """From the answer about `search.check_queries`."""
        problem = search.problem
        validation, raw = np.split(answer, [len(search.validation)])
        calibration = calibrate(problem, context_rows, (search.validation, validation))
        validation = as_delivered(problem.metric, calibration, validation)
        return cls(calibration, validation, raw, as_delivered(problem.metric, calibration, raw))


async def try_out(search: Search, plans: list[Plan]) -> list[PlanAnswers | VipcopError]:
    """Each plan's trial, or the failure of one of its contexts."""
    queries = search.check_queries
    shares = [share_out(plan.router, len(plan.contexts), search.problem.x, queries) for plan in plans]
    asks = [
        (context, queries[part])
        for plan, parts in zip(plans, shares, strict=True)
        for context, part in zip(plan.contexts, parts, strict=True)
        if len(part)
    ]
    outcomes = await answers(search.session, search.problem, asks)
    await search.watch(asks, outcomes)

    trials = []
    in_order = iter(outcomes)
    for plan, parts in zip(plans, shares, strict=True):
        own = {at: next(in_order) for at, part in enumerate(parts) if len(part)}
        trials.append(await off_loop(_trial, search, plan, parts, own))
    return trials


def _trial(search: Search, plan: Plan, parts: list[Ints], outcomes: dict[int, Outcome]) -> PlanAnswers | VipcopError:
    said = []
    for at, outcome in outcomes.items():
        if isinstance(outcome, VipcopError):
            return outcome
        said.append(reweighted(outcome, plan.class_weights[at] if plan.class_weights else None))
    answer = combine([parts[at] for at in outcomes], said, len(search.check_queries))
    return PlanAnswers.of(search, plan.rows, answer)
