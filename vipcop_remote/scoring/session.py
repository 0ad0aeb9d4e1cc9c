"""`Session`: an open backend with a journal and a budget. Every model call takes this path.

Scorer, prediction or server
  -> Session.answer     look each PendingRequest up in the journal; price the rest
  -> Session._call      one task for each; build the backend's Request
  -> Backend.run        say what the steps of a call are
  -> Dispatch           throttle, charge, send, retry, check, record
"""

import asyncio
import time
import warnings
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    closing,
    suppress,
)
from dataclasses import dataclass
from typing import Any

import numpy as np

from vipcop_remote.backend import Backend, Request, Shape
from vipcop_remote.core.context import Floats, Task
from vipcop_remote.core.threads import interrupted, off_loop
from vipcop_remote.errors import (
    BudgetSpent,
    Diverged,
    InputError,
    ModelFailed,
    RunFolderError,
    Stopped,
    TooLarge,
    VipcopError,
    VipcopWarning,
)
from vipcop_remote.scoring.budget import Amount, Budget, Ledger
from vipcop_remote.scoring.cache import CacheJournal
from vipcop_remote.scoring.cleanup import UploadCleaner
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.dispatch import NO_ROUND, Dispatch, PaidCall, Round, RunState
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.pending import PendingRequest
from vipcop_remote.scoring.tracker import out_of_time

GRACE = 3.0  # seconds that a stop waits for a local model's answer, or for a free request
UNNOTICED_WAIT = 0.5  # seconds; a longer wait after Ctrl-C is explained
LEAST_STALL = 10.0  # seconds before a call to a model with no known host can count as stalled
STALL_FACTOR = 3  # and how many times longer than usual it must have taken
CELLS_ON_THE_LOOP = 600_000  # a smaller request is gathered in a few milliseconds
ROUNDS_OF_TIME = 2.5  # a round starts only if there is time for it and for the final check

_WAITING = "Waiting for answers that are already paid for. Press Ctrl-C again to abandon them."

Outcome = Floats | VipcopError
"""An answer, or the failure that left a request without one."""


@dataclass(frozen=True)
class RoundTime:
    """Journalled state: how long the latest round took, as a forecast for the next."""

    round_seconds: float = 0.0


