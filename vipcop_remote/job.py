"""One `optimize`, from checked options to a saved result."""

import dataclasses
import logging
import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from vipcop_remote.backend import Backend, Shape
from vipcop_remote.context import Task, digest
from vipcop_remote.data.problem import Problem, build_problem, split
from vipcop_remote.errors import InputError, whole_number
from vipcop_remote.metrics import MetricLike
from vipcop_remote.report.quote import Quote, quote, size_advice
from vipcop_remote.result import Result
from vipcop_remote.runs.assemble import assemble
from vipcop_remote.runs.folder import save
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.runs.records import to_json
from vipcop_remote.runs.setup import SETUP, Setup, Source, claim, read_setup, require_free
from vipcop_remote.runtime.budget import Budget
from vipcop_remote.runtime.cache import cache_folder, mark_named
from vipcop_remote.runtime.connection import as_budget, connect
from vipcop_remote.runtime.journal import Journal, journal_when_free
from vipcop_remote.runtime.scorer import JOURNAL
from vipcop_remote.runtime.session import Session, open_backend, open_session
from vipcop_remote.runtime.tariff import search_queries
from vipcop_remote.search.base import Search, Strategy
from vipcop_remote.search.check import CHECK_CALLS
from vipcop_remote.search.driver import drive, fill_spare_room
from vipcop_remote.search.registry import choose_strategy
from vipcop_remote.search.sampling import stratified
from vipcop_remote.threads import off_loop

log = logging.getLogger("vipcop_remote")

DEFAULT_BUDGET = Budget(calls=32)
OPEN_ENDED_CALLS = 256  # what a strategy plans for when only time is capped


@dataclass(frozen=True)
class Progress:
    stage: str
    calls: int
    most_calls: int | None


@dataclass(frozen=True)
class Options:
    """The options of `optimize`, and two that only the command line sets."""

    backend: Any = "builtin"
    max_rows: int = 1000
    max_columns: int = 100
    strategy: str | Strategy = "guided"
    metric: MetricLike = None
    task: Task | None = None
    budget: Budget | None = None
    validation: tuple[Any, Any] | None = None
    run_dir: str | Path | None = None
    seed: int = 0
    on_progress: Callable[[Progress], None] | None = None
    source: Source | None = None
    runs_under: Path | None = None
    """Without `run_dir`, make a run folder in here."""


