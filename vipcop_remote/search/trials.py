"""Trying plans out: one call for each context answers the validation rows and the holdout."""

from dataclasses import dataclass

import numpy as np

from vipcop_remote.context import Floats, Ints
from vipcop_remote.errors import VipcopError
from vipcop_remote.routing import combine, share_out, tilted
from vipcop_remote.runtime.questions import answers
from vipcop_remote.runtime.session import Outcome
from vipcop_remote.search.base import Search
from vipcop_remote.search.calibration import Calibration, as_delivered, calibrate
from vipcop_remote.search.plan import Plan
from vipcop_remote.threads import off_loop


@dataclass(frozen=True, eq=False)
class Trial:
    """What a plan answered, with the calibration that its answers for the validation rows give."""

    calibration: Calibration | None
    on_validation: Floats
    """Its answers there, after calibration."""
    raw: Floats
    """The model's own answers for the holdout."""
    delivered: Floats
    """The same as `predict` or `predict_proba` would give them."""

    @classmethod
    def of(cls, search: Search, context_rows: Ints, answer: Floats) -> "Trial":
        """From the answer about `search.check_queries`."""
        problem = search.problem
        validation, raw = np.split(answer, [len(search.validation)])
        calibration = calibrate(problem, context_rows, (search.validation, validation))
        validation = as_delivered(problem.metric, calibration, validation)
        return cls(calibration, validation, raw, as_delivered(problem.metric, calibration, raw))


async def try_out(search: Search, plans: list[Plan]) -> list[Trial | VipcopError]:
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


def _trial(search: Search, plan: Plan, parts: list[Ints], outcomes: dict[int, Outcome]) -> Trial | VipcopError:
    said = []
    for at, outcome in outcomes.items():
        if isinstance(outcome, VipcopError):
            return outcome
        said.append(tilted(outcome, plan.tilts[at] if plan.tilts else None))
    answer = combine([parts[at] for at in outcomes], said, len(search.check_queries))
    return Trial.of(search, plan.rows, answer)
