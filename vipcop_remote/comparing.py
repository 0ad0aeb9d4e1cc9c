"""One `compare`: models by strategies on the same splits, under one budget and one journal."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from vipcop_remote.backend import Shape
from vipcop_remote.context import Floats, digest
from vipcop_remote.data.augment import choose_augment
from vipcop_remote.errors import BackendError, InputError, Stopped, StopReason
from vipcop_remote.report.comparison import describe_findings, entry_table
from vipcop_remote.report.page import REPORT, comparison_page, framed, write_page
from vipcop_remote.report.quote import Quote, most_spent, quote, what_leaves
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.runs.records import plain, write_record
from vipcop_remote.runs.setup import require_free
from vipcop_remote.runtime.budget import Budget, Ledger
from vipcop_remote.runtime.cache import cache_folder
from vipcop_remote.runtime.connection import as_budget, connect, require_one_token_host
from vipcop_remote.runtime.journal import JOURNAL, Journal, journal_when_free
from vipcop_remote.runtime.progress import Progress
from vipcop_remote.runtime.session import Session, open_backend, open_session
from vipcop_remote.search.registry import options_of
from vipcop_remote.search.start import require_fit
from vipcop_remote.study.boosting import boosted_answers
from vipcop_remote.study.cell import Cell
from vipcop_remote.study.design import Design
from vipcop_remote.study.findings import Findings, Model
from vipcop_remote.study.folder import FINDINGS, STARTED, Started, claim, earlier_start
from vipcop_remote.study.money import Price, monthly_use
from vipcop_remote.study.shares import affordable_draws, fixed_calls, is_open, search_share
from vipcop_remote.study.tally import Tally
from vipcop_remote.threads import off_loop

log = logging.getLogger("vipcop_remote")


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns. `print` gives the report, and a notebook shows it as a page."""

    findings: Findings
    run_dir: Path | None

    def table(self) -> pd.DataFrame:
        """A row for each model and strategy."""
        return entry_table(self.findings)

    def report(self) -> str:
        """One self-contained HTML page. It holds no rows of the table."""
        return comparison_page(self.findings)

    def __repr__(self) -> str:
        return describe_findings(self.findings, self.run_dir)

    def _repr_html_(self) -> str:
        return framed(self.report())