class Session:
    """Answers requests in the order asked, and pays for each at most once. See `open_session`."""

    def __init__(self, state: RunState, *, counts_tokens: bool = True) -> None:
        self._counts_tokens = counts_tokens
        self.connection = state.connection
        self.backend = state.backend
        self.journal = state.journal
        self.tracker = state.tracker
        self._state = state
        self._cleaner = UploadCleaner(state)
        self._listeners: list[Callable[[], None]] = []
        self._has_new_answers = False
        self._prices: dict[Shape, int] = {}
        # These two are by request key. A task has a dispatch once its turn has come.
        self._tasks: dict[str, asyncio.Task[Outcome]] = {}
        self._dispatches: dict[str, Dispatch] = {}

    @property
    def has_new_answers(self) -> bool:
        """Whether it has paid for any answer, as opposed to replaying them all."""
        return self._has_new_answers

    @property
    def is_stopped(self) -> bool:
        """Whether it sends nothing more. A batch that the budget refused does not stop it."""
        return self._state.stop.error is not None

    def add_listener(self, listener: Callable[[], None]) -> None:
        """Have `listener` called after each answer that is paid for."""
        self._listeners.append(listener)

    async def price(self, shape: Shape) -> int:
        """The tokens that a call of this size costs, or 0 where the backend states no prices."""
        caps_tokens = self.tracker.budget.tokens or self.connection.ledger.budget.tokens
        if not self._counts_tokens and not caps_tokens:
            return 0
        if shape not in self._prices:
            self._prices[shape] = await self.backend.price(shape, Dispatch(self._state))
            if caps_tokens and not self._prices[shape]:
                problem = f"{self.backend.name} states no price in tokens."
                raise InputError(f"{problem} Give the budget in calls or seconds.")
        return self._prices[shape]

    async def usage(self) -> str | None:
        """What is left of the account's allowance, in words."""
        return await self.backend.usage(Dispatch(self._state))

    async def allowance(self) -> int | None:
        """The tokens that are left of the account's quota, or None if unknown or unlimited."""
        return await self.backend.allowance(Dispatch(self._state))

    async def cost(self, requests: Sequence[PendingRequest]) -> Amount:
        """The calls and tokens that `answer` would spend on these requests, if nothing failed."""
        by_key = {request.key: request for request in requests if request.needs_call}
        new = [each for key, each in by_key.items() if self.journal.answers.get(key) is None]
        return Amount(len(new), sum([await self.price(request.shape) for request in new]))

    async def answer(
        self,
        requests: Sequence[PendingRequest],
        round_: Round = NO_ROUND,
    ) -> list[Outcome]:
        """The answer to each request, or the failure that left it without one.

        Raises:
            BudgetSpent: The budget does not cover all that the journal lacks. Nothing was sent.
            Diverged: A replayed round asks something else than it did. Nothing was sent.
            VipcopError: The session has stopped, or the model has yet to answer and failed again.
        """
        by_key = {request.key: request for request in requests if request.needs_call}
        outcomes = await self._look_up_or_pay(by_key, round_)
        answers: list[Outcome] = []
        for request in requests:
            if not request.needs_call:
                answers.append(request.constant_answer())
                continue
            outcome = outcomes[request.key]
            answers.append(outcome if isinstance(outcome, VipcopError) else request.decode(outcome))
        return answers

    def resume(self) -> None:
        """Go on after a stop, as a long-lived session must once its service is back."""
        self._state.stop.reset()
        self._state.breaker.reset()

    def switch_version(self, version: str) -> None:
        """Go on after `ModelChanged`, with the new version's answers. Only a cache can do that."""
        assert isinstance(self.journal, CacheJournal)
        self.journal.answers.switch_to(version)
        self._state.stop.clear()

    def open_child(
        self,
        journal: Journal,
        budget: Budget,
        within: Ledger,
    ) -> AbstractAsyncContextManager["Session"]:
        """Another session of the same run on the same backend, such as a trial of a comparison.

        Its `budget` is a share of `within`. If the quota has run out since this session was
        opened, it sends nothing.
        """
        stop = self._state.stop.for_child()
        state = RunState.start(
            self.connection,
            self.backend,
            journal,
            budget,
            within=within,
            stop=stop,
        )
        return Session(state)._opened()

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator["Session"]:
        self.journal.answers.clear_if_all_refused()
        # What a crashed run left. Deleting a context may take its paid predictions with it.
        if not self.journal.receipts.keys():
            self._cleaner.delete_soon(self.journal.uploads.ids())
        try:
            yield self
        finally:
            await _cancel(list(self._tasks.values()))
            # A full disk must neither leave uploads behind nor hide why the work ended.
            with suppress(RunFolderError):
                self.tracker.save_clock()
            await self._cleaner.finish()

    async def _look_up_or_pay(
        self,
        requests: dict[str, PendingRequest],
        round_: Round,
    ) -> dict[str, Outcome]:
        recorded: dict[str, Outcome] = {}
        new = {}
        for key, request in requests.items():
            outcome = self.journal.answers.get(key)
            if outcome is None:
                new[key] = request
            else:
                recorded[key] = outcome
        if not new:
            return recorded
        if round_.number is not None:
            self._require_same_path(round_.number, recorded.keys())
        return recorded | await self._pay_for(new, round_)

    def _require_same_path(self, round_number: int, asked_again: Collection[str]) -> None:
        """A round may pay only if it has asked for all that is recorded from this round on."""
        if not self.journal.answers.keys_from(round_number).issubset(asked_again):
            raise Diverged(
                "This search no longer asks what its journal recorded, so nothing more was paid "
                "for. The version of vipcop-remote, NumPy or scikit-learn may have changed. Use a "
                "new run folder, which can start from this one with --start-from or start_from=."
            )

    async def _pay_for(
        self,
        requests: dict[str, PendingRequest],
        round_: Round,
    ) -> dict[str, Outcome]:
        self._state.stop.raise_if_set()
        prices = {key: await self.price(request.shape) for key, request in requests.items()}
        # A concurrent caller may be paying for some of them already.
        own_keys = [key for key in requests if key not in self._tasks]
        unpaid = set(own_keys) - self.journal.receipts.keys()
        cost = Amount(len(unpaid), sum(prices[key] for key in unpaid))
        self.tracker.require(cost, round_.held_back, self._seconds_needed(round_))

        began = time.monotonic()
        for key in own_keys:
            self._tasks[key] = asyncio.create_task(self._call(requests[key], prices[key], round_))
        tasks = {key: self._tasks[key] for key in requests}
        try:
            await self._wait_for(list(tasks.values()))
        finally:
            await _cancel([self._tasks.pop(key) for key in own_keys])
        self._raise_if_cut_short(tasks.values())

        outcomes = {key: task.result() for key, task in tasks.items() if not task.cancelled()}
        # If the caller that was paying for a request was cancelled, this one takes it over.
        dropped = {key: request for key, request in requests.items() if key not in outcomes}
        outcomes |= await self._look_up_or_pay(dropped, Round(None, round_.held_back))

        failures = {key: each for key, each in outcomes.items() if isinstance(each, VipcopError)}
        if failures and not self.journal.answers.has_any():
            _raise_unless_search_can_go_on(list(failures.values()), round_)
        if round_.number is not None:
            self.journal.save(RoundTime(time.monotonic() - began))
            for key, failure in failures.items():
                self.journal.answers.add_failure(key, round_.number, failure)
        return outcomes

    def _seconds_needed(self, round_: Round) -> float:
        if round_.number is None:
            return 0
        return ROUNDS_OF_TIME * self.journal.load(RoundTime).round_seconds

    async def _call(self, pending: PendingRequest, tokens: int, round_: Round) -> Outcome:
        """The task that gets one answer. It returns its failure, so that the others go on."""
        key = pending.key
        answers = self.journal.answers
        dispatch = None
        try:
            async with answers.lock(key), self.connection.call_slots.hold():
                await self._state.breaker.wait_until_closed()
                recorded = answers.get(key)
                if isinstance(recorded, np.ndarray):
                    return recorded
                # The budget is checked now, and not only when paying, so that nothing is uploaded.
                if not self.journal.receipts.get(key):
                    self.tracker.require(Amount(1, tokens), round_.held_back)
                borrowed = answers.borrow(key)
                if borrowed is not None:
                    attempt = self.tracker.charge_borrowed(tokens, round_.held_back)
                    self.journal.record_answer(attempt, key, round_.number, borrowed)
                    return borrowed
                request = await _build(pending, self.backend)
                self._state.versions.check_before_paying(request.task)
                dispatch = Dispatch(self._state, PaidCall(request, key, tokens, round_))
                self._dispatches[key] = dispatch
                answer = await dispatch.redeem()
                if answer is None:
                    self.tracker.require(Amount(1, tokens), round_.held_back)
                    answer = await self.backend.run(request, dispatch)
            self._has_new_answers = True
            for listener in self._listeners:
                listener()
            return answer
        except (ModelFailed, BudgetSpent) as failure:
            return failure
        except VipcopError as error:
            return self._stop(error)
        finally:
            if dispatch:
                del self._dispatches[key]
                self._cleaner.delete_soon(dispatch.uploads)

    async def _wait_for(self, tasks: list[asyncio.Task[Outcome]]) -> None:
        """Wait until the tasks end, the deadline passes, or the user presses Ctrl-C."""
        try:
            _, late = await asyncio.wait(tasks, timeout=self.tracker.seconds_left())
            if late:
                self._stop(out_of_time())
                await _cancel(list(late))
        except asyncio.CancelledError:
            if interrupted():
                self._stop(Stopped("Interrupted.", "interrupted"))
                await self._collect_paid_answers(tasks)
            raise

    def _raise_if_cut_short(self, tasks: Collection[asyncio.Task[Outcome]]) -> None:
        """A stop matters to a caller only if it cost one of that caller's answers."""
        error = self._state.stop.error
        if error and any(task.cancelled() or task.result() is error for task in tasks):
            raise error

    def _stop(self, error: VipcopError) -> VipcopError:
        """Send nothing new, and let the answers that are already paid for arrive."""
        first_error = self._state.stop.set(error)
        for key, task in self._tasks.items():
            dispatch = self._dispatches.get(key)
            if task is asyncio.current_task() or (dispatch and dispatch.is_paying):
                continue
            # A free request gets a moment, since its reply may name an upload that must be deleted.
            delay = GRACE if dispatch and dispatch.requests_in_flight else 0
            task.get_loop().call_later(delay, task.cancel)
        return first_error

    async def _collect_paid_answers(self, tasks: list[asyncio.Task[Outcome]]) -> None:
        """After Ctrl-C, wait for the answers on their way. Another Ctrl-C abandons them."""
        if self.backend.is_local:
            await asyncio.wait(tasks, timeout=GRACE)
            return
        await asyncio.wait(tasks, timeout=UNNOTICED_WAIT)
        if any(dispatch.is_paying for dispatch in self._dispatches.values()):
            warnings.warn(_WAITING, VipcopWarning, stacklevel=1)
        await asyncio.wait(tasks, timeout=self._seconds_to_wait_after_ctrl_c())

    def _seconds_to_wait_after_ctrl_c(self) -> float | None:
        left = self.tracker.seconds_left()
        if self.backend.host or any(self._prices.values()):
            return left  # each request to a service has its own timeout
        # A function may be calling a paid service, or may have stalled. Earlier calls tell which.
        attempts = self.journal.attempts
        usual = attempts.totals().seconds / max(1, attempts.count("answered"))
        patience = max(LEAST_STALL, STALL_FACTOR * usual)
        return patience if left is None else min(patience, left)


