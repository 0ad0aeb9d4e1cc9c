"""A running search, as a stream of progress events."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Self

from vipcop_remote.core.threads import interruptible
from vipcop_remote.errors import InputError, Stopped
from vipcop_remote.result import Result
from vipcop_remote.scoring.progress import Progress


class Stream:
    """What `stream` returns. The search runs inside its `async with` block, and leaving the block cancels it."""

    def __init__(self, search: Callable[[Callable[[Progress], None]], Coroutine[Any, Any, Result]]) -> None:
        self._search = search
        self._events: asyncio.Queue[Progress | None] = asyncio.Queue()
        self._running: tuple[asyncio.Task[Result], Callable[[], None]] | None = None

    async def __aenter__(self) -> Self:
        if self._running:
            raise InputError("A stream runs once. Call stream(...) again for another search.")
        self._running = interruptible(self._search(self._events.put_nowait))
        self._task.add_done_callback(lambda _: self._events.put_nowait(None))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Progress:
        """A failure of the search is raised here, after the events that came before it."""
        if not (self._task.done() and self._events.empty()) and (event := await self._events.get()):
            return event
        await self.result()
        raise StopAsyncIteration

    async def result(self) -> Result:
        """Wait for the search to end."""
        await asyncio.wait([self._task])
        if self._task.cancelled():
            raise Stopped("The search was stopped before it had a result.", "interrupted")
        return self._task.result()

    async def stop(self) -> Result:
        """End the search as Ctrl-C would: with the best context so far, saved, and with no final check."""
        if self._running and not self._task.done():
            self._running[1]()
        return await self.result()

    @property
    def _task(self) -> asyncio.Task[Result]:
        if not self._running:
            raise InputError("Open the stream first: `async with stream(...) as search`.")
        return self._running[0]
