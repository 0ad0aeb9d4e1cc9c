"""How long a search with a slow local model will take, told after its first call."""

import logging
import warnings

from vipcop_remote.errors import VipcopWarning
from vipcop_remote.report.words import duration
from vipcop_remote.search.check import BASELINES, MOST_DRAWS
from vipcop_remote.search.driver import Report
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.state import Search
from vipcop_remote.search.strategy import Strategy

SLOW_CALL = 2.0  # seconds; with quicker calls, the progress bar says enough
LONG_RUN = 300.0  # seconds; beyond this, a Python user is warned too

log = logging.getLogger("vipcop_remote")


class TimeForecast:
    """A `Report` that passes everything on, and tells the expected time once.

    A call's time is taken to grow with its rows, and with the ensemble's size. The forecast
    changes nothing about the search.

    Args:
        search: Its first new answer is the one that is timed.
        strategy: It says how many calls it can make.
        report: Is told of each stage and plan.
    """

    def __init__(self, search: Search, strategy: Strategy, report: Report) -> None:
        self._search = search
        self._strategy = strategy
        self._report = report
        self._session = search.scorer.session
        self._earlier_seconds = self._session.journal.attempts.totals().seconds
        self._is_searching = True
        self._is_timed = False
        backend = self._session.backend
        if backend.is_local and not backend.roomy:  # a GPU answers many calls at once
            self._session.add_listener(self._tell_once)

    def __call__(self, stage: str, plan: Plan) -> None:
        self._is_searching = stage == "Searching"
        self._report(stage, plan)

    def _tell_once(self) -> None:
        if self._is_timed:
            return
        self._is_timed = True
        first_call = self._session.journal.attempts.totals().seconds - self._earlier_seconds
        if first_call < SLOW_CALL and not self._session.backend.has_drafts:
            return
        seconds = self._seconds_left(first_call)
        message = (
            f"The first call took {duration(first_call)}. Expect the rest to take up to about {duration(seconds)}."
        )
        if seconds < LONG_RUN or first_call < SLOW_CALL:
            log.info(message)
            return
        advice = "Fewer rows, columns, ensemble members or calls make it quicker."
        warnings.warn(f"{message} {advice}", VipcopWarning, stacklevel=1)

    def _seconds_left(self, first_call: float) -> float:
        search_calls, check_calls = self._calls_left()
        if self._is_searching:
            seconds = first_call * (search_calls + check_calls * self._check_call_in_rounds())
        else:
            seconds = first_call * check_calls
        deadline = self._session.tracker.seconds_left()
        return seconds if deadline is None else min(seconds, max(0, deadline))

    def _calls_left(self) -> tuple[int, int]:
        """The most calls that the search, and then the final check, can still make."""
        search = self._search
        tracker = self._session.tracker
        cost = self._strategy.cost(search)
        # `Search` counts contexts. With many classes, each takes several of the budget's calls.
        calls_each = max(1, (tracker.budget.calls or 0) // (search.calls + search.check_calls))
        search_calls = 0
        if self._is_searching:
            planned = search.calls if cost.calls is None else cost.calls
            proxy = search.scorer.proxy_session
            made = tracker.calls + (proxy.tracker.calls if proxy else 0)
            search_calls = max(0, calls_each * min(planned, search.calls) - made)
        check_calls = calls_each * (cost.contexts + MOST_DRAWS * len(BASELINES))
        if tracker.budget.calls is not None:
            check_calls = min(check_calls, tracker.budget.calls - tracker.calls - search_calls)
        return search_calls, max(0, check_calls)

    def _check_call_in_rounds(self) -> float:
        """How many of a round's calls take as long as one call of the final check."""
        search = self._search
        backend = self._session.backend
        members = (backend.card.ensemble or 1) if backend.has_drafts else 1
        # On a small table, a round has fewer rows to ask about than `search.queries`.
        outside = len(search.problem.train) - search.rows + len(search.validation)
        rows_in_round = search.rows + min(search.queries, outside)
        return members * (search.rows + len(search.check_queries)) / rows_in_round
