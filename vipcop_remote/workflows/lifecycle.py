"""`Run`: the steps that every search and every comparison goes through.

1. Construction checks the options and types the table. It blocks, and calls no model.
2. The models are opened, at the versions that the run began with. That settles the context's size.
3. The manifest is made: the data, the settings and the models.
4. The folder is found, and its journal is opened, which locks it.
5. The folder is claimed. It must be new, or hold this same run and its journal.
6. The work is done. Whatever the journal has already paid for is replayed from it.
7. The result is saved, unless the folder holds a better one (see `saving`).

A dry run takes the first two steps, and then asks only for prices.
"""

import logging
import warnings
from abc import ABC, abstractmethod
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import ClassVar, Generic

from vipcop_remote.backend import Backend
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import RunFolderError, VipcopWarning
from vipcop_remote.options import RunOptions
from vipcop_remote.report.cost_estimate import CostEstimate
from vipcop_remote.runs.manifest import RunKind, RunManifest, claim, find_manifest, require_free
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.runs.naming import Versions, choose_folder, same_run_folders
from vipcop_remote.scoring.budget import as_budget
from vipcop_remote.scoring.cache import HOW_TO_GET_A_CACHE, cache_folder, can_write
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.journal import JOURNAL, Journal, when_free
from vipcop_remote.scoring.journal.database import JournalDamaged
from vipcop_remote.scoring.session import open_backend
from vipcop_remote.scoring.sources import require_one_token_host
from vipcop_remote.search.size import DEFAULT_SIZE
from vipcop_remote.search.start import require_size
from vipcop_remote.workflows.saving import ResultStore, Saved

log = logging.getLogger("vipcop_remote")


class JournalLost(RunFolderError):
    """A folder's journal was deleted, emptied or damaged."""

    def __init__(self, folder: Path, has_result: bool) -> None:
        sentences = [
            f"{folder / JOURNAL} is missing, emptied or damaged, so carrying on would pay for "
            "every call again. Nothing was paid."
        ]
        if has_result:
            sentences.append(f"Its saved result still opens: see `vipcop report {folder}`.")
        sentences.append("To start afresh, use another folder or delete this one.")
        super().__init__(" ".join(sentences))


