"""Deciding that a backend is down, before it has eaten the budget."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from vipcop_remote.errors import BackendError, Stopped, TooLarge

# Failures in a row, and how many different contexts they must span: one or two may simply be bad contexts.
LIMIT_AT_FIRST = (4, 2)
LIMIT_LATER = (10, 3)


class Breaker:
    """Counts billed failures in a row.

    Failures tend to come back sooner than answers. So at the limit it only holds new attempts back, and it
    stops the run if all those in flight fail too.
    """

    def __init__(self, has_answered: bool) -> None:
        self._limit, self._in_flight = LIMIT_LATER if has_answered else LIMIT_AT_FIRST, 0
        self._streak: list[str] = []
        self._last: BackendError | None = None
        self._settled = asyncio.Event()

    async def clear(self) -> None:
        """Wait until an attempt may be made, or raise."""
        while len(self._streak) >= self._limit[0] and len(set(self._streak)) >= self._limit[1]:
            if not self._in_flight:
                raise Stopped(f"{len(self._streak)} calls in a row failed. The last: {self._last}") from self._last
            self._settled.clear()
            await self._settled.wait()

    @asynccontextmanager
    async def watch(self, key: str) -> AsyncIterator[None]:
        self._in_flight += 1
        try:
            yield
            self._limit, self._streak = LIMIT_LATER, []
        except BackendError as error:
            if error.billed and not isinstance(error, TooLarge):  # that is an answer, on which a strategy may act
                self._streak.append(key)
                self._last = error
            raise
        finally:
            self._in_flight -= 1
            self._settled.set()
