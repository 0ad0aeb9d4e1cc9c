"""One `optimize`, from checked options to a saved result."""

import logging
import uuid
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.backend import Backend
from vipcop_remote.core.context import digest
from vipcop_remote.core.threads import off_loop, uninterrupted
from vipcop_remote.data.augment import augmented, choose_augment
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.frames import as_frame
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.roles import Roles, roles_in
from vipcop_remote.data.splitting import split
from vipcop_remote.errors import Diverged, InputError, whole_number
from vipcop_remote.options import Options
from vipcop_remote.report.cost_estimate import CostEstimate
from vipcop_remote.result import Result
from vipcop_remote.runs.folder import SavedRun, read
from vipcop_remote.runs.lost_journal import has_lost_journal, result_stands, result_without_journal
from vipcop_remote.runs.manifest import MANIFEST, SUMMARY, RunManifest, claim, read_manifest
from vipcop_remote.runs.model import ModelRecord, mark_named
from vipcop_remote.runs.naming import folder_for
from vipcop_remote.runs.old_split import old_split
from vipcop_remote.runs.records import plain, write_record
from vipcop_remote.scoring.budget import DEFAULT_CALLS, Budget, as_budget
from vipcop_remote.scoring.connection import connect
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.progress import Progress
from vipcop_remote.scoring.session import Session, open_session
from vipcop_remote.scoring.sources import require_one_token_host
from vipcop_remote.scoring.versions import latest_version, warn_if_outdated
from vipcop_remote.search.driver import CHECK_CALLS, check_calls, drive, fill_spare_room
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.start import start_search
from vipcop_remote.search.state import Search
from vipcop_remote.strategies.guided.sizing import AutoRows, choose_rows, sized
from vipcop_remote.strategies.registry import choose_strategy, options_of
from vipcop_remote.workflows.assemble import assemble
from vipcop_remote.workflows.forecast import search_quote
from vipcop_remote.workflows.opening import open_journal, open_model
from vipcop_remote.workflows.saving import keep, paid_earlier, reissue
from vipcop_remote.workflows.warm_start import EarlierRun

log = logging.getLogger("vipcop_remote")

DEFAULT_CALLS_AFTER_SCOUT = 8 + CHECK_CALLS


@dataclass(frozen=True)
class Finished:
    """Journalled state: a run that is started again on the terms it finished on need not be replayed."""

    finished_on: str | None = None


@dataclass(frozen=True)
class LargestSize:
    """Journalled state: the size that `max_rows="auto"` began with, which follows from the prices."""

    rows: int = 0