class Run(ABC, Generic[Saved]):
    """One search or comparison. Call either `run` or `estimate_cost`, once.

    Args:
        options: What the user asked for.
        connections: One for each model.
        runs_under: Where to make a run folder if the options name none. Without it, only remote
            work gets one, in the user's cache.

    Attributes:
        folder: The run folder, if there is one. It is final once the run has begun.
    """

    kind: ClassVar[RunKind]
    _problem: Problem

    def __init__(
        self,
        options: RunOptions,
        connections: list[Connection],
        runs_under: Path | None,
    ) -> None:
        require_one_token_host([connection.backend for connection in connections])
        self.connections = connections
        self.folder = None if options.run_dir is None else Path(options.run_dir).expanduser()
        self._max_columns = options.max_columns or DEFAULT_SIZE.columns
        self._budget = as_budget(options.budget)
        self._runs_under = runs_under
        self._backends: list[Backend] = []
        self._models: list[ModelRecord] = []

    async def run(self) -> Saved:
        """Start or resume the run, and return its result."""
        async with AsyncExitStack() as stack:
            await self._open_models(stack)
            manifest = self._manifest(self._models)
            journal = await self._open_journal(stack, manifest)
            if self.folder is None:
                return await self._work(stack, journal, manifest, before=None)
            before = find_manifest(self.folder, self.kind)
            if before and self._store(self.folder).has_lost_journal(journal):
                return await self._without_journal(self.folder, manifest, before)
            manifest = claim(self.folder, self.kind, journal, manifest)
            log.info("Run folder: %s", self.folder)
            return await self._work(stack, journal, manifest, before)

    async def estimate_cost(self) -> list[CostEstimate]:
        """What `run` would cost and send, for each model. Nothing is billed or uploaded."""
        async with AsyncExitStack() as stack:
            await self._open_models(stack)
            return await self._estimate(stack)

    # What a search and a comparison each do in their own way

    @abstractmethod
    def _least_rows(self) -> int:
        """The size of context that every model must take."""

    @abstractmethod
    def _manifest(self, models: list[ModelRecord]) -> RunManifest: ...

    @abstractmethod
    def _latest_versions(self) -> Versions: ...

    @abstractmethod
    def _store(self, folder: Path) -> ResultStore[Saved]: ...

    @abstractmethod
    async def _work(
        self,
        stack: AsyncExitStack,
        journal: Journal,
        manifest: RunManifest,
        before: RunManifest | None,
    ) -> Saved:
        """Call the models and save the result. `before` is the manifest of the previous start."""

    @abstractmethod
    async def _estimate(self, stack: AsyncExitStack) -> list[CostEstimate]: ...

    async def _without_journal(
        self,
        folder: Path,
        manifest: RunManifest,
        before: RunManifest,
    ) -> Saved:
        """What to do where carrying on would pay for everything again."""
        raise JournalLost(folder, has_result=self._store(folder).find() is not None)

    # The shared steps

    async def _open_models(self, stack: AsyncExitStack) -> None:
        recorded = find_manifest(self.folder, self.kind)
        recipes = dict(enumerate(model.recipe for model in recorded.models)) if recorded else {}
        task = self._problem.task
        for number, connection in enumerate(self.connections):
            recipe = recipes.get(number)
            opening = open_backend(connection, task, recipe, self._budget.seconds)
            self._backends.append(await stack.enter_async_context(opening))
        self._models = list(map(ModelRecord.of, self._backends, self.connections))
        await self._settle_size()

    async def _settle_size(self) -> None:
        """Refuse a size of context that one of the opened models does not take."""
        rows = self._least_rows()
        for backend in self._backends:
            await off_loop(require_size, backend, self._problem, rows, self._max_columns)

    def _unnamed_folders(self) -> Path:
        """Where a run is saved, if the user named no folder and it gets one."""
        return self._runs_under or cache_folder("runs")

    def _possible_folders(self) -> list[Path]:
        """The folders where an earlier start of this run could be."""
        if self.folder:
            return [self.folder]
        if self._runs_under or any(model.host for model in self._models):
            return sorted(self._unnamed_folders().glob("*"))
        return []

    async def _open_journal(self, stack: AsyncExitStack, manifest: RunManifest) -> Journal:
        """Settle `folder`, and open the journal in it. With no folder, the journal is temporary."""
        is_named = self.folder is not None
        is_remote = any(model.host for model in manifest.models)
        has_cache = is_remote and _check_cache(has_folder=bool(is_named or self._runs_under))
        lenders: list[Path] = []
        if self.folder:
            require_free(self.folder, self.kind)
        elif self._runs_under or has_cache:
            under = self._unnamed_folders()
            versions = self._latest_versions()
            self.folder = choose_folder(under, self.kind, manifest, versions)
            lenders = same_run_folders(under, self.kind, manifest, versions)
        else:
            return stack.enter_context(closing(Journal()))

        path = self.folder / JOURNAL
        try:
            journal = Journal(path) if is_named else await when_free(Journal, path)
        except JournalDamaged:
            if not (self.folder / self.kind.manifest).exists():
                raise
            journal = Journal()  # the file is left as it is, and this one counts as lost
        stack.enter_context(closing(journal))
        for lender in lenders:
            if lender != self.folder:
                journal.answers.borrow_from(lender / JOURNAL)
        return journal


def _check_cache(has_folder: bool) -> bool:
    """Whether the cache folder can be written. If not, warn before anything is paid."""
    if can_write(cache_folder()):
        return True
    if has_folder:
        effect = "later commands on this run must name its backend again"
    else:
        effect = "without a run_dir this work cannot be resumed"
    message = f"Cannot write {cache_folder()}, so {effect}. {HOW_TO_GET_A_CACHE}"
    warnings.warn(message, VipcopWarning, stacklevel=1)
    return False
