"""Sending the requests of one call: wait for a turn, charge the budget, send, check and record."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from vipcop_remote.backend import BYTES_SENT, Backend, Collect, Reply, Request, Send
from vipcop_remote.core.context import Floats
from vipcop_remote.errors import (
    BackendError,
    ModelFailed,
    QuotaSpent,
    Stopped,
    Throttled,
    TimedOut,
    TooLarge,
    Transient,
    VipcopError,
    model_failure,
    redacted,
)
from vipcop_remote.scoring.budget import NOTHING, Amount, Budget, Ledger
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.journal.receipts import Receipt
from vipcop_remote.scoring.replies import checked
from vipcop_remote.scoring.retry import RetryPolicy
from vipcop_remote.scoring.stopping import CircuitBreaker, StopSignal
from vipcop_remote.scoring.tracker import BudgetTracker, out_of_time
from vipcop_remote.scoring.versions import VersionGuard

T = TypeVar("T")

CLEANUP_PAUSE = 2.0  # seconds of a shared pause that a deletion waits, so that a run can end
LONGEST_MESSAGE = 300  # characters kept of a model's own exception, which may echo data


@dataclass(frozen=True)
class RunState:
    """What all the calls of one session share. Each part changes only through its own methods."""

    connection: Connection
    backend: Backend
    """The connection's backend, as it was opened."""
    journal: Journal
    tracker: BudgetTracker
    breaker: CircuitBreaker
    stop: StopSignal
    versions: VersionGuard

    @classmethod
    def start(
        cls,
        connection: Connection,
        backend: Backend,
        journal: Journal,
        budget: Budget,
        *,
        within: Ledger | None = None,
        stop: StopSignal | None = None,
    ) -> "RunState":
        """`within` is a budget that it shares with other sessions, besides the connection's."""
        shared = [connection.ledger, within] if within else [connection.ledger]
        return cls(
            connection,
            backend,
            journal,
            BudgetTracker(budget, shared, journal),
            CircuitBreaker(journal.answers.has_any()),
            stop or StopSignal(connection.quota),
            VersionGuard(backend, journal.answers),
        )


@dataclass(frozen=True)
class Round:
    """The part that a batch of requests plays in a search."""

    number: int | None = None
    """None outside a search. A numbered round must ask the same again when it is replayed."""
    held_back: Amount = NOTHING
    """What its attempts must leave unspent, for the final check."""
    is_draft: bool = False
    """See `Request.is_draft`."""


NO_ROUND = Round()


@dataclass(frozen=True)
class PaidCall:
    """A request that is about to be paid for, and how to record it."""

    request: Request
    key: str
    tokens: int
    round: Round
    is_piece: bool = False

    @property
    def round_number(self) -> int | None:
        """A replay looks for whole requests, since it may cut them otherwise."""
        return None if self.is_piece else self.round.number


