"""Deciding that a backend is down, before it has eaten the budget."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from vipcop_remote.errors import BackendError, ModelFailed, Stopped, TooLarge

# Failures in a row, and how many different contexts they must span: one or two may simply be bad contexts.
LIMIT_AT_FIRST = (4, 2)
LIMIT_LATER = (10, 3)
# A search can try other contexts, and one bad row may spoil half of them, so refusals at its start get more room.
LIMIT_ON_REFUSALS = (8, 8)


class Breaker:
    """Counts billed failures in a row.

    Failures tend to come back sooner than answers. So at the limit it only holds new attempts back, and it
    stops the run if all those in flight fail too.
    """

    def __init__(self, has_answered: bool) -> None:
        self._has_answered = has_answered
        self._only_refusals = True
        self._in_flight = 0
        self._streak: list[str] = []
        self._last: BackendError | None = None
        self._settled = asyncio.Event()

    async def clear(self) -> None:
        """Wait until an attempt may be made, or raise."""
        while self._is_at_the_limit():
            if not self._in_flight:
                raise Stopped(f"{len(self._streak)} calls in a row failed. The last: {self._last}") from self._last
            self._settled.clear()
            await self._settled.wait()

    @asynccontextmanager
    async def watch(self, key: str, *, in_search: bool) -> AsyncIterator[None]:
        self._in_flight += 1
        try:
            yield
            self._has_answered = True
            self._streak = []
        except BackendError as error:
            if error.billed and not isinstance(error, TooLarge):  # that is an answer, on which a strategy may act
                self._streak.append(key)
                self._last = error
                self._only_refusals &= in_search and isinstance(error, ModelFailed)
            raise
        finally:
            self._in_flight -= 1
            self._settled.set()

    def _is_at_the_limit(self) -> bool:
        if self._has_answered:
            failures, contexts = LIMIT_LATER
        elif self._only_refusals:
            failures, contexts = LIMIT_ON_REFUSALS
        else:
            failures, contexts = LIMIT_AT_FIRST
        return len(self._streak) >= failures and len(set(self._streak)) >= contexts
