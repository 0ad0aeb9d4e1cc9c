"""Opening the models and the journal of a search or a comparison."""

import warnings
from contextlib import AsyncExitStack, closing
from pathlib import Path

from vipcop_remote.backend import Backend
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import VipcopWarning
from vipcop_remote.runs.manifest import require_free
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.runs.naming import Choose
from vipcop_remote.scoring.cache import HOW_TO_GET_A_CACHE, cache_folder, can_write
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.journal import JOURNAL, Journal, when_free
from vipcop_remote.scoring.journal.database import JournalDamaged
from vipcop_remote.scoring.session import open_backend
from vipcop_remote.search.start import require_size


async def open_model(
    stack: AsyncExitStack,
    connection: Connection,
    recorded: ModelRecord | None,
    problem: Problem,
    rows: int,
    columns: int,
    seconds: float | None,
) -> Backend:
    """The backend, at the version that the run began with, provided that it takes contexts of this size."""
    recipe = recorded.recipe if recorded else None
    backend = await stack.enter_async_context(open_backend(connection, problem.task, recipe, seconds))
    await off_loop(require_size, backend, problem, rows, columns)
    return backend


async def open_journal(
    stack: AsyncExitStack, named: Path | None, marker: str, under: Path | None, remote: bool, choose: Choose
) -> tuple[Path | None, Journal]:
    """The folder that the user `named`, or one `under` another. Remote work without either goes in the user's cache.

    A damaged journal is left as it is, and a blank one stands in for it. Callers take that for a lost journal.
    """
    has_cache = remote and _check_cache(has_folder=bool(named or under))
    lenders: list[Path] = []
    if named:
        require_free(named, marker)
        folder = named
    elif under or has_cache:
        folder, lenders = choose(under or cache_folder("runs"))
    else:
        return None, stack.enter_context(closing(Journal()))
    try:
        journal = Journal(folder / JOURNAL) if named else await when_free(Journal, folder / JOURNAL)
    except JournalDamaged:
        if not (folder / marker).exists():
            raise
        journal = Journal()
    stack.enter_context(closing(journal))
    for other in lenders:
        journal.answers.borrow_from(other / JOURNAL)
    return folder, journal


def _check_cache(has_folder: bool) -> bool:
    """Whether remote work has a cache folder. If not, the user hears what that means before anything is paid."""
    if can_write(cache_folder()):
        return True
    if has_folder:
        effect = "later commands on this run must name its backend again"
    else:
        effect = "without a run_dir this work cannot be resumed"
    warnings.warn(f"Cannot write {cache_folder()}, so {effect}. {HOW_TO_GET_A_CACHE}", VipcopWarning, stacklevel=1)
    return False
