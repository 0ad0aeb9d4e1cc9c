"""What makes a session stop sending: an error, a spent quota, or a backend that keeps failing."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from vipcop_remote.errors import (
    BackendError,
    ModelFailed,
    QuotaSpent,
    Stopped,
    TimedOut,
    TooLarge,
    VipcopError,
)


class QuotaStatus:
    """A connection's latest refusal for quota. It stops every session that is open at the time."""

    def __init__(self) -> None:
        self._latest: Stopped | None = None

    @property
    def latest(self) -> Stopped | None:
        return self._latest

    def refused(self, error: QuotaSpent) -> None:
        self._latest = Stopped(str(error), "quota")


class StopSignal:
    """Why a session has stopped, if it has. It then sends nothing new but deletions of uploads."""

    def __init__(self, quota: QuotaStatus) -> None:
        self._quota = quota
        # A refusal from before the session began does not stop it: the quota may have been reset.
        self._old_refusal = quota.latest
        self._error: VipcopError | None = None

    @property
    def error(self) -> VipcopError | None:
        return self._error

    def set(self, error: VipcopError) -> VipcopError:
        """Stop for this error, unless an earlier one came first. Returns the one that holds."""
        if self._error is None:
            self._error = error
        return self._error

    def clear(self) -> None:
        self._error = None

    def reset(self) -> None:
        """Begin afresh, as a new session would: the quota may have been reset too."""
        self._old_refusal = self._quota.latest
        self.clear()

    def raise_if_set(self) -> None:
        refusal = self._quota.latest
        if refusal is not None and refusal is not self._old_refusal:
            self.set(refusal)
        if self._error:
            raise self._error

    def for_child(self) -> "StopSignal":
        """A signal for a later session of the same run, which a refusal since its start stops."""
        child = StopSignal(self._quota)
        child._old_refusal = self._old_refusal
        return child


class FailureLimit(NamedTuple):
    """Failures in a row, and how many contexts they must span: one or two may just be bad ones."""

    failures: int
    contexts: int


LIMIT_AT_FIRST = FailureLimit(failures=4, contexts=2)  # before the model's first answer
LIMIT_LATER = FailureLimit(failures=10, contexts=3)
# One bad row may spoil half of a search's first contexts, and the search can try others.
LIMIT_ON_REFUSALS = FailureLimit(failures=8, contexts=8)


class CircuitBreaker:
    """Counts billed failures in a row, to stop before a dead backend has eaten the budget.

    Failures tend to come back sooner than answers. So at the limit it only holds new attempts
    back, and it stops the run if all those in flight fail too.
    """

    def __init__(self, has_answered: bool) -> None:
        self._has_answered = has_answered
        self._only_refusals = True
        self._in_flight = 0
        self._failed_keys: list[str] = []
        self._last_error: BackendError | None = None
        self._attempt_ended = asyncio.Event()

    async def wait_until_closed(self) -> None:
        """Wait until an attempt may be made, or raise `Stopped`."""
        while self._is_at_the_limit():
            if not self._in_flight:
                count = len(self._failed_keys)
                message = f"{count} calls in a row failed. The last: {self._last_error}"
                raise Stopped(message) from self._last_error
            self._attempt_ended.clear()
            await self._attempt_ended.wait()

    @asynccontextmanager
    async def watch(self, key: str, *, in_search: bool) -> AsyncIterator[None]:
        """Count the attempt that is made inside the block."""
        self._in_flight += 1
        try:
            yield
            self.answered()
        except BackendError as error:
            # "Too large" shows that the backend works, and a strategy may act on it.
            is_refusal = isinstance(error, TooLarge) and not isinstance(error.__cause__, TimedOut)
            if error.billed and not is_refusal:
                self._failed_keys.append(key)
                self._last_error = error
                self._only_refusals &= in_search and isinstance(error, ModelFailed)
                self._only_refusals &= not isinstance(error, TooLarge)
            raise
        finally:
            self._in_flight -= 1
            self._attempt_ended.set()

    def answered(self) -> None:
        """The backend works, so the count starts again."""
        self._has_answered = True
        self._failed_keys = []

    def reset(self) -> None:
        """Give the backend another chance."""
        self._failed_keys = []

    def _is_at_the_limit(self) -> bool:
        if isinstance(self._last_error, TooLarge):
            return False  # large batches timed out, so a smaller one gets its chance
        if self._has_answered:
            limit = LIMIT_LATER
        elif self._only_refusals:
            limit = LIMIT_ON_REFUSALS
        else:
            limit = LIMIT_AT_FIRST
        keys = self._failed_keys
        return len(keys) >= limit.failures and len(set(keys)) >= limit.contexts
