"""Sending requests: the one layer that waits, reserves, times out and retries."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from numpy.typing import ArrayLike
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from vipcop_remote.backend import BYTES_SENT, Backend, Collect, Reply, Request, Send
from vipcop_remote.core.context import Floats, Task
from vipcop_remote.errors import (
    BackendError,
    ModelFailed,
    QuotaSpent,
    Stopped,
    Throttled,
    Transient,
    VipcopError,
    model_failure,
    redacted,
)
from vipcop_remote.scoring.breaker import Breaker
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.replies import checked
from vipcop_remote.scoring.tracker import BudgetTracker, out_of_time
from vipcop_remote.scoring.versions import ModelChanged, note_version

T = TypeVar("T")

BILLED_ATTEMPTS = 7  # where one request in five fails, one context in 78,000 is lost
FREE_ATTEMPTS = 9
PAUSES_IN_A_ROW = 9
BACKOFF = wait_random_exponential(multiplier=0.25, max=5)


@dataclass
class RunState:
    """What all the calls of one run share."""

    connection: Connection
    backend: Backend
    """The connection's backend, as it was opened."""
    journal: Journal
    account: BudgetTracker
    breaker: Breaker
    stopped: VipcopError | None = None
    """Once set, nothing new is sent but the deletion of uploads."""
    earlier_quota_stop: Stopped | None = None
    versions_met: set[str] = field(default_factory=set)

    def check_running(self) -> None:
        if self.connection.quota_stop is not self.earlier_quota_stop:
            self.stopped = self.stopped or self.connection.quota_stop
        if self.stopped:
            raise self.stopped


class Dispatch:
    """The `Call` that a backend is handed, for one answer or for free requests alone."""

    def __init__(
        self,
        line: RunState,
        request: Request | None = None,
        tokens: int = 0,
        key: str = "",
        round_: int | None = None,
        *,
        tidying: bool = False,
    ) -> None:
        self._line, self._request, self._tokens, self._key, self._round = line, request, tokens, key, round_
        self._tidying = tidying
        self._throttle = line.connection.throttle
        self.paying = False
        """Whether an answer that may be billed is on its way."""
        self.sending = 0
        """How many requests are on the wire."""
        self.uploads: list[str] = []
        self._seconds = 0.0
        self._bytes: list[int] = []

    async def step(self, kind: str | None, send: Send, collect: Collect | None = None) -> Any:
        async def attempt() -> Any:
            reply = await self._send(kind, await self._turn(kind), send)
            return await collect(reply) if collect else reply

        return await self._retry(attempt, billable=False)

    async def paid(self, kind: str, send: Send, collect: Collect | None = None) -> Floats:
        line = self._line

        async def attempt() -> Floats:
            await line.breaker.clear()
            ticket = await self._turn(kind)
            number, accepted = line.account.reserve(self._tokens), False
            self.paying = True
            try:
                async with line.breaker.watch(self._key, in_search=self._round is not None):
                    reply, accepted = await self._send(kind, ticket, send), True
                    answer = self._checked(await collect(reply) if collect else reply)
            except BackendError as error:
                if error.billed or accepted:
                    error.billed = True
                    line.journal.failed(number)
                else:
                    line.account.refund(number, self._tokens)
                raise
            finally:
                self.paying = False
            line.journal.answered(number, self._key, self._round, answer, self._seconds, sum(self._bytes))
            return answer

        async with line.connection.slots.hold():
            return await self._retry(attempt, billable=True)

    def remember(self, upload: str, *, until_the_end: bool = False) -> None:
        self.uploads.append(upload)  # first, so that it is deleted even if the journal cannot be written
        self._line.journal.remember(upload)
        if until_the_end:
            self.uploads.pop()

    def forget(self, upload: str) -> None:
        self._line.journal.forget(upload)

    async def _turn(self, kind: str | None) -> float:
        self._check_running()
        try:
            async with asyncio.timeout(None if self._tidying else self._line.account.seconds_left()):
                ticket = 0.0 if kind is None else await self._throttle.admit(kind, 2 if self._tidying else math.inf)
        except TimeoutError:
            raise out_of_time() from None
        self._check_running()
        return ticket

    def _check_running(self) -> None:
        if not self._tidying and not self.paying:
            self._line.check_running()

    def _checked(self, reply: ArrayLike | Reply) -> Floats:
        numbers, version = reply if isinstance(reply, Reply) else (reply, None)
        assert self._request is not None
        backend = self._line.connection.backend
        try:
            answer = checked(numbers, self._request)
        except ValueError as error:
            kind = Transient if backend.host else ModelFailed  # a local model would only say the same again
            raise kind(f"The answer of {backend.name} is unusable: {error}.") from None
        if version:
            self._hold_to(version, self._request.task, answer)
        return answer

    def _hold_to(self, version: str, task: Task, answer: Floats) -> None:
        line = self._line
        line.versions_met.add(version)
        note_version(line.backend, task, version, is_alone=len(line.versions_met) == 1)
        held = line.journal.hold_to(version)
        if held != version:
            line.journal.set_aside(self._key, version, answer)
            raise ModelChanged(held, version)

    async def _send(self, kind: str | None, ticket: float, send: Send) -> Any:
        connection = self._line.connection
        self.sending += 1
        began, metering = time.monotonic(), BYTES_SENT.set(self._bytes)
        try:
            async with asyncio.timeout(connection.timeout):
                reply = await send()
        except (Throttled, Transient) as error:
            if kind is None:
                raise Transient(str(error), billed=False) from error
            if isinstance(error, Throttled) or error.retry_after:
                self._throttle.refused(kind, ticket, error.retry_after)
            raise
        except QuotaSpent as error:
            connection.quota_stop = Stopped(str(error), "quota")
            raise
        except VipcopError:
            raise
        except TimeoutError as error:
            waited = f" within {connection.timeout:g} s" if connection.timeout else " in time"
            raise Transient(f"{connection.backend.name} did not answer{waited}.") from error
        except Exception as error:
            failure = Transient if isinstance(error, ConnectionError) else model_failure
            raise failure(
                f"{connection.backend.name} raised {type(error).__name__}: {redacted(str(error))[:300]}"
            ) from error
        finally:
            self.sending -= 1
            BYTES_SENT.reset(metering)
        self._seconds += time.monotonic() - began
        self._throttle.accepted(kind)
        return reply

    async def _retry(self, attempt: Callable[[], Awaitable[T]], billable: bool) -> T:
        billed = free = 0

        def wait(state: RetryCallState) -> float:
            nonlocal billed, free
            error = state.outcome.exception()  # type: ignore[union-attr]
            if not isinstance(error, Transient):
                return 0  # the throttle holds the shared pause
            billed, free = (billed + 1, free) if billable and error.billed else (billed, free + 1)
            return BACKOFF(state)

        def stop(state: RetryCallState) -> bool:
            paused_out = self._throttle.pauses_in_a_row >= PAUSES_IN_A_ROW
            return billed >= BILLED_ATTEMPTS or free >= FREE_ATTEMPTS or paused_out

        retrying = AsyncRetrying(
            retry=retry_if_exception_type((Throttled, Transient)), wait=wait, stop=stop, reraise=True
        )
        try:
            return await retrying(attempt)
        except QuotaSpent as error:
            raise Stopped(str(error), "quota") from error
        except (Throttled, Transient) as error:
            if billed >= BILLED_ATTEMPTS:
                raise ModelFailed(f"{error} Gave up after {billed} attempts.") from error
            raise Stopped(f"{error} Gave up after repeated attempts.") from error
