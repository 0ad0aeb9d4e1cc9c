"""`ComparisonRun`: models by strategies on the same splits, under one budget and one journal."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vipcop_remote.core.context import digest
from vipcop_remote.errors import Diverged, InputError
from vipcop_remote.options import CompareOptions
from vipcop_remote.report.cost_estimate import CostEstimate
from vipcop_remote.runs.findings import Findings
from vipcop_remote.runs.manifest import COMPARISON, RunManifest
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.runs.naming import Versions
from vipcop_remote.runs.settings import comparison_settings
from vipcop_remote.scoring.budget import Amount, Budget, Ledger
from vipcop_remote.scoring.connection import connect
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.progress import Progress
from vipcop_remote.scoring.session import LimitsLearned, Session, open_session
from vipcop_remote.scoring.tracker import Clock
from vipcop_remote.scoring.versions import latest_version, warn_if_outdated
from vipcop_remote.workflows.compare.conclude import conclude
from vipcop_remote.workflows.compare.latency import to_time_alone
from vipcop_remote.workflows.compare.money import prices_by_model
from vipcop_remote.workflows.compare.planning import (
    freeze_sizes,
    labelled_strategies,
    plan_trials,
    prepare_tables,
)
from vipcop_remote.workflows.compare.shares import affordable_draws, most_spend, share
from vipcop_remote.workflows.compare.trial import Trial
from vipcop_remote.workflows.dry_run import estimate_model
from vipcop_remote.workflows.lifecycle import Run
from vipcop_remote.workflows.quotes import quoted
from vipcop_remote.workflows.saving import ComparisonStore

log = logging.getLogger("vipcop_remote")

NO_TIME = 1e-9  # seconds; a budget cannot have none
MOST_PLANS = 8  # each follows a refusal that showed a lower limit, and costs at most one call


@dataclass(frozen=True)
class Draws:
    """Journalled state: the random draws that the first budget allowed."""

    draws: int = 0


class ComparisonRun(Run[Findings]):
    """A comparison. See `Run`."""

    kind = COMPARISON

    def __init__(
        self,
        table: Any,
        labels: Any,
        options: CompareOptions,
        runs_under: Path | None = None,
    ) -> None:
        self._options = options
        self._strategies = labelled_strategies(options)
        super().__init__(options, [connect(backend) for backend in options.backends], runs_under)
        self._tables = prepare_tables(options, table, labels)
        problems = [each.problem for each in self._tables.values()]
        self._problem = problems[0]
        self._fingerprint = digest(*(problem.fingerprint for problem in problems))
        self._sessions: list[Session] = []
        """One for each model. It gives prices, and each trial's session is its child."""
        self._trials: list[Trial] = []

    def _least_rows(self) -> int:
        return self._options.max_rows

    async def _open_models(self, stack: AsyncExitStack) -> None:
        await super()._open_models(stack)
        for connection, backend in zip(self.connections, self._backends, strict=True):
            scratch = stack.enter_context(closing(Journal()))
            opening = open_session(connection, backend, scratch, Budget(), dry=True)
            self._sessions.append(await stack.enter_async_context(opening))
        self._trials = await plan_trials(self._options, self._tables, self._sessions)
        if self._budget.tokens and not any(trial.price for trial in self._trials):
            problem = "None of these models states a price in tokens."
            raise InputError(f"{problem} Give the budget in calls or seconds.")

    def _manifest(self, models: list[ModelRecord]) -> RunManifest:
        settings = comparison_settings(self._options, self._problem, self._strategies)
        return RunManifest(self._fingerprint, settings, models)

    def _latest_versions(self) -> Versions:
        """In the journal, the family of a model's parts is named by its position."""
        return {str(model): latest_version(backend, self._problem.task) for model, backend in enumerate(self._backends)}

    def _store(self, folder: Path) -> ComparisonStore:
        return ComparisonStore(folder)

    async def _estimate(self, stack: AsyncExitStack) -> list[CostEstimate]:
        draws = affordable_draws(self._trials, self._budget, self._options.draws)
        trials = [trial for trial in self._trials if trial.draw < draws]
        estimates = []
        for model, session in enumerate(self._sessions):
            own = [trial for trial in trials if trial.model == model]
            most = most_spend(own, trials, self._budget)
            largest = max((trial.cost for trial in own), key=lambda cost: cost.rows or 0)
            search = await own[0].start(session)
            estimates.append(await estimate_model(session, search, largest, most, []))
        prices = prices_by_model(self._options.prices, self._backends)
        return list(map(quoted, estimates, prices))

    async def _work(
        self,
        stack: AsyncExitStack,
        journal: Journal,
        manifest: RunManifest,
        before: RunManifest | None,
    ) -> Findings:
        for model, backend in enumerate(self._backends):
            version = journal.part(str(model)).answers.required_version()
            warn_if_outdated(backend, self._problem.task, version)
        if before:
            await self._plan(journal)
        self._keep_affordable_draws(journal)

        new_calls = await self._run_trials(journal)
        spent = journal.attempts.spent_in_all_parts()
        findings = await conclude(self._options, self._trials, self._sessions, spent, new_calls)
        return self._store(self.folder).keep_best(findings) if self.folder else findings

    async def _plan(self, journal: Journal) -> None:
        self._trials = await plan_trials(self._options, self._tables, self._sessions, journal)

    def _keep_affordable_draws(self, journal: Journal) -> None:
        affordable = affordable_draws(self._trials, self._budget, self._options.draws)
        draws = journal.load(Draws).draws or affordable
        if draws < affordable:
            message = "This comparison began with %d random draws, and keeps to that number."
            log.warning(message, draws)
        self._trials = [trial for trial in self._trials if trial.draw < draws]

    def _freeze_plan(self, journal: Journal) -> None:
        journal.freeze(Draws(1 + max(trial.draw for trial in self._trials)))
        freeze_sizes(journal, self._trials)

    async def _run_trials(self, journal: Journal) -> int:
        """Run them in stages, and return the number of new calls.

        Those of known cost go first, so that their retries cannot eat into a search's share. The very
        first run one at a time, to time the models.
        """
        earlier = journal.attempts.spent_in_all_parts()
        earlier_seconds = journal.load(Clock).seconds
        budget = self._budget
        if budget.seconds:
            budget = replace(budget, seconds=max(budget.seconds - earlier_seconds, NO_TIME))
        total = Ledger(budget, "The comparison's", earlier.calls, earlier.tokens)

        began = time.monotonic()
        try:
            await self._time_models(journal, total)
            self._freeze_plan(journal)
            trials = self._trials
            timed = to_time_alone(trials)
            fixed = [trial for trial in trials if not trial.is_open_ended and not trial.source]
            baselines = [trial for trial in fixed if trial not in timed]
            searches = [trial for trial in trials if trial.is_open_ended]
            await self._run_stage("Baselines", baselines, journal, total)
            await self._run_stage("Searching", searches, journal, total)
            transfers = [trial for trial in trials if trial.source and trial.source.plan]
            await self._run_stage("Transfers", transfers, journal, total)
        except asyncio.CancelledError:
            self._note_interruption(journal, total.calls - earlier.calls)
            raise
        except Diverged as error:
            raise self._cannot_replay() from error
        finally:
            if total.calls > earlier.calls:
                journal.save(Clock(earlier_seconds + time.monotonic() - began))
        return total.calls - earlier.calls

    async def _time_models(self, journal: Journal, total: Ledger) -> None:
        """Run the first trials one at a time. They also find any limit that a service has not stated."""
        for plans_left in reversed(range(MOST_PLANS)):
            try:
                for trial in to_time_alone(self._trials):
                    trial.may_start_over = plans_left > 0
                    await self._run_stage("Baselines", [trial], journal, total)
                return
            except LimitsLearned:
                await self._plan_again(journal)

    async def _plan_again(self, journal: Journal) -> None:
        """With no budget, a comparison spends no more than its dry run said."""
        quoted_calls = most_spend(self._trials, self._trials, self._budget).calls
        await self._plan(journal)
        self._keep_affordable_draws(journal)
        calls = most_spend(self._trials, self._trials, self._budget).calls
        if self._budget == Budget() and calls > quoted_calls:
            raise InputError(
                f"A model takes only small calls, so this comparison would take {calls:,} calls and "
                f"not {quoted_calls:,}. Nothing more was paid. To go on, give it a budget."
            )

    async def _run_stage(
        self,
        name: str,
        trials: list[Trial],
        journal: Journal,
        total: Ledger,
    ) -> None:
        """Run these trials concurrently. If one raises, the others are cancelled."""
        listener = self._options.on_progress

        def report() -> None:
            if listener and trials:
                listener(Progress(name, total.calls, total.budget.calls))

        report()
        spends = [trial.spend for trial in self._trials if trial.spend]
        spent = Amount(sum(each.calls for each in spends), sum(each.tokens for each in spends))
        tasks = []
        for trial in trials:
            budget = share(trial, self._trials, total.budget, spent)
            work = trial.run(self._sessions[trial.model], journal, budget, total, report)
            tasks.append(asyncio.create_task(work))
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                if not task.cancelling():
                    task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _note_interruption(self, journal: Journal, new_calls: int) -> None:
        """Add what has just been spent to any saved findings."""
        if not self.folder or not new_calls:
            return
        store = self._store(self.folder)
        earlier = store.find()
        if earlier:
            calls, tokens = journal.attempts.spent_in_all_parts()
            spent = replace(earlier, calls=calls, tokens=tokens, new_calls=new_calls)
            store.write(replace(spent, stop_reason="interrupted"))

    def _cannot_replay(self) -> Diverged:
        """A search goes on from its old answers. Here, that would favour the trials with more."""
        sentences = [
            "The searches of this comparison no longer ask what its journal recorded, so they "
            "were stopped. The version of vipcop-remote, NumPy or scikit-learn may have changed."
        ]
        if self.folder and self._store(self.folder).find():
            sentences.append(f"Its findings so far still open: see `vipcop report {self.folder}`.")
        sentences.append(
            "Finish it with the versions that began it, or start afresh in another folder, with --out or run_dir=."
        )
        return Diverged(" ".join(sentences))