class Job:
    """Construction checks every option and types the data. It blocks, and calls no model."""

    def __init__(self, table: Any, labels: Any, options: Options) -> None:
        for name, least in (("max_rows", 2), ("max_columns", 1), ("seed", 0)):
            whole_number(name, getattr(options, name), least)
        self._options = options
        self._budget = DEFAULT_BUDGET if as_budget(options.budget) == Budget() else as_budget(options.budget)
        self._strategy, self._connection = choose_strategy(options.strategy), connect(options.backend)
        from_text = bool(options.source and not options.source.path.lower().endswith((".parquet", ".pq")))
        problem = build_problem(table, labels, options.validation, options.metric, options.task, from_text=from_text)
        self._labelled = len(problem.train)
        if len(problem.train) > options.max_rows or len(problem.usable) > options.max_columns:
            problem = split(problem, np.random.default_rng([options.seed, 0]))
        self._problem: Problem = problem
        self._data = problem.fingerprint
        self._rows = min(int(options.max_rows), len(problem.train))
        self._columns = min(int(options.max_columns), len(problem.usable))

    async def run(self) -> Result:
        options, problem, connection = self._options, self._problem, self._connection
        async with open_backend(connection, problem.task, self._earlier_recipe()) as backend:
            setup = self._setup(backend)
            folder = self._folder(backend, setup)
            if folder:
                require_free(folder)
            path = folder and folder / JOURNAL
            with closing(Journal(path) if options.run_dir else await journal_when_free(path)) as journal:
                if folder:
                    setup = claim(folder, journal, setup)
                    log.info("Run folder: %s", folder)
                if folder and backend.host and setup.model.recipe:
                    mark_named(setup.run_id, setup.model.recipe)
                async with open_session(connection, backend, journal, self._budget) as session:
                    search = await self._search(session)
                    finding = await drive(self._strategy, search, self._reporter(session))
                    finding.plan = fill_spare_room(search, finding.plan, options.max_rows)
                    saved = assemble(search, finding, setup)
                    if folder:
                        await off_loop(save, folder, saved)
        return Result(saved, folder, connection)

    async def quote(self) -> Quote:
        problem = self._problem
        async with open_backend(self._connection, problem.task) as backend:
            self._setup(backend)
            with closing(Journal()) as journal:
                async with open_session(self._connection, backend, journal, self._budget, dry=True) as session:
                    return await self._quote(await self._search(session))

    async def _quote(self, search: Search) -> Quote:
        problem, session = self._problem, search.session
        notes = [*problem.notes, *await size_advice(session, problem, self._labelled, search.rows, search.columns)]
        if search.all_rows_fit and search.all_columns_fit:
            return await quote(session, 0, 0, "nothing: the table fits the context, so there is no search", [], notes)
        each = await session.price(Shape(search.rows, search.queries, search.columns))
        check = await session.price(Shape(search.rows, 2 * search.queries, search.columns))
        calls = self._strategy.most_calls(search) + CHECK_CALLS
        for budget in (self._budget, self._connection.ledger.budget):
            affordable = budget.tokens and (budget.tokens - CHECK_CALLS * check) // each + CHECK_CALLS
            calls = min(calls, budget.calls or calls, calls if affordable is None else max(0, affordable))
        if self._budget.calls is None and self._budget.tokens is None:
            notes.append(
                "Only time is capped, so the number of calls is a guess. Cap the calls to be sure of the cost."
            )
        sends = (
            f"in each call, {search.rows:,} of the {len(problem.train):,} training rows with their labels, and up to "
            f"{search.queries:,} more rows without labels ({2 * search.queries:,} in the final check). Queries come "
            "from the validation rows and, for guided, from the training rows too, so any row's features may be sent"
        )
        tokens = max(0, calls - CHECK_CALLS) * each + min(calls, CHECK_CALLS) * check
        return await quote(session, calls, tokens, sends, [problem.columns[at].name for at in problem.usable], notes)

    def _earlier_recipe(self) -> dict[str, Any] | None:
        folder = Path(self._options.run_dir or "").expanduser()
        return read_setup(folder).model.recipe if self._options.run_dir and (folder / SETUP).exists() else None

    def _setup(self, backend: Backend) -> Setup:
        options, problem, strategy = self._options, self._problem, self._strategy
        classes = 0 if problem.classes is None else len(np.unique(problem.y[problem.train]))
        backend.limits.check(backend.name, min(options.max_rows, self._labelled), self._columns, classes)
        if classes > options.max_rows:
            raise InputError(f"A context of {options.max_rows:,} rows cannot hold all {classes:,} classes.")
        settings = {
            "max_rows": options.max_rows,
            "max_columns": options.max_columns,
            "strategy": strategy.name,
            "strategy_options": vars(strategy) if dataclasses.is_dataclass(strategy) else {},
            "metric": problem.metric.name,
            "task": problem.task,
            "seed": options.seed,
        }
        model = ModelRecord.of(backend, self._connection)
        return Setup(uuid.uuid4().hex, self._data, orjson.loads(to_json(settings)), model, self._budget, options.source)

    def _folder(self, backend: Backend, setup: Setup) -> Path | None:
        """A folder that the user did not name is named after the run, so the same run finds it again."""
        options = self._options
        if options.run_dir is not None:
            return Path(options.run_dir).expanduser()
        if not options.runs_under and not backend.host:
            return None
        metric = getattr(options.metric, "__code__", None)  # two lambdas share a name
        code = repr((metric.co_code, metric.co_names, len(metric.co_consts))) if metric else ""
        name = digest(setup.data, to_json(setup.settings).decode(), backend.identity, code)[:12]
        stem = Path(options.source.path).stem if options.source else "run"
        folder = (options.runs_under or cache_folder("runs")) / f"{stem}-{name}"
        if (folder / SETUP).exists() and not self._budget.covers(read_setup(folder).budget):
            return folder.with_name(f"{folder.name}-{digest(repr(self._budget))[:4]}")
        return folder

    async def _search(self, session: Session) -> Search:
        problem, journal, budget = self._problem, session.journal, self._budget
        most = session.backend.limits.most_queries(2 * session.backend.query_rows, self._rows, self._columns) // 2
        queries = journal.fact("queries") or min(most, await search_queries(session, self._rows, self._columns)) or 1
        price = await session.price(Shape(self._rows, queries, self._columns))
        caps = [cap for cap in (budget.calls, budget.tokens and budget.tokens // price) if cap is not None]
        calls = journal.freeze("planned_calls", max(0, int(min(caps, default=OPEN_ENDED_CALLS)) - CHECK_CALLS))
        journal.set_fact("queries", queries)
        rng = np.random.default_rng([self._options.seed, 1])
        validation = problem.validation
        if len(validation) > queries:
            validation = stratified(validation, queries, problem.strata, rng)
        return Search(problem, session, self._rows, self._columns, calls, queries, validation, rng)

    def _reporter(self, session: Session) -> Callable[[str], None]:
        """Tell `on_progress` of every answer, and return the function that announces a new stage."""
        stage, listener = "", self._options.on_progress

        def report(new_stage: str | None = None) -> None:
            nonlocal stage
            stage = new_stage or stage
            if listener:
                listener(Progress(stage, session.journal.attempts("answered"), self._budget.calls))

        session.on_answer = report
        return report
