"""`CallRunner`: one task for each call of a session, and how they end when it stops."""

import asyncio
import warnings
from collections.abc import Callable, Collection

import numpy as np

from vipcop_remote.backend import Backend, Request
from vipcop_remote.core.threads import interrupted, off_loop
from vipcop_remote.errors import BudgetSpent, ModelFailed, Stopped, VipcopError, VipcopWarning
from vipcop_remote.scoring.batch import Batch, Outcome
from vipcop_remote.scoring.budget import Amount
from vipcop_remote.scoring.cleanup import UploadCleaner
from vipcop_remote.scoring.dispatch import Dispatch, PaidCall, Round, RunState
from vipcop_remote.scoring.pending import PendingRequest
from vipcop_remote.scoring.tracker import out_of_time

GRACE = 3.0  # seconds that a stop waits for a local model's answer, or for a free request
UNNOTICED_WAIT = 0.5  # seconds; a longer wait after Ctrl-C is explained
LEAST_STALL = 10.0  # seconds before a call to a model with no known host can count as stalled
STALL_FACTOR = 3  # and how many times longer than usual it must have taken
CELLS_ON_THE_LOOP = 600_000  # a smaller request is gathered in a few milliseconds

_WAITING = "Waiting for answers that are already paid for. Press Ctrl-C again to abandon them."

CallTask = asyncio.Task[Outcome | None]
"""It gives None if its batch no longer wanted the call when its turn came."""


class CallRunner:
    """Makes calls that each fit the service. Callers who want the same one share it.

    Attributes:
        has_new_answers: Whether it has paid for any answer.
        listeners: Each is called after every answer that is paid for.
    """

    def __init__(self, state: RunState, cleaner: UploadCleaner) -> None:
        self.has_new_answers = False
        self.listeners: list[Callable[[], None]] = []
        self._state = state
        self._cleaner = cleaner
        self._is_priced = False
        # These two are by request key. A task has a dispatch once its turn has come.
        self._tasks: dict[str, CallTask] = {}
        self._dispatches: dict[str, Dispatch] = {}

    def cost(self, prices: dict[str, int]) -> Amount:
        """That of the calls with these keys and prices, less those that somebody has paid for."""
        unpaid = prices.keys() - self._tasks.keys() - self._state.journal.receipts.keys()
        return Amount(len(unpaid), sum(prices[key] for key in unpaid))

    async def run(
        self,
        batch: Batch,
        calls: dict[str, PendingRequest],
        prices: dict[str, int],
        round_: Round,
    ) -> dict[str, Outcome]:
        """The outcomes of the calls that were made.

        One is missing if the batch withdrew it, or if another caller was paying and was cancelled.
        """
        self._is_priced |= any(prices.values())
        own_keys = [key for key in calls if key not in self._tasks]
        for key in own_keys:
            self._tasks[key] = asyncio.create_task(self._call(batch, calls[key], prices[key], round_))
        tasks = {key: self._tasks[key] for key in calls}
        try:
            await self._wait_for(list(tasks.values()))
        finally:
            for key in own_keys:
                if self._tasks.get(key) is tasks[key]:
                    del self._tasks[key]
            await _cancel([tasks[key] for key in own_keys])
        self._raise_if_cut_short(tasks.values())
        outcomes = {key: task.result() for key, task in tasks.items() if not task.cancelled()}
        return {key: outcome for key, outcome in outcomes.items() if outcome is not None}

    async def cancel_all(self) -> None:
        await _cancel(list(self._tasks.values()))

    async def _call(
        self,
        batch: Batch,
        pending: PendingRequest,
        tokens: int,
        round_: Round,
    ) -> Outcome | None:
        """The task that gets one answer. It returns its failure, so that the others go on."""
        state = self._state
        key = pending.key
        answers = state.journal.answers
        dispatch = None
        try:
            async with answers.lock(key), state.connection.call_slots.hold():
                await state.breaker.wait_until_closed()
                recorded = answers.get(key)
                if isinstance(recorded, np.ndarray):
                    return recorded
                if not batch.wants(pending):
                    self._tasks.pop(key, None)  # another caller may want it, with a task of its own
                    return None
                borrowed = answers.borrow(key)
                if borrowed is not None:
                    state.tracker.require(Amount(1, tokens), round_.held_back)
                    attempt = state.tracker.charge_borrowed(tokens, round_.held_back)
                    number = None if pending.is_piece else round_.number
                    state.journal.record_answer(attempt, key, number, borrowed)
                    return borrowed
                request = await _build(pending, state.backend)
                state.versions.check_before_paying(request.task)
                dispatch = Dispatch(state, PaidCall(request, key, tokens, round_, pending.is_piece))
                self._dispatches[key] = dispatch
                answer = await dispatch.redeem()
                if answer is None:
                    # Checked now, and not only when paying, so that nothing is uploaded.
                    state.tracker.require(Amount(1, tokens), round_.held_back)
                    answer = await state.backend.run(request, dispatch)
            self.has_new_answers = True
            for listener in self.listeners:
                listener()
            return answer
        except ModelFailed as failure:
            batch.note_failure(pending, failure)
            return failure
        except BudgetSpent as failure:
            return failure
        except VipcopError as error:
            return self._stop(error)
        finally:
            if dispatch:
                del self._dispatches[key]
                self._cleaner.delete_soon(dispatch.uploads)

    async def _wait_for(self, tasks: list[CallTask]) -> None:
        """Wait until the tasks end, the deadline passes, or the user presses Ctrl-C."""
        try:
            _, late = await asyncio.wait(tasks, timeout=self._state.tracker.seconds_left())
            if late:
                self._stop(out_of_time())
                await _cancel(list(late))
        except asyncio.CancelledError:
            if interrupted():
                self._stop(Stopped("Interrupted.", "interrupted"))
                await self._collect_paid_answers(tasks)
            raise

    def _raise_if_cut_short(self, tasks: Collection[CallTask]) -> None:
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

    async def _collect_paid_answers(self, tasks: list[CallTask]) -> None:
        """After Ctrl-C, wait for the answers on their way. Another Ctrl-C abandons them."""
        if self._state.backend.is_local:
            await asyncio.wait(tasks, timeout=GRACE)
            return
        await asyncio.wait(tasks, timeout=UNNOTICED_WAIT)
        if any(dispatch.is_paying for dispatch in self._dispatches.values()):
            warnings.warn(_WAITING, VipcopWarning, stacklevel=1)
        await asyncio.wait(tasks, timeout=self._seconds_to_wait_after_ctrl_c())

    def _seconds_to_wait_after_ctrl_c(self) -> float | None:
        left = self._state.tracker.seconds_left()
        if self._state.backend.host or self._is_priced:
            return left  # each request to a service has its own timeout
        # A function may be calling a paid service, or may have stalled. Earlier calls tell which.
        attempts = self._state.journal.attempts
        usual = attempts.totals().seconds / max(1, attempts.count("answered"))
        patience = max(LEAST_STALL, STALL_FACTOR * usual)
        return patience if left is None else min(patience, left)


async def _build(pending: PendingRequest, backend: Backend) -> Request:
    rows, queries, columns = pending.shape
    if (rows + queries) * columns > CELLS_ON_THE_LOOP:
        return await off_loop(pending.build, backend)
    return pending.build(backend)


async def _cancel(tasks: list[CallTask]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
