"""`SearchRun`: one `optimize`, from checked options to a saved result."""

import functools
import logging
import uuid
import warnings
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.core.context import digest
from vipcop_remote.core.threads import off_loop, uninterrupted
from vipcop_remote.data.augment import Augment, choose_augment
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.frames import as_frame
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.roles import roles_in
from vipcop_remote.data.splitting import split
from vipcop_remote.errors import Diverged, InputError, VipcopWarning
from vipcop_remote.options import Options
from vipcop_remote.report.cost_estimate import CostEstimate
from vipcop_remote.runs.folder import SavedRun, read
from vipcop_remote.runs.frozen_size import earlier_starts
from vipcop_remote.runs.manifest import (
    SEARCH,
    SUMMARY,
    RunManifest,
    as_resumed,
    find_manifest,
    write_manifest,
)
from vipcop_remote.runs.model import ModelRecord, mark_named
from vipcop_remote.runs.naming import Versions
from vipcop_remote.runs.old_split import old_split
from vipcop_remote.runs.settings import search_settings
from vipcop_remote.runs.source import Source
from vipcop_remote.scoring.budget import DEFAULT_CALLS, Budget
from vipcop_remote.scoring.cache import cache_folder
from vipcop_remote.scoring.cached_runs import trim_cached_runs
from vipcop_remote.scoring.connection import connect
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.progress import Progress
from vipcop_remote.scoring.session import LimitsLearned, Session, open_session
from vipcop_remote.scoring.versions import latest_version, warn_if_outdated
from vipcop_remote.search.driver import CHECK_CALLS, check_calls, drive, fill_spare_room
from vipcop_remote.search.learned import with_made_items
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.size import (
    DEFAULT_SIZE,
    is_worth_a_call,
    largest_at_same_price,
    size_for_models,
    table_size,
)
from vipcop_remote.search.spanning import fitting_rows
from vipcop_remote.search.start import require_size, start_search
from vipcop_remote.search.state import Search
from vipcop_remote.search.verdicts import ContextSize
from vipcop_remote.strategies.guided.sizing import AutoRows, choose_rows, sized
from vipcop_remote.strategies.registry import choose_strategy
from vipcop_remote.workflows.assemble import assemble
from vipcop_remote.workflows.dry_run import estimate_search
from vipcop_remote.workflows.epochs import Epoch, begin_epoch, in_present_epoch
from vipcop_remote.workflows.forecast import TimeForecast
from vipcop_remote.workflows.lifecycle import JournalLost, Run
from vipcop_remote.workflows.saving import SearchStore, paid_earlier
from vipcop_remote.workflows.size_advice import size_advice
from vipcop_remote.workflows.warm_start import EarlierRun

log = logging.getLogger("vipcop_remote")

DEFAULT_CALLS_AFTER_PROXY = 8 + CHECK_CALLS
MOST_STARTS = 8  # each follows a refusal that showed a lower limit, and costs at most one call
SIZES = ("max_rows", "max_columns")
PROXY_PART = "scout"  # the name of the proxy backend's part of a journal, as it is on disk


@dataclass(frozen=True)
class Finished:
    """Journalled state: a run that is started again just as it finished need not be replayed."""

    finished_on: str | None = None
    """A hash of what a resume may change: the budget, the target's name and the ids."""


@dataclass(frozen=True)
class LargestSize:
    """Journalled state: the size that a search began with, where it follows from prices or limits."""

    rows: int = 0


@dataclass(frozen=True)
class LargestRival:
    """Journalled state: the larger context that the final check tries. Zeros if there is none."""

    rival_rows: int = 0
    rival_columns: int = 0