async def _build(pending: PendingRequest, backend: Backend) -> Request:
    rows, queries, columns = pending.shape
    if (rows + queries) * columns > CELLS_ON_THE_LOOP:
        return await off_loop(pending.build, backend)
    return pending.build(backend)


def _raise_unless_search_can_go_on(failures: list[VipcopError], round_: Round) -> None:
    """The model has yet to give its first answer. Only a search has other contexts to try."""
    refusals = [failure for failure in failures if isinstance(failure, ModelFailed)]
    can_go_on = round_.number is not None and len(refusals) == len(failures)
    if len(failures) > 1 and all(isinstance(failure, TooLarge) for failure in failures):
        can_go_on = False  # only a strategy that tries one size at a time can shrink it
    if not can_go_on:
        raise (refusals or failures)[0]  # the model's own words explain more than a spent budget


async def _cancel(tasks: list[asyncio.Task[Outcome]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def open_backend(
    connection: Connection,
    task: Task,
    recipe: dict[str, Any] | None = None,
    seconds: float | None = None,
) -> AsyncIterator[Backend]:
    """Make the backend ready on this event loop. Its identity and limits are known from then on.

    Args:
        connection: What `connect` returned.
        task: Which of its models to load.
        recipe: An earlier run's, to get the same model version again.
        seconds: How long a remote backend may take to open.
    """
    with closing(Journal()) as scratch:
        state = RunState.start(connection, connection.backend, scratch, Budget(seconds=seconds))
        opening = connection.backend.pinned(recipe or {}).open(task, Dispatch(state))
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(seconds if connection.backend.host else None) as timer:
                    backend = await stack.enter_async_context(opening)
            except TimeoutError:
                if timer.expired():
                    raise out_of_time() from None
                raise
            connection.adopt(backend)
            yield backend


@asynccontextmanager
async def open_session(
    connection: Connection,
    backend: Backend,
    journal: Journal,
    budget: Budget,
    *,
    dry: bool = False,
    counts_tokens: bool = True,
) -> AsyncIterator[Session]:
    """A session on an open backend. When the block ends, no task is left and uploads are deleted.

    A `dry` session is only for prices. It neither deletes uploads nor records its time.
    Without `counts_tokens`, it asks for prices only if a budget caps tokens.
    """
    session = Session(RunState.start(connection, backend, journal, budget), counts_tokens=counts_tokens)
    if dry:
        yield session
        return
    async with session._opened():
        yield session
