"""A concurrency limit that holds across event loops, which an asyncio.Semaphore does not."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager


class Slots:
    """At most `count` holders at once, served in the order that they asked."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._free = count
        self._waiting: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        turn: Future[None] = Future()
        self._waiting.append(turn)
        self._admit(freed=0)
        try:
            await asyncio.wrap_future(turn)
            yield
        finally:
            if not turn.cancel():  # it was admitted, so it holds a slot
                self._admit(freed=1)

    def widen(self, count: int) -> None:
        """Raise the limit to `count`, if it is lower."""
        with self._lock:
            added = max(0, count - self._count)
            self._count += added
            self._free += added
        self._admit(freed=0)

    def _admit(self, freed: int) -> None:
        with self._lock:
            self._free += freed
            while self._free and self._waiting:
                turn = self._waiting.popleft()
                if turn.set_running_or_notify_cancel():
                    self._free -= 1
                    turn.set_result(None)
