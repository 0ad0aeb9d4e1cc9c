"""One `optimize`, from checked options to a saved result."""

import logging
import uuid
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from vipcop_remote.backend import Backend
from vipcop_remote.context import Task
from vipcop_remote.data.augment import Augment, augmented, choose_augment
from vipcop_remote.data.problem import build_problem, split
from vipcop_remote.errors import InputError, whole_number
from vipcop_remote.metrics import MetricLike
from vipcop_remote.report.page import REPORT, run_page, write_page
from vipcop_remote.report.quote import Quote, search_quote
from vipcop_remote.result import Result
from vipcop_remote.runs.assemble import assemble
from vipcop_remote.runs.folder import SUMMARY, Saved, read, save
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.runs.naming import folder_for
from vipcop_remote.runs.records import plain
from vipcop_remote.runs.setup import SETUP, Setup, Source, claim, read_setup, require_free
from vipcop_remote.runtime.budget import Budget
from vipcop_remote.runtime.cache import cache_folder, mark_named
from vipcop_remote.runtime.connection import as_budget, connect, require_one_token_host
from vipcop_remote.runtime.journal import JOURNAL, Journal, journal_when_free
from vipcop_remote.runtime.progress import Progress
from vipcop_remote.runtime.session import Session, open_backend, open_session
from vipcop_remote.search.base import Search, Strategy
from vipcop_remote.search.driver import CHECK_CALLS, drive, fill_spare_room
from vipcop_remote.search.registry import choose_strategy, options_of
from vipcop_remote.search.sizing import AutoRows, choose_rows, sized
from vipcop_remote.search.start import query_count, require_fit, start_search
from vipcop_remote.threads import off_loop

log = logging.getLogger("vipcop_remote")

