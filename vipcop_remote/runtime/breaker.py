"""Deciding that a backend is down, before it has eaten the budget."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from vipcop_remote.errors import BackendError, Stopped

FAILURES_AT_FIRST = 4
FAILURES_LATER = 10


class Breaker:
    """Counts billed failures in a row.

    Failures tend to come back sooner than answers. So at the limit it only holds new attempts back, and it
    stops the run if all those in flight fail too.
    """

    def __init__(self) -> None:
        self._limit, self._streak, self._in_flight = FAILURES_AT_FIRST, 0, 0
        self._last: BackendError | None = None
        self._settled = asyncio.Event()

    async def clear(self) -> None:
        """Wait until an attempt may be made, or raise."""
        while self._streak >= self._limit:
            if not self._in_flight:
                raise Stopped(f"{self._streak} calls in a row failed. The last: {self._last}") from self._last
            self._settled.clear()
            await self._settled.wait()

    @asynccontextmanager
    async def watch(self) -> AsyncIterator[None]:
        self._in_flight += 1
        try:
            yield
            self._limit, self._streak = FAILURES_LATER, 0
        except BackendError as error:
            if error.billed:
                self._streak, self._last = self._streak + 1, error
            raise
        finally:
            self._in_flight -= 1
            self._settled.set()