class SearchRun(Run[SavedRun]):
    """A search for a context. `source` has the files that a command read. See `Run`."""

    kind = SEARCH

    def __init__(
        self,
        table: Any,
        labels: Any,
        options: Options,
        runs_under: Path | None = None,
        source: Source | None = None,
    ) -> None:
        self._options = options
        self._source = source
        self._augment = choose_augment(options.augment)
        self._unset_sizes = [name for name in SIZES if getattr(options, name) is None]
        # Until the models are open, a size that is unset has its default.
        self._max_rows = choose_rows(DEFAULT_SIZE.rows if options.max_rows is None else options.max_rows)
        strategy = choose_strategy(options.strategy)
        self._strategy = sized(strategy, self._max_rows)

        connections = [connect(options.backend)]
        self._has_proxy = options.search_backend is not None
        if self._has_proxy:
            connections.append(connect(options.search_backend))
            if isinstance(self._max_rows, AutoRows) or strategy.name == "routed":
                problem = 'search_backend cannot be used with routed or max_rows="auto"'
                raise InputError(f"{problem}, which need one model.")
        super().__init__(options, connections, runs_under)
        self._has_default_budget = self._budget == Budget()
        if self._has_default_budget:
            self._budget = Budget(DEFAULT_CALLS_AFTER_PROXY if self._has_proxy else DEFAULT_CALLS)

        self._earlier = None
        if options.start_from is not None:
            self._earlier = EarlierRun(options.start_from, self.folder)
        self._problem = self._typed(table, labels)  # `_settle_size` splits it
        self._fingerprint = ""
        self._seen = self._earlier.match(self._problem) if self._earlier else None

    def _typed(self, table: Any, labels: Any) -> Problem:
        options = self._options
        roles = roles_in(options)
        if self._earlier:
            roles = self._earlier.complete_roles(roles, list(as_frame(table).columns))
        metric = options.objective
        return build_problem(table, labels, options.validation, metric, options.task, **roles)

    async def _settle_size(self) -> None:
        """Fill in the sizes that the user left out. Only then is it known if a split is needed."""
        whole = self._problem
        prepare = functools.cache(functools.partial(self._prepare, whole))
        if self._unset_sizes and not await off_loop(self._take_recorded_size, prepare):
            await self._take_size_from_models()
        needs_no_split = self._fits_as_it_is(whole)
        self._problem = await off_loop(prepare, needs_no_split)
        self._fingerprint = await off_loop(lambda: self._problem.fingerprint)
        self._finished = Finished(await off_loop(_hash_of_terms, self._budget, self._problem))

        # Where there is no search, a search backend is never called.
        for backend in self._backends[:1] if needs_no_split else self._backends:
            sizes = (self._least_rows(), self._max_columns)
            await off_loop(require_size, backend, self._problem, *sizes)

    def _take_size(self, max_rows: int, max_columns: int) -> None:
        """A size that the user gave stays."""
        if self._options.max_rows is None:
            self._max_rows = max_rows
        if self._options.max_columns is None:
            self._max_columns = max_columns

    def _take_recorded_size(self, prepare: Callable[[bool], Problem]) -> bool:
        """If this run has begun before, take the size that it had then."""
        for recorded in earlier_starts(self._possible_folders(), self._manifest(self._models)):
            self._take_size(recorded.settings["max_rows"], recorded.settings["max_columns"])
            if prepare(self._fits_as_it_is(self._problem)).fingerprint == recorded.data:
                return True
        return False

    async def _take_size_from_models(self) -> None:
        options = self._options
        chooses_size = isinstance(self._max_rows, AutoRows)
        async with AsyncExitStack() as stack:
            scratch = stack.enter_context(closing(Journal()))
            budget = Budget(seconds=self._budget.seconds)
            sessions = []
            for connection, backend in zip(self.connections, self._backends, strict=True):
                opening = open_session(connection, backend, scratch, budget, dry=True)
                sessions.append(await stack.enter_async_context(opening))
            size = await size_for_models(
                sessions,
                self._problem,
                rows=None if options.max_rows is None else self._least_rows(),
                columns=options.max_columns,
                # Each of these asks for a search, which a larger context might do away with.
                may_grow=not chooses_size and self._augment == Augment(),
            )
        self._take_size(size.rows, size.columns)

    def _prepare(self, whole: Problem, needs_no_split: bool) -> Problem:
        """Split and augment the typed table."""

        def split_with(splitter: Callable[..., Problem]) -> Problem:
            rng = np.random.default_rng([self._options.seed, 0])
            parts = whole if needs_no_split else splitter(whole, rng, self._seen)
            return with_made_items(parts, self._augment, rng)

        problem = split_with(split)
        recorded = find_manifest(self.folder)
        if recorded and recorded.data != problem.fingerprint:
            as_it_was = split_with(old_split)
            if as_it_was.fingerprint == recorded.data:
                problem = as_it_was
        if problem.projection and needs_no_split:
            reason = "Every synthetic column would fit the context, so none would be tested."
            raise InputError(f"{reason} Lower max_columns.")
        return problem

    def _fits_as_it_is(self, problem: Problem) -> bool:
        if isinstance(self._max_rows, AutoRows) or self._augment.learned:
            return False
        rows = max(len(problem.train), self._augment.rows)
        columns = max(len(problem.usable), self._augment.columns)
        return rows <= self._max_rows and columns <= self._max_columns

    def _least_rows(self) -> int:
        if isinstance(self._max_rows, AutoRows):
            return self._max_rows.least(self._problem)
        return self._max_rows

    async def _open_models(self, stack: AsyncExitStack) -> None:
        await super()._open_models(stack)
        if self._earlier:
            self._earlier.require_fit(self._backends[0])

    def _manifest(self, models: list[ModelRecord]) -> RunManifest:
        start = self._earlier.fingerprint if self._earlier else None
        options = replace(self._options, max_rows=self._max_rows, max_columns=self._max_columns)
        return RunManifest(
            data=self._fingerprint,
            settings=search_settings(options, self._problem, start),
            models=models,
            run_id=uuid.uuid4().hex,
            budget=self._budget,
            source=self._source,
            sized=self._unset_sizes,
            has_default_budget=self._has_default_budget,
        )

    def _latest_versions(self) -> Versions:
        return {"": latest_version(self._backends[0], self._problem.task)}

    def _store(self, folder: Path) -> SearchStore:
        return SearchStore(folder)

    async def _estimate(self, stack: AsyncExitStack) -> list[CostEstimate]:
        journal = stack.enter_context(closing(Journal()))
        search = await self._start_search(stack, journal)
        return [await estimate_search(search, self._strategy.cost(search))]

    async def _without_journal(
        self,
        folder: Path,
        manifest: RunManifest,
        before: RunManifest,
    ) -> SavedRun:
        """The saved result, if it is all that is asked for."""
        if not (folder / SUMMARY).exists():
            raise JournalLost(folder, has_result=False)
        as_resumed(folder, SEARCH, manifest)
        saved = await off_loop(read, folder)
        if not _result_stands(saved, before, manifest):
            raise JournalLost(folder, has_result=True)
        warnings.warn(
            f"The journal in {folder} is missing, emptied or damaged. The finished result stands, "
            "but cannot be given more calls.",
            VipcopWarning,
            stacklevel=1,
        )
        warn_if_outdated(self._backends[0], self._problem.task, saved.summary.model_version)
        return paid_earlier(saved)

    async def _work(
        self,
        stack: AsyncExitStack,
        journal: Journal,
        manifest: RunManifest,
        before: RunManifest | None,
    ) -> SavedRun:
        for model in manifest.models:
            if self.folder and model.recipe:
                mark_named(manifest.run_id, model.recipe)
        if self.folder and self.folder.parent == cache_folder("runs") and not before:
            await off_loop(trim_cached_runs, SUMMARY)
        saved = await self._replay(journal, manifest, before, MOST_STARTS)
        if saved is None:
            log.info("This run cannot be replayed, so it goes on from its best context.")
            saved = await self._search(await self._start_search(stack, journal), manifest)
        warn_if_outdated(self._backends[0], self._problem.task, saved.summary.model_version)
        return saved

    async def _replay(
        self,
        journal: Journal,
        manifest: RunManifest,
        before: RunManifest | None,
        starts: int,
    ) -> SavedRun | None:
        """Replay what is recorded, and go on. None if that failed, and a new epoch has begun."""
        async with AsyncExitStack() as stack:
            search = await self._start_search(stack, journal)
            is_new = not self._has_proxy and not journal.answers.has_any()
            search.scorer.session.may_start_over = is_new and starts > 1
            try:
                with suppress(Diverged):
                    return await self._finished_result(journal) or await self._search(search, manifest)
            except LimitsLearned:
                journal.start_afresh()  # the sizes are chosen again, and the attempts still count
                await stack.aclose()
                return await self._replay(journal, manifest, before, starts - 1)

            assert self.folder, "only a folder has a journal with earlier rounds"
            saved = await off_loop(SearchStore(self.folder).find)
            if saved and before and _result_stands(saved, before, manifest):
                write_manifest(self.folder, SEARCH, before)
                log.info("Another version of the search finished this run, so its result stands.")
                return paid_earlier(saved)
            await begin_epoch(search, saved.summary if saved else None)
            return None

    async def _finished_result(self, journal: Journal) -> SavedRun | None:
        if not self.folder or journal.load(Finished) != self._finished:
            return None
        return await uninterrupted(off_loop(SearchStore(self.folder).reissue))

    async def _start_search(self, stack: AsyncExitStack, journal: Journal) -> Search:
        problem = self._problem
        connection = self.connections[0]
        opening = open_session(connection, self._backends[0], journal, self._budget)
        session = await stack.enter_async_context(opening)
        if self._has_default_budget:
            session.tracker.take_as_default()
        connection.capacity.keep_with(journal)

        rows = self._max_rows
        columns = min(self._max_columns, len(problem.usable))
        largest = None
        if isinstance(rows, AutoRows):  # it starts from the largest context at the same price
            first_size = await rows.start(session, problem, columns)
            first_size = await fitting_rows(session, problem, first_size, columns)
            rows = journal.freeze(LargestSize(first_size)).rows
        else:
            if self._options.max_rows is None:  # a refusal may have shown a limit since it was set
                fitting = await fitting_rows(session, problem, rows, columns)
                journal.freeze(LargestSize(fitting))
            rows = journal.load(LargestSize).rows or rows  # `vipcop resume` gives max_rows a number
            size = ContextSize(rows, columns)
            largest = await largest_at_same_price(session, size, table_size(problem))
            if largest and await fitting_rows(session, problem, largest.rows, largest.columns) < largest.rows:
                largest = None
        warm_start = None
        if self._earlier:
            warm_start = await off_loop(self._earlier.warm_start, problem, connection)
        search = await start_search(
            problem,
            session,
            rows,
            self._max_columns,
            seed=self._options.seed,
            check_calls=check_calls(warm_start),
            largest=_frozen_rival(journal, problem, ContextSize(rows, columns), largest),
            proxy=await self._open_proxy(stack, journal) if self._has_proxy else None,
        )
        chooses_size = isinstance(self._max_rows, AutoRows)
        search = replace(search, earlier=warm_start, chooses_size=chooses_size)
        if not chooses_size:
            search.notes += await size_advice(search, rows, largest)
        return await in_present_epoch(search)

    async def _open_proxy(self, stack: AsyncExitStack, journal: Journal) -> Session:
        half_the_time = self._budget.seconds / 2 if self._budget.seconds else None
        budget = Budget(self._options.search_calls, half_the_time)
        part = journal.part(PROXY_PART)
        opening = open_session(self.connections[1], self._backends[1], part, budget)
        return await stack.enter_async_context(opening)

    async def _search(self, search: Search, manifest: RunManifest) -> SavedRun:
        """Run the strategy and the final check, and save the result."""
        main = search.scorer.session
        proxy = search.scorer.proxy_session
        sessions = [main, proxy] if proxy else [main]
        main.journal.save(Finished(None))
        reporter = _ProgressReporter(self._options.on_progress, search, sessions)
        forecast = TimeForecast(search, self._strategy, reporter)
        outcome = await drive(self._strategy, search, forecast)

        # The journal cannot be read from another thread.
        spend = main.tracker.spend()
        proxy_spend = proxy.tracker.spend() if proxy else None
        version = main.journal.answers.version()
        is_later_epoch = main.journal.load(Epoch).epoch > 0
        if outcome.reason == "at_chance" and main.backend.host:
            main.journal.answers.clear()  # a service can be mended without its identity changing

        def conclude() -> SavedRun:
            if isinstance(self._max_rows, int):
                outcome.plan = fill_spare_room(search, outcome.plan, self._max_rows)
            outcome.plan = outcome.plan.with_values()
            saved = assemble(search, outcome, manifest, spend, proxy_spend, version)
            if not self.folder:
                return saved
            store = SearchStore(
                self.folder,
                is_checked=outcome.checked,
                has_new_answers=any(session.has_new_answers for session in sessions),
                skipped_search=is_later_epoch and not search.calls_asked,
            )
            return store.keep_best(saved)

        saved = await uninterrupted(off_loop(conclude))
        # A connection's own budget may have cut the run short, and the next connection's may not.
        has_own_cap = main.connection.ledger.budget != Budget()
        if outcome.checked and saved.summary.ran_its_course and not has_own_cap:
            main.journal.save(self._finished)
        return saved


