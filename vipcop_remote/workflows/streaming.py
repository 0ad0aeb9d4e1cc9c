"""A running search, as a stream of progress events."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, Self, TypeVar

from vipcop_remote.core.threads import interruptible
from vipcop_remote.errors import InputError, Stopped
from vipcop_remote.scoring.progress import Progress

T = TypeVar("T")
Listener = Callable[[Progress], None]


class Stream(Generic[T]):
    """What `stream` returns. The search runs in its `async with` block, and leaving cancels it."""

    def __init__(self, search: Callable[[Listener], Coroutine[Any, Any, T]]) -> None:
        self._search = search
        self._events: asyncio.Queue[Progress | None] = asyncio.Queue()
        self._running: tuple[asyncio.Task[T], Callable[[], None]] | None = None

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
        is_over = self._task.done() and self._events.empty()
        event = None if is_over else await self._events.get()
        if event:
            return event
        await self.result()
        raise StopAsyncIteration

    async def result(self) -> T:
        """Wait for the search to end."""
        await asyncio.wait([self._task])
        if self._task.cancelled():
            raise Stopped("The search was stopped before it had a result.", "interrupted")
        return self._task.result()

    async def stop(self) -> T:
        """End the search as Ctrl-C would: the best context so far is saved, with no final check."""
        if self._running and not self._task.done():
            _, interrupt = self._running
            interrupt()
        return await self.result()

    @property
    def _task(self) -> asyncio.Task[T]:
        if not self._running:
            raise InputError("Open the stream first: `async with stream(...) as search`.")
        return self._running[0]