class Comparing:
    """Construction checks every option and types the data. It blocks, and calls no model."""

    def __init__(self, table: Any, labels: Any, design: Design) -> None:
        self._design, self._budget = design, as_budget(design.budget)
        self._strategies = design.labelled_strategies()
        self._connections = [connect(backend) for backend in design.backends]
        require_one_token_host([connection.backend for connection in self._connections])
        self._folder = None if design.run_dir is None else Path(design.run_dir).expanduser()
        self._tables = design.tables(table, labels)
        self._problem = next(iter(self._tables.values())).problem
        self._sessions: list[Session] = []
        """One for each model, for its prices alone."""
        self._priced: list[bool] = []

    async def run(self) -> Comparison:
        async with AsyncExitStack() as stack:
            cells = await self._open(stack)
            journal = await self._journal(stack)
            draws = journal.freeze("draws", affordable_draws(cells, self._budget, self._design.draws))
            cells = [cell for cell in cells if cell.draw < draws]
            earlier, seconds, began = journal.grand_total(), journal.fact("seconds") or 0, time.monotonic()
            left = self._budget.seconds and max(self._budget.seconds - seconds, 1e-9)
            total = Ledger(replace(self._budget, seconds=left), "The comparison's", *earlier)
            try:
                await self._run_cells(cells, journal, total)
            finally:
                if total.calls > earlier[0]:
                    journal.set_fact("seconds", seconds + time.monotonic() - began)
            findings = await self._findings(cells, draws, journal.grand_total(), total.calls - earlier[0])
            if self._folder:
                write_record(self._folder / FINDINGS, findings)
                write_page(self._folder / REPORT, comparison_page(findings))
        return Comparison(findings, self._folder)

    async def quotes(self) -> list[Quote]:
        """One for each model."""
        async with AsyncExitStack() as stack:
            cells = await self._open(stack)
            draws = affordable_draws(cells, self._budget, self._design.draws)
            cells = [cell for cell in cells if cell.draw < draws]
            quotes = []
            for model, session in enumerate(self._sessions):
                calls = tokens = 0
                for cell in (each for each in cells if each.model == model):
                    share = await self._share(cell, cells, fixed_calls(cells), 0)
                    searching = 0 if cell.source else (share.calls or 1) - 1 if is_open(cell) else cell.cost.calls
                    search = await cell.start(session)
                    own = await most_spent(search, cell.cost._replace(calls=searching), baselines=0)
                    calls, tokens = calls + own[0], tokens + own[1]
                largest = max((cell.cost for cell in cells if cell.model == model), key=lambda cost: cost.rows or 0)
                names = [self._problem.columns[at].name for at in self._problem.usable]
                tokens = min(tokens, self._budget.tokens or tokens)
                quotes.append(await quote(session, calls, tokens, what_leaves(search, largest), names, []))
            return quotes

    async def _open(self, stack: AsyncExitStack) -> list[Cell]:
        design, earlier = self._design, earlier_start(self._folder)
        recipes = dict(enumerate(model.recipe for model in earlier.models)) if earlier else {}
        for at, connection in enumerate(self._connections):
            opening = open_backend(connection, self._problem.task, recipes.get(at), self._budget.seconds)
            backend = await stack.enter_async_context(opening)
            require_fit(backend, self._problem, design.max_rows, design.max_columns)
            pricing = open_session(connection, backend, stack.enter_context(closing(Journal())), Budget(), dry=True)
            self._sessions.append(await stack.enter_async_context(pricing))
            self._priced.append(bool(await self._sessions[-1].price(Shape(2, 1, 1))))
        if self._budget.tokens and not any(self._priced):
            raise InputError("None of these models states a price in tokens. Give the budget in calls or seconds.")
        return await design.cells(self._tables, self._sessions)

    async def _journal(self, stack: AsyncExitStack) -> Journal:
        design = self._design
        settings = {name: getattr(design, name) for name in ("max_rows", "max_columns", "noise")} | {
            "seeds": list(self._tables),
            "metric": self._problem.metric.recorded,
            "augment": choose_augment(design.augment),
            "strategies": {label: options_of(strategy) for label, strategy in self._strategies.items()},
        }
        data = digest(*(table.problem.fingerprint for table in self._tables.values()))
        models = [ModelRecord.of(session.backend, session.line.connection) for session in self._sessions]
        started = Started(data, plain(settings), models)
        if self._folder:
            require_free(self._folder, STARTED)
            journal = Journal(self._folder / JOURNAL)
        elif design.runs_under or any(model.host for model in models):
            self._folder = (design.runs_under or cache_folder("runs")) / started.name
            journal = await journal_when_free(self._folder / JOURNAL)
        else:
            journal = Journal()
        stack.enter_context(closing(journal))
        if self._folder:
            claim(self._folder, journal, started)
            log.info("Comparison folder: %s", self._folder)
        return journal

    async def _run_cells(self, cells: list[Cell], journal: Journal, total: Ledger) -> None:
        """The cells of known cost go first, so that their retries cannot eat into a search's share."""
        known = [cell for cell in cells if not is_open(cell) and not cell.source]
        await self._stage("Baselines", known, [Budget()] * len(known), journal, total)
        transfers, searches = [cell for cell in cells if cell.source], [cell for cell in cells if is_open(cell)]
        spends = [cell.spend for cell in known if cell.spend]
        calls, tokens = sum(each.calls for each in spends) + fixed_calls(transfers), sum(each.tokens for each in spends)
        shares = [await self._share(cell, cells, calls, tokens) for cell in searches]
        await self._stage("Searching", searches, shares, journal, total)
        transfers = [cell for cell in transfers if cell.source and cell.source.plan]
        await self._stage("Transfers", transfers, [Budget()] * len(transfers), journal, total)

    async def _share(self, cell: Cell, cells: list[Cell], calls: int, tokens: int) -> Budget:
        searches = [each for each in cells if is_open(each)]
        for each in cells:
            if each.source:
                shape = Shape(
                    each.ground.max_rows,
                    each.ground.queries + len(each.ground.holdout),
                    min(each.ground.max_columns, len(self._problem.usable)),
                )
                tokens += await self._sessions[each.model].price(shape)
        priced = self._priced[cell.model] * sum(self._priced[each.model] for each in searches)
        return search_share(self._budget, max(1, len(searches)), priced, calls, tokens)

    async def _stage(self, name: str, cells: list[Cell], shares: list[Budget], journal: Journal, total: Ledger) -> None:
        def report() -> None:
            if self._design.on_progress:
                self._design.on_progress(Progress(name, total.calls, self._budget.calls))

        tasks = [
            asyncio.create_task(cell.run(self._sessions[cell.model], journal, share, total, report))
            for cell, share in zip(cells, shares, strict=True)
        ]
        if tasks:
            report()
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                if not task.cancelling():
                    task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _findings(self, cells: list[Cell], draws: int, spent: tuple[int, int], new_calls: int) -> Findings:
        design, problem = self._design, self._problem
        failures = [(cell, cell.failure) for cell in cells if cell.failure]
        if failures and not any(cell.plan for cell in cells):
            raise failures[0][1]
        grounds = list(dict.fromkeys(cell.ground for cell in cells))
        boosted: list[Floats] = []
        for ground in grounds if design.boosting else ():
            answer = await off_loop(boosted_answers, ground.data.problem, ground.holdout, ground.seed)
            boosted.append((await off_loop(ground.judge, answer, answer))[1])
        tally = Tally(problem.metric, len(grounds[0].holdout), cells, boosted)
        backends = [session.backend for session in self._sessions]
        prices = design.prices
        if prices is None or isinstance(prices, Price):
            prices = [prices if backend.host else None for backend in backends]
        use = {}
        for key, (cell, *_) in tally.groups.items():
            if design.monthly_rows and prices[key[0]] and cell.plan:
                with suppress(Stopped, BackendError):  # a service that has stopped quotes no prices
                    use[key] = await monthly_use(
                        self._sessions[key[0]], cell.plan, design.monthly_rows, design.batch_rows
                    )
        reasons: list[StopReason] = [
            each.reason if isinstance(each, Stopped) else "backend_failed" for _, each in failures
        ]
        notes = {
            (cell.model, cell.label): f"No result for {cell.label} on {backends[cell.model].name}: {failure}"
            for cell, failure in failures
        }
        return Findings(
            target=problem.target,
            task=problem.task,
            metric=problem.metric.name,
            greater_is_better=bool(problem.metric.greater_is_better),
            seeds=list(self._tables),
            holdout_rows=tally.holdout_rows,
            draws=draws,
            monthly_rows=design.monthly_rows,
            models=[Model(backend.name, backend.host, backend.card) for backend in backends],
            entries=tally.entries(list(prices), use),
            transfers=tally.transfers(),
            calls=spent[0],
            new_calls=new_calls,
            tokens=spent[1],
            stop_reason=reasons[0] if reasons else "finished",
            notes=[*problem.notes, *notes.values()],
        )
