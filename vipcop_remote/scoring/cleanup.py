"""Deleting what a run left on a server."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from vipcop_remote.errors import VipcopError
from vipcop_remote.scoring.dispatch import Dispatch, RunState

log = logging.getLogger("vipcop_remote")

PATIENCE = 20.0  # seconds without a single deletion, after which the run ends without the rest


class UploadCleaner:
    """Deletes uploads in the background. What it cannot delete stays in the journal."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._uploads = state.journal.uploads
        self._tasks: set[asyncio.Task[None]] = set()

    def delete_soon(self, uploads: Sequence[str]) -> None:
        if uploads:
            task = asyncio.create_task(self._delete(uploads))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def finish(self) -> None:
        """Wait while deletions keep succeeding, then try once more for all that is left."""
        try:
            await self._wait_while_progressing()
            if not self._tasks:
                self.delete_soon(self._uploads.ids())
                await self._wait_while_progressing()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        left = self._uploads.ids()
        if left:
            name = self._state.backend.name
            log.warning("%s did not confirm deleting these uploads: %s.", name, ", ".join(left))

    async def _wait_while_progressing(self) -> None:
        while self._tasks:
            before = len(self._uploads.ids())
            await asyncio.wait(self._tasks, timeout=PATIENCE)
            if len(self._uploads.ids()) == before:
                return

    async def _delete(self, uploads: Sequence[str]) -> None:
        dispatch = Dispatch(self._state, is_cleanup=True)
        with suppress(VipcopError):
            for upload in await self._state.backend.delete(uploads, dispatch):
                self._uploads.remove(upload)