def _frozen_rival(
    journal: Journal,
    problem: Problem,
    size: ContextSize,
    largest: ContextSize | None,
) -> ContextSize | None:
    """A run that began without this rival goes on without it, so that a replay pays nothing."""
    rival = LargestRival()
    if largest and is_worth_a_call(problem, size, largest) and not journal.attempts.count():
        rival = LargestRival(largest.rows, largest.columns)
    rival = journal.freeze(rival)
    return ContextSize(rival.rival_rows, rival.rival_columns) if rival.rival_rows else None


def _hash_of_terms(budget: Budget, problem: Problem) -> str:
    if problem.ids is None:
        return digest(repr(budget), problem.target)
    ids = pd.util.hash_pandas_object(problem.ids, index=False).to_numpy()
    return digest(repr(budget), problem.target, ids)


def _result_stands(saved: SavedRun, before: RunManifest, now: RunManifest) -> bool:
    """Whether a run that cannot be replayed has nothing left to do."""
    return saved.summary.ran_its_course and before.budget.covers(now.budget)


class _ProgressReporter:
    """Tells `on_progress` of every answer, and of each stage or plan that it is called with."""

    def __init__(
        self,
        listener: Callable[[Progress], None] | None,
        search: Search,
        sessions: list[Session],
    ) -> None:
        self._listener = listener
        self._search = search
        self._sessions = sessions
        caps = [session.tracker.budget.calls for session in sessions]
        most_calls = sum(filter(None, caps)) if caps[0] else None
        self._latest = Progress("", 0, most_calls)
        for session in sessions:
            session.add_listener(self._tell)

    def __call__(self, stage: str, plan: Plan) -> None:
        trace = self._search.trace
        value = trace[-1].value if trace else None
        contexts = tuple(plan.contexts)
        self._latest = replace(self._latest, stage=stage, contexts=contexts, value=value)
        self._tell()

    def _tell(self) -> None:
        if self._listener:
            calls = sum(session.journal.attempts.count("answered") for session in self._sessions)
            self._listener(replace(self._latest, calls=calls))
