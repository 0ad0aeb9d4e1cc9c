"""Running a strategy until it ends or must stop, and then checking what it chose."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace

import numpy as np

from vipcop_remote.backend import Shape
from vipcop_remote.core.context import Context
from vipcop_remote.core.threads import interrupted, off_loop
from vipcop_remote.errors import BackendError, Stopped, StopReason
from vipcop_remote.scoring.tracker import out_of_time
from vipcop_remote.search.baselines import balanced_context
from vipcop_remote.search.calibration import Calibration, calibrate
from vipcop_remote.search.check import BASELINES, FinalCheck
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.state import Search, Strategy, WarmStart
from vipcop_remote.search.verdicts import Check

CHECK_CALLS = 1 + len(BASELINES)
Report = Callable[[str, Plan], None]
"""Is told the stage and the best plan so far."""


@dataclass
class SearchOutcome:
    """How a search ended."""

    plan: Plan
    reason: StopReason = "finished"
    detail: str = ""
    calibration: Calibration | None = None
    check: Check | None = None
    checked: bool = False

    @classmethod
    def before(cls, search: Search) -> "SearchOutcome":
        """A plan with no context yet, unless there is nothing to choose."""
        if search.everything_fits:
            return cls(Plan([Context(search.problem.train, search.problem.usable)]), "fits")
        return cls(Plan([]))


def check_calls(earlier: WarmStart | None) -> int:
    return CHECK_CALLS + (earlier.calls if earlier else 0)


async def drive(strategy: Strategy, search: Search, report: Report) -> SearchOutcome:
    """Every way of stopping ends with the best plan so far. Only a backend that never answered is an error."""
    problem, journal = search.problem, search.session.journal
    check_rng = search.rng.spawn(1)[0]
    finding = SearchOutcome.before(search)
    try:
        if finding.reason != "fits":
            report("Searching", finding.plan)
            await run_strategy(strategy, search, finding, report)
            report("Checking", finding.plan)
            await _check(strategy, search, finding, check_rng)
    except asyncio.CancelledError:
        if not interrupted():
            raise
        asyncio.current_task().uncancel()  # type: ignore[union-attr]
        finding.reason, finding.detail = "interrupted", ""
    except (Stopped, BackendError) as error:
        if (
            not journal.has_answers()
            and not search.trace
            and (error.reason in ("backend_failed", "quota") or journal.attempts("failed"))
        ):
            raise
        finding.reason, finding.detail = error.reason, str(error)
    if not finding.checked:
        await _fall_back(search, finding)
        evidence = finding.plan.evidence if journal.has_answers() else None  # else it is the scout's
        finding.calibration = await off_loop(calibrate, problem, finding.plan.rows, evidence)
    return finding


async def _check(strategy: Strategy, search: Search, finding: SearchOutcome, rng: np.random.Generator) -> None:
    """`finding` takes each round's result, so a stop in the second round does not lose the first."""
    check = FinalCheck(search, finding.plan, rng)
    await check.first_round(may_replace=not getattr(strategy, "is_baseline", False))
    finding.plan = check.plan
    finding.calibration = check.trial.calibration
    finding.check = check.result()
    finding.checked = True
    await check.second_round()
    finding.check = check.result()
    if search.chance.finding:
        finding.reason = "at_chance"
        search.notes.append(search.chance.finding)


async def _fall_back(search: Search, finding: SearchOutcome) -> None:
    """A search that is stopped before its strategy has a plan ends with a balanced context."""
    if not finding.plan.contexts:
        finding.plan = Plan([await off_loop(balanced_context, search, search.rng.spawn(1)[0])])


async def run_strategy(
    strategy: Strategy, search: Search, finding: SearchOutcome, report: Report | None = None
) -> None:
    """Keep `finding` at the strategy's latest plan, and leave enough of the budget for the final check."""
    session, account = search.session, search.session.account
    price = await session.price(Shape(search.rows, len(search.check_queries), search.columns))

    def keep_for_later() -> None:
        calls = search.check_calls + max(0, len(finding.plan.contexts) - 1)
        calls += min(2, session.journal.attempts("failed"))  # a faulty service will fault again
        account.keep = (calls, calls * price)

    keep_for_later()
    try:
        # The session ends late calls. This also ends the strategy's own work, unless it is a replay.
        async with asyncio.timeout(account.seconds_left()), aclosing(strategy.search(search)) as plans:
            async for finding.plan in plans:
                keep_for_later()
                if report:
                    report("Searching", finding.plan)
    except TimeoutError:
        raise out_of_time() from None
    except Stopped as stop:
        if session.line.stopped or stop.reason not in ("budget", "deadline", "finished", "plateau", "at_chance"):
            raise
        finding.reason = stop.reason
    finally:
        account.keep = (0, 0)
    await _fall_back(search, finding)


def fill_spare_room(search: Search, plan: Plan, max_rows: int) -> Plan:
    """Where every training row fits, the user's rows that were set aside take up the room that is left."""
    problem = search.problem
    if not search.all_rows_fit or len(plan.contexts[0].rows) < search.rows:
        return plan
    aside = np.concatenate([search.rng.permutation(part) for part in (problem.validation, problem.holdout)])
    added = aside[aside < problem.original_rows][: max_rows - search.rows]
    return replace(plan, contexts=[Context(np.union1d(each.rows, added), each.columns) for each in plan.contexts])