DEFAULT_CALLS = 32
DEFAULT_CALLS_AFTER_SCOUT = 8 + CHECK_CALLS


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `optimize`, and two that only the command line sets."""

    backend: Any = "builtin"
    max_rows: int | Literal["auto"] | AutoRows = 1000
    max_columns: int = 100
    strategy: str | Strategy = "guided"
    metric: MetricLike = None
    task: Task | None = None
    budget: Budget | None = None
    validation: tuple[Any, Any] | None = None
    run_dir: str | Path | None = None
    seed: int = 0
    augment: str | Augment | None = None
    search_backend: Any = None
    search_calls: int = DEFAULT_CALLS
    on_progress: Callable[[Progress], None] | None = None
    source: Source | None = None
    runs_under: Path | None = None
    """Without `run_dir`, make a run folder in here."""


class Job:
    """Construction checks every option and types the data. It blocks, and calls no model."""

    def __init__(self, table: Any, labels: Any, options: Options) -> None:
        for name, least in (("max_columns", 1), ("seed", 0), ("search_calls", 1)):
            whole_number(name, getattr(options, name), least)
        self._options, self._augment = options, choose_augment(options.augment)
        self._strategy, self._connection = choose_strategy(options.strategy), connect(options.backend)
        self._max_rows = choose_rows(options.max_rows)
        self._scout = None if options.search_backend is None else connect(options.search_backend)
        require_one_token_host([each.backend for each in (self._connection, self._scout) if each])
        self._searcher = sized(self._strategy, self._max_rows)
        self._budget = as_budget(options.budget)
        if self._budget == Budget():
            self._budget = Budget(calls=DEFAULT_CALLS_AFTER_SCOUT if self._scout else DEFAULT_CALLS)
        self._run_dir = None if options.run_dir is None else Path(options.run_dir).expanduser()
        from_text = bool(options.source and options.source.is_text)
        problem = build_problem(table, labels, options.validation, options.metric, options.task, from_text=from_text)
        rows, columns = max(len(problem.train), self._augment.rows), max(len(problem.usable), self._augment.columns)
        rng = np.random.default_rng([options.seed, 0])
        fits = isinstance(self._max_rows, int) and rows <= self._max_rows and columns <= options.max_columns
        if not fits:
            problem = split(problem, rng)
        self._problem = augmented(problem, self._augment, rng)
        if self._problem.projection and fits:
            raise InputError("Every made column would fit the context, so none would be tested. Lower max_columns.")
        self._data = self._problem.fingerprint

    async def run(self) -> Result:
        async with AsyncExitStack() as stack:
            backend, scout, setup = await self._open(stack)
            folder, journal = await self._journal(stack, setup)
            if folder:
                setup = claim(folder, journal, setup)
                log.info("Run folder: %s", folder)
                for model in filter(None, (setup.model, setup.search_model)):
                    if model.host and model.recipe:
                        mark_named(setup.run_id, model.recipe)
            search = await self._search(stack, journal, backend, scout)
            sessions = [search.session, *filter(None, [search.scout])]
            finding = await drive(self._searcher, search, self._reporter(sessions))
            if isinstance(self._max_rows, int):
                finding.plan = fill_spare_room(search, finding.plan, self._max_rows)
            spend, scouted = sessions[0].account.spend(), sessions[1].account.spend() if scout else None
            saved = await off_loop(assemble, search, finding, setup, spend, scouted, journal.fact("model_version"))
            if folder:
                progressed = finding.checked or any(session.new_answers for session in sessions)
                saved = await off_loop(_keep, folder, saved, progressed)
        return Result(saved, folder, self._connection)

    async def quote(self) -> Quote:
        async with AsyncExitStack() as stack:
            backend, scout, _ = await self._open(stack)
            search = await self._search(stack, stack.enter_context(closing(Journal())), backend, scout)
            return await search_quote(search, self._searcher.cost(search))

    async def _open(self, stack: AsyncExitStack) -> tuple[Backend, Backend | None, Setup]:
        options, problem = self._options, self._problem
        earlier = read_setup(self._run_dir) if self._run_dir and (self._run_dir / SETUP).exists() else None
        backends, records = [], []
        rows = self._max_rows if isinstance(self._max_rows, int) else self._max_rows.least(problem)
        for connection, record in (
            (self._connection, earlier and earlier.model),
            (self._scout, earlier and earlier.search_model),
        ):
            if connection:
                opening = open_backend(
                    connection, problem.task, record.recipe if record else None, self._budget.seconds
                )
                backends.append(await stack.enter_async_context(opening))
                require_fit(backends[-1], problem, rows, options.max_columns)
                records.append(ModelRecord.of(backends[-1], connection))
        settings = {
            **{name: getattr(options, name) for name in ("max_columns", "seed", "search_calls")},
            "max_rows": self._max_rows,
            "strategy": self._strategy.name,
            "strategy_options": options_of(self._strategy),
            "metric": problem.metric.recorded,
            "task": problem.task,
            "augment": self._augment,
        }
        scout, scout_record = (backends[1], records[1]) if self._scout else (None, None)
        setup = Setup(
            uuid.uuid4().hex, self._data, plain(settings), records[0], scout_record, self._budget, options.source
        )
        return backends[0], scout, setup

    async def _journal(self, stack: AsyncExitStack, setup: Setup) -> tuple[Path | None, Journal]:
        """A remote run is journalled even without a run folder, in the user's cache."""
        if self._run_dir:
            require_free(self._run_dir, SETUP)
            return self._run_dir, stack.enter_context(closing(Journal(self._run_dir / JOURNAL)))
        if not self._options.runs_under and not any(
            model and model.host for model in (setup.model, setup.search_model)
        ):
            return None, stack.enter_context(closing(Journal()))
        folder, related = folder_for(setup, self._options.runs_under or cache_folder("runs"))
        journal = stack.enter_context(closing(await journal_when_free(folder / JOURNAL)))
        for other in related:
            journal.borrow_from(other / JOURNAL)
        return folder, journal

    async def _search(self, stack: AsyncExitStack, journal: Journal, backend: Backend, scout: Backend | None) -> Search:
        options = self._options
        session = await stack.enter_async_context(open_session(self._connection, backend, journal, self._budget))
        rows = self._max_rows
        if isinstance(rows, AutoRows):
            columns = min(options.max_columns, len(self._problem.usable))
            rows = journal.freeze("rows", await rows.start(session, self._problem, columns))
        sizes = rows, options.max_columns
        if not (scout and self._scout):
            return await start_search(self._problem, session, *sizes, options.seed, CHECK_CALLS)
        budget = Budget(options.search_calls, self._budget.seconds and self._budget.seconds / 2)
        scouting = await stack.enter_async_context(open_session(self._scout, scout, journal.part("scout"), budget))
        queries = min([await query_count(each, self._problem, *sizes) for each in (session, scouting)])
        search = await start_search(self._problem, session, *sizes, options.seed, CHECK_CALLS, queries)
        return replace(search, scout=scouting, calls=search.calls + options.search_calls)

    def _reporter(self, sessions: list[Session]) -> Callable[[str], None]:
        """Tell `on_progress` of every answer, and return the function that announces a new stage."""
        stage, listener = "", self._options.on_progress
        most = self._budget.calls and sum(session.account.own.budget.calls or 0 for session in sessions)

        def report(new_stage: str | None = None) -> None:
            nonlocal stage
            stage = new_stage or stage
            if listener:
                listener(Progress(stage, sum(session.journal.attempts("answered") for session in sessions), most))

        for session in sessions:
            session.on_answer = report
        return report


def _keep(folder: Path, saved: Saved, progressed: bool) -> Saved:
    """Save a result, unless it is from a replay that was cut short and so is worse than the one already there."""
    if not progressed and (folder / SUMMARY).exists():
        earlier, ending = (
            read(folder),
            {name: getattr(saved.summary, name) for name in ("spend", "stop_reason", "stop_detail")},
        )
        saved = replace(earlier, summary=replace(earlier.summary, **ending))
    save(folder, saved)
    write_page(folder / REPORT, run_page(saved.summary))
    return saved
