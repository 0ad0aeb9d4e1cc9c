"""Running a strategy until it ends or must stop, and then checking what it chose."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace

import numpy as np

from vipcop_remote.backend import Shape
from vipcop_remote.context import Context
from vipcop_remote.errors import BackendError, Stopped, StopReason
from vipcop_remote.runtime.account import out_of_time
from vipcop_remote.search.base import Plan, Search, Strategy
from vipcop_remote.search.calibration import Calibration, calibrate
from vipcop_remote.search.check import CHECK_CALLS, Check, final_check
from vipcop_remote.search.simple import balanced_context
from vipcop_remote.threads import interrupted, off_loop


@dataclass
class Finding:
    """How a search ended."""

    plan: Plan
    reason: StopReason = "finished"
    detail: str = ""
    calibration: Calibration | None = None
    check: Check | None = None
    notes: list[str] = field(default_factory=list)


async def drive(strategy: Strategy, search: Search, on_stage: Callable[[str], None]) -> Finding:
    """Every way of stopping ends with the best plan so far. Only a backend that never answered is an error."""
    problem, session = search.problem, search.session
    first_rng, check_rng = search.rng.spawn(2)
    if search.all_rows_fit and search.all_columns_fit:
        whole = Context(problem.train, problem.usable)
        return Finding(Plan(whole), "fits", calibration=calibrate(problem, whole.rows, None))
    finding = Finding(Plan(await off_loop(balanced_context, search, first_rng)))
    checked = False
    try:
        on_stage("Searching")
        await _search(strategy, search, finding)
        on_stage("Checking")
        finding.calibration, finding.check = await final_check(search, finding.plan.context, check_rng)
        checked = True
    except asyncio.CancelledError:
        if not interrupted():
            raise
        asyncio.current_task().uncancel()  # type: ignore[union-attr]
        finding.reason, finding.detail = "interrupted", ""
    except (Stopped, BackendError) as error:
        reason = error.reason if isinstance(error, Stopped) else "backend_failed"
        unanswered = not session.journal.attempts("answered")
        if unanswered and (reason in ("backend_failed", "quota") or session.journal.attempts("failed")):
            raise
        finding.reason, finding.detail = reason, str(error)
    if not checked:
        finding.calibration = calibrate(problem, finding.plan.context.rows, finding.plan.evidence)
    if search.failures:
        finding.notes.append(f"Contexts left out because the model gave no answer for them: {search.failures}.")
    return finding


async def _search(strategy: Strategy, search: Search, finding: Finding) -> None:
    session, account = search.session, search.session.account
    price = await session.price(Shape(search.rows, 2 * search.queries, search.columns))

    def keep_for_check() -> None:
        calls = CHECK_CALLS + min(2, session.journal.attempts("failed"))  # a faulty service will fault again
        account.keep = (calls, calls * price)

    keep_for_check()
    try:
        # The session ends late calls. This also ends the strategy's own work, unless it is a replay.
        async with asyncio.timeout(account.seconds_left()):
            async with aclosing(strategy.search(search)) as plans:
                async for finding.plan in plans:
                    keep_for_check()
    except TimeoutError:
        raise out_of_time() from None
    except Stopped as stop:
        if session.line.stopped or stop.reason not in ("budget", "deadline", "finished"):
            raise
        finding.reason = stop.reason
    finally:
        account.keep = (0, 0)


def fill_spare_room(search: Search, plan: Plan, max_rows: int) -> Plan:
    """Where every training row fits, the user's rows that were set aside take up the room that is left."""
    problem = search.problem
    aside = np.concatenate([search.rng.permutation(part) for part in (problem.validation, problem.holdout)])
    added = aside[aside < problem.own_rows][: max_rows - len(plan.context.rows)]
    if not search.all_rows_fit or not len(added):
        return plan
    return replace(plan, context=Context(np.union1d(plan.context.rows, added), plan.context.columns))
