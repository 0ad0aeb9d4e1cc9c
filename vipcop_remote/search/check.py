"""The final check: plans judged on rows that chose nothing."""

from dataclasses import dataclass, replace

import numpy as np

from vipcop_remote.context import Floats, Ints
from vipcop_remote.errors import BudgetSpent, ModelFailed, VipcopError
from vipcop_remote.routing import combine, share_out, tilted
from vipcop_remote.runtime.questions import answers
from vipcop_remote.search.base import Search
from vipcop_remote.search.calibration import Calibration, as_delivered, calibrate
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.simple import balanced_context, random_context
from vipcop_remote.search.verdicts import Check, gain_on, independent, resampled
from vipcop_remote.threads import off_loop

BASELINES = ("random", "balanced")


@dataclass(frozen=True, eq=False)
class Trial:
    """A plan's answers for the holdout: the model's own, and as `predict` or `predict_proba` would give them."""

    calibration: Calibration | None
    raw: Floats
    delivered: Floats


async def try_out(search: Search, plans: list[Plan]) -> list[Trial | VipcopError]:
    """One call for each context answers the validation rows, which calibrate its plan, and the holdout."""
    problem, queries = search.problem, search.check_queries
    shares = [share_out(plan.router, len(plan.contexts), problem.x, queries) for plan in plans]
    asks = [
        (context, queries[part])
        for plan, parts in zip(plans, shares, strict=True)
        for context, part in zip(plan.contexts, parts, strict=True)
        if len(part)
    ]
    outcomes = iter(await answers(search.session, problem, asks))

    def trial(plan: Plan, parts: list[Ints]) -> Trial | VipcopError:
        own, said = {at: next(outcomes) for at, part in enumerate(parts) if len(part)}, []
        for at, outcome in own.items():
            if isinstance(outcome, VipcopError):
                return outcome
            said.append(tilted(outcome, plan.tilts[at] if plan.tilts else None))
        return _trial(search, plan.rows, combine([parts[at] for at in own], said, len(queries)))

    return await off_loop(lambda: list(map(trial, plans, shares)))


def _trial(search: Search, context_rows: Ints, answer: Floats) -> Trial:
    fitted, raw = np.split(answer, [len(search.validation)])
    calibration = calibrate(search.problem, context_rows, (search.validation, fitted))
    return Trial(calibration, raw, as_delivered(search.problem.metric, calibration, raw))


async def final_check(search: Search, plan: Plan, rng: np.random.Generator) -> tuple[Trial, Check | None]:
    """The plan against a random and a balanced context of the user's own rows and columns, calibrated alike."""
    problem, plans = search.problem, [plan]
    if len(search.holdout):
        own = await off_loop(problem.without_made)
        rows = min(len(plan.rows) if plan.sizes else search.rows, len(own.train))
        plain = replace(search, problem=own, rows=rows, columns=min(search.columns, len(own.usable)))
        plans += [Plan([await off_loop(draw, plain, rng)]) for draw in (random_context, balanced_context)]
    while True:
        try:
            chosen, *others = await try_out(search, plans)
            break
        except BudgetSpent:
            plans.pop()  # what is left may still cover the chosen plan
            if not plans:
                raise
    if isinstance(chosen, VipcopError):
        raise chosen
    baselines = {name: each for name, each in zip(BASELINES, others, strict=False) if isinstance(each, Trial)}
    if search.earlier and len(search.holdout):
        try:
            answer = await search.earlier.answer(search.session, search.check_queries)
            baselines["earlier"] = await off_loop(_trial, search, plan.rows, answer)
        except (BudgetSpent, ModelFailed) as error:
            search.notes.append(f"The earlier context was not compared. {error}")
    return chosen, await off_loop(_judge, search, plan, chosen, baselines, int(rng.integers(2**31)))


def _judge(search: Search, plan: Plan, chosen: Trial, baselines: dict[str, Trial], seed: int) -> Check | None:
    if not search.problem.can_measure(search.holdout):
        return None
    problem = search.problem
    y, metric = problem.y[search.holdout], problem.metric
    units = problem.units_of(search.holdout)
    if plan.forest is not None:
        baselines = baselines | {"forest": _trial(search, problem.own_train, plan.forest)}
    own, *others = resampled(metric, y, [trial.delivered for trial in (chosen, *baselines.values())], seed, units)
    if not np.isfinite(own[0]):
        return None
    rows = independent(y, units)
    gains = {
        name: gain_on(metric, name, own, values, rows)
        for name, values in zip(baselines, others, strict=True)
        if np.isfinite(values[0])
    }
    forest = gains.pop("forest", None)
    return Check(len(y), float(own[0]), list(gains.values()), forest)
