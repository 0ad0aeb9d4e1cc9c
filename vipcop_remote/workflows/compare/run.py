"""One `compare`: models by strategies on the same splits, under one budget and one journal."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from vipcop_remote.core.context import digest
from vipcop_remote.data.augment import choose_augment
from vipcop_remote.errors import InputError
from vipcop_remote.report.comparison import describe_findings, entry_table
from vipcop_remote.report.cost_estimate import CostEstimate, quote
from vipcop_remote.report.page import comparison_page, framed
from vipcop_remote.runs.findings import Findings
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.runs.naming import comparison_folder
from vipcop_remote.runs.records import plain
from vipcop_remote.scoring.budget import Budget, Ledger, as_budget
from vipcop_remote.scoring.connection import connect
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.session import Session, open_session
from vipcop_remote.scoring.sources import require_one_token_host
from vipcop_remote.scoring.tracker import Clock
from vipcop_remote.scoring.versions import latest_version, warn_if_outdated
from vipcop_remote.strategies.registry import options_of
from vipcop_remote.workflows.compare.conclude import conclude
from vipcop_remote.workflows.compare.folder import (
    STARTED,
    Started,
    claim,
    earlier_start,
    interrupted_findings,
    save,
    worth_keeping,
)
from vipcop_remote.workflows.compare.options import CompareOptions
from vipcop_remote.workflows.compare.shares import affordable_draws, least_spend, share
from vipcop_remote.workflows.compare.stages import run_cells
from vipcop_remote.workflows.compare.trial import Trial
from vipcop_remote.workflows.forecast import SHRINKING, what_leaves
from vipcop_remote.workflows.opening import open_journal, open_model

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


@dataclass(frozen=True)
class Draws:
    """Journalled state: the random draws that the first budget allowed."""

    draws: int = 0


class Comparing:
    """Construction checks every option and types the data. It blocks, and calls no model."""

    def __init__(self, table: Any, labels: Any, design: CompareOptions) -> None:
        self._design, self._budget = design, as_budget(design.budget)
        self._strategies = design.labelled_strategies()
        self._connections = [connect(backend) for backend in design.backends]
        require_one_token_host([connection.backend for connection in self._connections])
        self._folder = None if design.run_dir is None else Path(design.run_dir).expanduser()
        self._tables = design.tables(table, labels)
        self._problem = next(iter(self._tables.values())).problem
        self._sessions: list[Session] = []
        """One for each model, which makes no call. It gives the prices, and each cell's own session its backend."""

    async def run(self) -> Comparison:
        async with AsyncExitStack() as stack:
            cells = await self._open(stack)
            journal = await self._journal(stack)
            affordable = affordable_draws(cells, self._budget, self._design.draws)
            if (draws := journal.freeze(Draws(affordable)).draws) < affordable:
                log.warning("This comparison began with %d random draws, and keeps to that number.", draws)
            cells = [cell for cell in cells if cell.draw < draws]
            earlier, seconds, began = (
                journal.attempts.spent_in_all_parts(),
                journal.load(Clock).seconds,
                time.monotonic(),
            )
            left = self._budget.seconds and max(self._budget.seconds - seconds, 1e-9)
            total = Ledger(replace(self._budget, seconds=left), "The comparison's", *earlier)
            try:
                await run_cells(cells, self._sessions, journal, total, self._design.on_progress)
            except asyncio.CancelledError:
                if self._folder:
                    self._save(
                        interrupted_findings(
                            self._folder, journal.attempts.spent_in_all_parts(), total.calls - earlier[0]
                        )
                    )
                raise
            finally:
                if total.calls > earlier[0]:
                    journal.save(Clock(seconds + time.monotonic() - began))
            findings = await conclude(
                self._design, cells, self._sessions, journal.attempts.spent_in_all_parts(), total.calls - earlier[0]
            )
            if self._folder:
                findings = worth_keeping(self._folder, findings)
                self._save(findings)
        return Comparison(findings, self._folder)

    def _save(self, findings: Findings | None) -> None:
        if self._folder and findings:
            save(self._folder, findings, comparison_page(findings))

    async def quotes(self) -> list[CostEstimate]:
        """One for each model."""
        async with AsyncExitStack() as stack:
            cells = await self._open(stack)
            draws = affordable_draws(cells, self._budget, self._design.draws)
            cells = [cell for cell in cells if cell.draw < draws]
            known = least_spend([cell for cell in cells if not cell.source], search_calls=0)
            names, quotes = [self._problem.columns[at].name for at in self._problem.usable], []
            for model, session in enumerate(self._sessions):
                own = [cell for cell in cells if cell.model == model]
                spends = [least_spend([cell], share(cell, cells, self._budget, known).calls or 0) for cell in own]
                calls, tokens = map(sum, zip(*spends, strict=True))
                largest = max((cell.cost for cell in own), key=lambda cost: cost.rows or 0)
                sends, notes = what_leaves(await own[0].start(session), largest), [SHRINKING] * bool(largest.rows)
                quotes.append(
                    await quote(session, calls, min(tokens, self._budget.tokens or tokens), sends, names, notes)
                )
            return quotes

    async def _open(self, stack: AsyncExitStack) -> list[Trial]:
        design, earlier = self._design, earlier_start(self._folder)
        recorded = dict(enumerate(earlier.models if earlier else ()))
        needs = self._problem, design.max_rows, design.max_columns, self._budget.seconds
        for at, connection in enumerate(self._connections):
            backend = await open_model(stack, connection, recorded.get(at), *needs)
            pricing = open_session(connection, backend, stack.enter_context(closing(Journal())), Budget(), dry=True)
            self._sessions.append(await stack.enter_async_context(pricing))
        cells = await design.cells(self._tables, self._sessions)
        if self._budget.tokens and not any(cell.price for cell in cells):
            raise InputError("None of these models states a price in tokens. Give the budget in calls or seconds.")
        return cells

    async def _journal(self, stack: AsyncExitStack) -> Journal:
        design = self._design
        settings = {name: getattr(design, name) for name in ("max_rows", "max_columns", "noise")} | {
            "seeds": list(self._tables),
            "metric": self._problem.metric.recorded,
            "augment": choose_augment(design.augment),
            "strategies": {label: options_of(strategy) for label, strategy in self._strategies.items()},
            **({"keep": self._problem.roles.keep} if self._problem.roles.keep else {}),
        }
        data = digest(*(table.problem.fingerprint for table in self._tables.values()))
        models = [ModelRecord.of(session.backend, session.connection) for session in self._sessions]
        started = Started(data, plain(settings), models)
        remote = any(model.host for model in models)
        task = self._problem.task
        backends = {str(at): session.backend for at, session in enumerate(self._sessions)}  # by family in the journal
        versions = {family: latest_version(backend, task) for family, backend in backends.items()}
        choose = partial(comparison_folder, started.name, versions)
        self._folder, journal = await open_journal(stack, self._folder, STARTED, design.runs_under, remote, choose)
        if self._folder:
            claim(self._folder, journal, started)
            log.info("Comparison folder: %s", self._folder)
        for family, backend in backends.items():
            warn_if_outdated(backend, task, journal.part(family).answers.required_version())
        return journal
