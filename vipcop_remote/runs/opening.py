"""Opening the models and the journal of a search or a comparison."""

from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from pathlib import Path

from vipcop_remote.backend import Backend
from vipcop_remote.data.problem import Problem
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.runs.setup import require_free
from vipcop_remote.runtime.cache import cache_folder
from vipcop_remote.runtime.connection import Connection
from vipcop_remote.runtime.journal import JOURNAL, Journal, when_free
from vipcop_remote.runtime.session import open_backend
from vipcop_remote.search.start import require_size
from vipcop_remote.threads import off_loop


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
    stack: AsyncExitStack,
    named: Path | None,
    marker: str,
    under: Path | None,
    remote: bool,
    choose: Callable[[Path], tuple[Path, list[Path]]],
) -> tuple[Path | None, Journal]:
    """The folder that the user `named`, or one `under` another. Remote work without either goes in the user's cache.

    `choose` names a folder under a given one, and others that may lend it answers.
    """
    if named:
        require_free(named, marker)
        return named, stack.enter_context(closing(Journal(named / JOURNAL)))
    if not under and not remote:
        return None, stack.enter_context(closing(Journal()))
    folder, lenders = choose(under or cache_folder("runs"))
    journal = stack.enter_context(closing(await when_free(Journal, folder / JOURNAL)))
    for other in lenders:
        journal.borrow_from(other / JOURNAL)
    return folder, journal