class Dispatch:
    """The `Call` that a backend is handed.

    Args:
        state: The session's.
        call: What to pay for. Without it, only free requests can be sent.
        is_cleanup: Whether it deletes uploads, which goes on after a stop and past the deadline.
    """

    def __init__(
        self,
        state: RunState,
        call: PaidCall | None = None,
        *,
        is_cleanup: bool = False,
    ) -> None:
        self._state = state
        self._call = call
        self._is_cleanup = is_cleanup
        self._throttle = state.connection.throttle
        self._model_name = state.connection.backend.name
        self._seconds = 0.0
        self._attempt: int | None = None
        self._bytes_sent: list[int] = []
        self.is_paying = False
        """Whether an answer that may be billed is on its way."""
        self.requests_in_flight = 0
        self.uploads: list[str] = []
        """What to delete when this call ends."""

    async def step(self, kind: str | None, send: Send, collect: Collect | None = None) -> Any:
        attempt = partial(self._free_attempt, kind, send, collect)
        return await self._retry(attempt, kind, billable=False)

    async def paid(self, kind: str, send: Send, collect: Collect | None = None) -> Floats:
        attempt = partial(self._paid_attempt, kind, send, collect)
        async with self._state.connection.paid_slots.hold():
            return await self._retry(attempt, kind, billable=True)

    def remember(self, upload: str, *, until_the_end: bool = False) -> None:
        # It is listed here first, so that it is deleted even if the journal cannot be written.
        self.uploads.append(upload)
        self._state.journal.uploads.add(upload)
        if until_the_end:
            self.uploads.pop()

    def forget(self, upload: str) -> None:
        self._state.journal.uploads.remove(upload)

    def keep_receipt(self, receipt: str) -> None:
        assert self._call is not None, "only a paid request has a receipt"
        self._state.journal.receipts.add(self._call.key, Receipt(receipt, self._attempt))

    async def redeem(self) -> Floats | None:
        """The answer that an earlier attempt paid for, if the service still has it."""
        state = self._state
        call = self._call
        assert call is not None
        receipt = state.journal.receipts.get(call.key)
        if receipt is None:
            return None
        self._raise_if_stopped()
        self.is_paying = True
        try:
            reply = await state.backend.redeem(receipt.text, call.request, self)
            answer = None if reply is None else self._check_reply(reply, call)
        except (Transient, ModelFailed):
            answer = None  # that prediction failed, so only a new one can help
        finally:
            self.is_paying = False
        if answer is None:
            state.journal.receipts.remove(call.key)
        else:
            state.breaker.answered()
            self._record(receipt.attempt, call, answer)
        return answer

    async def _retry(
        self,
        attempt: Callable[[], Awaitable[T]],
        kind: str | None,
        *,
        billable: bool,
    ) -> T:
        description = f"the {kind or 'storage'} request for {self._model_name}"
        retrying = RetryPolicy(description, self._throttle, billable=billable).retrying()
        try:
            return await retrying(attempt)
        except QuotaSpent as error:
            raise Stopped(str(error), "quota") from error

    async def _free_attempt(self, kind: str | None, send: Send, collect: Collect | None) -> Any:
        admitted_at = await self._wait_for_turn(kind)
        reply = await self._send(kind, admitted_at, send)
        return await collect(reply) if collect else reply

    async def _paid_attempt(self, kind: str, send: Send, collect: Collect | None) -> Floats:
        state = self._state
        call = self._call
        assert call is not None, "only Backend.run may make a paid request"
        redeemed = await self.redeem()
        if redeemed is not None:
            return redeemed
        await state.breaker.wait_until_closed()
        admitted_at = await self._wait_for_turn(kind)
        attempt = state.tracker.charge(call.tokens, call.round.held_back)
        self._attempt = attempt
        was_accepted = False
        self.is_paying = True
        try:
            async with state.breaker.watch(call.key, in_search=call.round.number is not None):
                reply = await self._send_paid(call, kind, admitted_at, send)
                was_accepted = True
                if collect:
                    reply = await collect(reply)
                answer = self._check_reply(reply, call)
        except BackendError as error:
            # Once the service has accepted the request, a failure to fetch its result is billed.
            error.billed = error.billed or was_accepted
            if error.billed:
                state.journal.attempts.mark_failed(attempt)
            else:
                state.journal.receipts.remove(call.key)
                state.tracker.refund(attempt, call.tokens)
            raise
        finally:
            self.is_paying = False
        self._record(attempt, call, answer)
        return answer

    def _record(self, attempt: int | None, call: PaidCall, answer: Floats) -> None:
        self._state.connection.capacity.note_answer(call.request.shape)
        self._state.journal.record_answer(
            attempt,
            call.key,
            call.round_number,
            answer,
            seconds=self._seconds,
            bytes_sent=sum(self._bytes_sent),
        )

    async def _wait_for_turn(self, kind: str | None) -> float:
        """Wait until the rate limit admits a request of this kind, and return the time of that."""
        self._raise_if_stopped()
        if kind is None:
            return 0.0  # another host, such as storage, is not under the service's rate limit
        deadline = None if self._is_cleanup else self._state.tracker.seconds_left()
        longest_pause = CLEANUP_PAUSE if self._is_cleanup else math.inf
        try:
            async with asyncio.timeout(deadline):
                admitted_at = await self._throttle.admit(kind, longest_pause)
        except TimeoutError:
            raise out_of_time() from None
        self._raise_if_stopped()
        return admitted_at

    def _raise_if_stopped(self) -> None:
        # A call that is paying may still poll for its answer.
        if not self._is_cleanup and not self.is_paying:
            self._state.stop.raise_if_set()

    async def _send_paid(self, call: PaidCall, kind: str, admitted_at: float, send: Send) -> Any:
        """Where a large batch keeps timing out, sending it again would only be billed again."""
        state = self._state
        try:
            return await self._send(kind, admitted_at, send)
        except TimedOut as error:
            can_be_collected = state.journal.receipts.get(call.key) is not None
            if can_be_collected or not state.connection.capacity.blames_size(call.request.shape):
                raise
            raise TooLarge(str(error), billed=error.billed, part="queries") from error

    async def _send(self, kind: str | None, admitted_at: float, send: Send) -> Any:
        """Send one request within the timeout. Whatever goes wrong becomes a `VipcopError`."""
        connection = self._state.connection
        self.requests_in_flight += 1
        began = time.monotonic()
        metering = BYTES_SENT.set(self._bytes_sent)
        try:
            async with asyncio.timeout(connection.timeout):
                reply = await send()
        except (Throttled, Transient) as error:
            if kind is None:
                raise Transient(str(error), billed=False) from error
            if isinstance(error, Throttled) or error.retry_after:
                self._throttle.refused(kind, admitted_at, error.retry_after)
            raise
        except QuotaSpent as error:
            connection.quota.refused(error)
            raise
        except VipcopError:
            raise
        except TimeoutError as error:
            limit = f"within {connection.timeout:g} s" if connection.timeout else "in time"
            raise TimedOut(f"{self._model_name} did not answer {limit}.") from error
        except Exception as error:
            cause = redacted(str(error))[:LONGEST_MESSAGE]
            message = f"{self._model_name} raised {type(error).__name__}: {cause}"
            if isinstance(error, ConnectionError):
                raise Transient(message) from error
            raise model_failure(message) from error
        finally:
            self.requests_in_flight -= 1
            BYTES_SENT.reset(metering)
        self._seconds += time.monotonic() - began
        self._throttle.accepted(kind)
        return reply

    def _check_reply(self, reply: ArrayLike | Reply, call: PaidCall) -> Floats:
        if not isinstance(reply, Reply):
            reply = Reply(reply, model=None)
        try:
            answer = checked(reply.answer, call.request)
        except ValueError as error:
            message = f"The answer of {self._model_name} is unusable: {error}."
            if self._state.connection.backend.host:
                raise Transient(message) from None
            raise ModelFailed(message) from None  # a local model would only say the same again
        if reply.model:
            self._state.versions.check_reply(reply.model, call.request.task, call.key, answer)
        return answer
