"""Running a strategy until it ends or must stop, and then checking what it chose."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace

import numpy as np

from vipcop_remote.core.context import Context, Floats
from vipcop_remote.core.threads import interrupted, off_loop
from vipcop_remote.errors import CAUSE, BackendError, Stopped, StopReason
from vipcop_remote.scoring.tracker import out_of_time
from vipcop_remote.search.baselines import balanced_context
from vipcop_remote.search.calibration import Calibrator, calibrate
from vipcop_remote.search.check import BASELINES, FinalCheck
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.spanning import check_cost
from vipcop_remote.search.state import Search, WarmStart
from vipcop_remote.search.strategy import Strategy
from vipcop_remote.search.verdicts import Check

CHECK_CALLS = 1 + len(BASELINES)
MOST_SPARE_CALLS = 2  # a service that has failed will fail again, so the check gets room to retry
# These end the strategy, and the final check still follows.
_ORDINARY_ENDS = ("budget", "deadline", "finished", "plateau", "at_chance")

Report = Callable[[str, Plan], None]
"""A callback that is given the name of the stage, and the best plan so far."""


@dataclass
class SearchOutcome:
    """How a search ended. The driver fills it in as it goes, so that a stop loses nothing."""

    plan: Plan
    reason: StopReason = "finished"
    detail: str = ""
    calibration: Calibrator = None
    check: Check | None = None
    checked: bool = False
    """Whether the first round of the final check was made."""
    check_answer: Floats | None = None
    """The plan's answer for `search.check_queries` in that round, with any quantiles."""

    @classmethod
    def before(cls, search: Search) -> "SearchOutcome":
        """The outcome before any call: no context yet, or the whole table if that fits."""
        if search.everything_fits:
            return cls(Plan([Context(search.problem.train, search.problem.usable)]), "fits")
        return cls(Plan([]))


def check_calls(earlier: WarmStart | None) -> int:
    """The calls of the first round of the final check, for a plan of one context."""
    return CHECK_CALLS + (earlier.calls if earlier else 0)


async def drive(strategy: Strategy, search: Search, report: Report) -> SearchOutcome:
    """Run the strategy and the final check. Every way of stopping gives the best plan so far.

    Raises:
        VipcopError: The backend failed before it had given any answer.
    """
    check_rng = search.rng.spawn(1)[0]
    outcome = SearchOutcome.before(search)
    try:
        if outcome.reason != "fits":
            report("Searching", outcome.plan)
            await run_strategy(strategy, search, outcome, report)
            report("Checking", outcome.plan)
            await _check(strategy, search, outcome, check_rng)
    except asyncio.CancelledError:
        if not interrupted():
            raise
        asyncio.current_task().uncancel()  # type: ignore[union-attr]
        outcome.reason = "interrupted"
        outcome.detail = ""
    except (Stopped, BackendError) as error:
        if _backend_never_worked(search, error):
            raise
        outcome.reason = error.reason
        outcome.detail = str(error)
    if not outcome.checked:
        await _ensure_a_context(search, outcome)
        # Until the main model has answered, the evidence is the proxy's, which cannot calibrate it.
        has_answered = search.scorer.session.journal.answers.has_any()
        evidence = outcome.plan.evidence if has_answered else None
        outcome.calibration = await off_loop(calibrate, search.problem, outcome.plan.rows, evidence)
    return outcome


async def run_strategy(
    strategy: Strategy,
    search: Search,
    outcome: SearchOutcome,
    report: Report | None = None,
) -> None:
    """Keep `outcome` at the strategy's latest plan, and hold back the final check's calls."""
    session = search.scorer.session
    rounds = search.scorer.rounds

    async def hold_back_for_check() -> None:
        further_contexts = max(0, len(outcome.plan.contexts) - 1)
        spare = min(MOST_SPARE_CALLS, session.journal.attempts.count("failed"))
        rounds.hold_back(await check_cost(search, further_contexts, spare))

    await hold_back_for_check()
    # The session ends late calls. This also ends the strategy's own work, unless it is a replay.
    deadline = asyncio.timeout(session.tracker.seconds_left())
    try:
        with rounds.searching():
            async with deadline, aclosing(strategy.search(search)) as plans:
                async for plan in plans:
                    outcome.plan = plan
                    await hold_back_for_check()
                    if report:
                        report("Searching", plan)
    except TimeoutError:
        raise out_of_time() from None
    except Stopped as stop:
        if session.is_stopped or stop.reason not in _ORDINARY_ENDS:
            raise
        outcome.reason = stop.reason
    finally:
        if rounds.proxy_failure:
            note = "The search backend stopped early, and the main one took over."
            search.notes.append(f"{note}{CAUSE}{rounds.proxy_failure}")
    await _ensure_a_context(search, outcome)


def fill_spare_room(search: Search, plan: Plan, max_rows: int) -> Plan:
    """Where every training row fits, add validation and holdout rows of `X` up to `max_rows`."""
    problem = search.problem
    if not search.all_rows_fit or len(plan.contexts[0].rows) < search.rows:
        return plan
    shuffled = [search.rng.permutation(rows) for rows in (problem.validation, problem.holdout)]
    set_aside = np.concatenate(shuffled)
    added = set_aside[set_aside < problem.original_rows][: max_rows - search.rows]
    contexts = [Context(np.union1d(each.rows, added), each.columns) for each in plan.contexts]
    return replace(plan, contexts=contexts)


def _backend_never_worked(search: Search, error: Stopped | BackendError) -> bool:
    journal = search.scorer.session.journal
    if journal.answers.has_any() or search.trace:
        return False
    return error.reason in ("backend_failed", "quota") or journal.attempts.count("failed") > 0


async def _check(
    strategy: Strategy,
    search: Search,
    outcome: SearchOutcome,
    rng: np.random.Generator,
) -> None:
    """`outcome` takes each round's result, so a stop in the second does not lose the first."""
    if outcome.plan.regression:
        await off_loop(outcome.plan.regression.outlive_search)
    check = FinalCheck(search, outcome.plan, rng)
    await check.first_round(may_replace=not getattr(strategy, "is_baseline", False))
    outcome.plan = check.plan
    outcome.calibration = check.answers.calibration
    outcome.check_answer = check.answers.whole
    outcome.check = check.result()
    outcome.checked = True
    await check.second_round()
    outcome.check = check.result()
    await off_loop(check.teach_regression)
    if search.chance.finding:
        outcome.reason = "at_chance"
        search.notes.append(search.chance.finding)


async def _ensure_a_context(search: Search, outcome: SearchOutcome) -> None:
    """A search that is stopped before its strategy has a plan ends with a balanced context."""
    if not outcome.plan.contexts:
        outcome.plan = Plan([await off_loop(balanced_context, search, search.rng.spawn(1)[0])])