class Job:
    """Construction checks every option and types the data. It blocks, and calls no model."""

    def __init__(self, table: Any, labels: Any, options: Options) -> None:
        for name, least in (("max_columns", 1), ("seed", 0), ("search_calls", 1)):
            whole_number(name, getattr(options, name), least)
        self._options, self._augment = options, choose_augment(options.augment)
        self._max_rows, self._strategy = choose_rows(options.max_rows), choose_strategy(options.strategy)
        self._searcher = sized(self._strategy, self._max_rows)
        self._connection = connect(options.backend)
        self._scout = None if options.search_backend is None else connect(options.search_backend)
        if self._scout and (isinstance(self._max_rows, AutoRows) or self._strategy.name == "routed"):
            raise InputError('search_backend cannot be used with routed or max_rows="auto", which need one model.')
        require_one_token_host([each.backend for each in (self._connection, self._scout) if each])
        self._budget = as_budget(options.budget)
        if self._budget == Budget():
            self._budget = Budget(calls=DEFAULT_CALLS_AFTER_SCOUT if self._scout else DEFAULT_CALLS)
        self._run_dir = None if options.run_dir is None else Path(options.run_dir).expanduser()
        self._earlier = None if options.start_from is None else EarlierRun(options.start_from, self._run_dir)
        roles = roles_in(options)
        if self._earlier:
            roles = self._earlier.complete_roles(roles, list(as_frame(table).columns))
        problem = build_problem(table, labels, options.validation, options.metric, options.task, **roles)
        seen = self._earlier.match(problem) if self._earlier else None
        rows, columns = max(len(problem.train), self._augment.rows), max(len(problem.usable), self._augment.columns)
        fits = isinstance(self._max_rows, int) and rows <= self._max_rows and columns <= options.max_columns

        def prepare(splitter: Callable[..., Problem]) -> Problem:
            rng = np.random.default_rng([options.seed, 0])
            return augmented(problem if fits else splitter(problem, rng, seen), self._augment, rng)

        self._problem = prepare(split)
        recorded = read_manifest(self._run_dir).data if self._run_dir and (self._run_dir / MANIFEST).exists() else None
        if recorded not in (None, self._problem.fingerprint):
            as_it_was = prepare(old_split)
            if as_it_was.fingerprint == recorded:
                self._problem = as_it_was
        if self._problem.projection and fits:
            raise InputError("Every made column would fit the context, so none would be tested. Lower max_columns.")
        self._data = self._problem.fingerprint
        ids = () if problem.ids is None else (pd.util.hash_pandas_object(problem.ids, index=False).to_numpy(),)
        self._terms = digest(repr(self._budget), problem.target, *ids)
        """What may differ when a run is started again, and would change its result."""

    async def run(self) -> Result:
        async with AsyncExitStack() as stack:
            backend, scout, setup = await self._open(stack)
            remote = any(model and model.host for model in (setup.model, setup.search_model))
            versions = {"": latest_version(backend, self._problem.task)}
            choose = partial(folder_for, setup, versions)
            folder, journal = await open_journal(
                stack, self._run_dir, MANIFEST, self._options.runs_under, remote, choose
            )
            if folder and has_lost_journal(folder, journal):
                saved = paid_earlier(await off_loop(result_without_journal, folder, setup))
            else:
                saved = await self._start_or_resume(stack, folder, journal, backend, scout, setup)
            warn_if_outdated(backend, self._problem.task, saved.summary.model_version)
        return await uninterrupted(off_loop(Result, saved, folder, self._connection))

    async def _start_or_resume(
        self,
        stack: AsyncExitStack,
        folder: Path | None,
        journal: Journal,
        backend: Backend,
        scout: Backend | None,
        setup: RunManifest,
    ) -> SavedRun:
        before = read_manifest(folder) if folder and (folder / SUMMARY).exists() else None
        if folder:
            setup = claim(folder, journal, setup)
            log.info("Run folder: %s", folder)
            for model in filter(None, (setup.model, setup.search_model)):
                if model.host and model.recipe:
                    mark_named(setup.run_id, model.recipe)
        search = await self._search(stack, journal, backend, scout)
        try:
            return await self._finished(journal, folder) or await self._find(search, setup, folder)
        except Diverged:
            if not (folder and before):
                raise
            write_record(folder / MANIFEST, before)
            saved = await off_loop(read, folder)
            if not result_stands(saved, before, setup):
                raise
            log.info("This run was finished by another version of the search, so its result stands.")
            return paid_earlier(saved)

    async def quote(self) -> CostEstimate:
        async with AsyncExitStack() as stack:
            backend, scout, _ = await self._open(stack)
            search = await self._search(stack, stack.enter_context(closing(Journal())), backend, scout)
            return await search_quote(search, self._searcher.cost(search))

    async def _finished(self, journal: Journal, folder: Path | None) -> SavedRun | None:
        if not folder or journal.load(Finished).finished_on != self._terms:
            return None
        return await uninterrupted(off_loop(reissue, folder))

    async def _find(self, search: Search, setup: RunManifest, folder: Path | None) -> SavedRun:
        sessions = [search.scorer.session, *filter(None, [search.scorer.proxy_session])]
        journal = search.scorer.session.journal
        journal.save(Finished(None))
        finding = await drive(self._searcher, search, _Reporter(self._options, search, sessions))
        spend, scouted = sessions[0].tracker.spend(), sessions[1].tracker.spend() if sessions[1:] else None
        version = journal.answers.version()
        if finding.reason == "at_chance" and search.scorer.session.backend.host:
            journal.answers.clear()  # a service can be mended without its identity changing

        def conclude() -> SavedRun:
            if isinstance(self._max_rows, int):
                finding.plan = fill_spare_room(search, finding.plan, self._max_rows)
            finding.plan = finding.plan.with_values()
            saved = assemble(search, finding, setup, spend, scouted, version)
            if not folder:
                return saved
            has_new_answers = any(session.has_new_answers for session in sessions)
            return keep(folder, saved, checked=finding.checked, has_new_answers=has_new_answers)

        saved = await uninterrupted(off_loop(conclude))
        # A connection's own budget may have cut it short, and the next connection's may not.
        if finding.checked and saved.summary.ran_its_course and self._connection.ledger.budget == Budget():
            journal.save(Finished(self._terms))
        return saved

    async def _open(self, stack: AsyncExitStack) -> tuple[Backend, Backend | None, RunManifest]:
        options, problem = self._options, self._problem
        before = read_manifest(self._run_dir) if self._run_dir and (self._run_dir / MANIFEST).exists() else None
        rows = self._max_rows if isinstance(self._max_rows, int) else self._max_rows.least(problem)
        needs = problem, rows, options.max_columns, self._budget.seconds
        backend = await open_model(stack, self._connection, before.model if before else None, *needs)
        recorded = before.search_model if before else None
        scout = await open_model(stack, self._scout, recorded, *needs) if self._scout else None
        if self._earlier:
            self._earlier.require_fit(backend)
        settings = {
            **{name: getattr(options, name) for name in ("max_columns", "seed", "search_calls")},
            "max_rows": self._max_rows,
            "strategy": self._strategy.name,
            "strategy_options": options_of(self._strategy),
            "metric": problem.metric.recorded,
            "task": problem.task,
            "augment": self._augment,
            **_recorded(problem.roles),
            **({"earlier_context": self._earlier.fingerprint} if self._earlier else {}),
        }
        model = ModelRecord.of(backend, self._connection)
        scouts = ModelRecord.of(scout, self._scout) if scout and self._scout else None
        setup = RunManifest(uuid.uuid4().hex, self._data, plain(settings), model, scouts, self._budget, options.source)
        return backend, scout, setup

    async def _search(self, stack: AsyncExitStack, journal: Journal, backend: Backend, scout: Backend | None) -> Search:
        options, problem, rows = self._options, self._problem, self._max_rows
        session = await stack.enter_async_context(open_session(self._connection, backend, journal, self._budget))
        if isinstance(rows, AutoRows):
            largest = await rows.start(session, problem, min(options.max_columns, len(problem.usable)))
            rows = journal.freeze(LargestSize(largest)).rows
        earlier = await off_loop(self._earlier.for_search, problem, self._connection) if self._earlier else None
        proxy = None
        if scout and self._scout:
            budget = Budget(options.search_calls, self._budget.seconds and self._budget.seconds / 2)
            proxy = await stack.enter_async_context(open_session(self._scout, scout, journal.part("scout"), budget))
        search = await start_search(
            problem,
            session,
            rows,
            options.max_columns,
            seed=options.seed,
            check_calls=check_calls(earlier),
            proxy=proxy,
        )
        return replace(search, earlier=earlier, chooses_size=isinstance(self._max_rows, AutoRows))


def _recorded(roles: Roles) -> dict[str, Any]:
    """The roles as settings. These name a run's folder, so a role that nobody used must not rename a finished run."""
    settings = {name: value for name, value in vars(roles).items() if value or name != "categorical"}
    return settings if roles != Roles() else {}


class _Reporter:
    """Tells `on_progress` of every answer, and of each new stage or plan that it is called with."""

    def __init__(self, options: Options, search: Search, sessions: list[Session]) -> None:
        self._listener, self._search, self._sessions = options.on_progress, search, sessions
        caps = [session.tracker.budget.calls for session in sessions]
        self._last = Progress("", 0, caps[0] and sum(filter(None, caps)))
        for session in sessions:
            session.add_listener(self._tell)

    def __call__(self, stage: str, plan: Plan) -> None:
        value = self._search.trace[-1].value if self._search.trace else None
        self._last = replace(self._last, stage=stage, contexts=tuple(plan.contexts), value=value)
        self._tell()

    def _tell(self) -> None:
        if self._listener:
            self._listener(
                replace(self._last, calls=sum(each.journal.attempts.count("answered") for each in self._sessions))
            )
