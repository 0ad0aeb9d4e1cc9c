"""Deleting what a run left on a server."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from vipcop_remote.backend import Backend
from vipcop_remote.errors import VipcopError
from vipcop_remote.scoring.dispatch import Dispatch, RunState

log = logging.getLogger("vipcop_remote")

PATIENCE = 20.0


class UploadCleaner:
    """Deletes each call's uploads in the background. Whatever it cannot delete stays in the journal for next time."""

    def __init__(self, backend: Backend, line: RunState) -> None:
        self._backend, self._line = backend, line
        self._tasks: set[asyncio.Task[None]] = set()

    def delete_soon(self, uploads: Sequence[str]) -> None:
        if uploads:
            task = asyncio.create_task(self._delete(uploads))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def finish(self) -> None:
        """Wait for as long as deletions keep succeeding, then try once more for all that is left."""
        journal = self._line.journal
        try:
            await self._drain()
            if not self._tasks:
                self.delete_soon(journal.uploads())
                await self._drain()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        if left := journal.uploads():
            log.warning("%s did not confirm deleting these uploads: %s.", self._backend.name, ", ".join(left))

    async def _drain(self) -> None:
        while self._tasks:
            before = len(self._line.journal.uploads())
            await asyncio.wait(self._tasks, timeout=PATIENCE)
            if len(self._line.journal.uploads()) == before:
                return

    async def _delete(self, uploads: Sequence[str]) -> None:
        with suppress(VipcopError):
            for upload in await self._backend.delete(uploads, Dispatch(self._line, tidying=True)):
                self._line.journal.forget(upload)
