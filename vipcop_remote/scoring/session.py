"""An open backend with a journal and a budget: questions in, checked answers out, in the order asked."""

import asyncio
import time
import warnings
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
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
from vipcop_remote.scoring.breaker import Breaker
from vipcop_remote.scoring.budget import Budget, Ledger
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.dispatch import Dispatch, RunState
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.tracker import BudgetTracker, out_of_time
from vipcop_remote.scoring.uploads import UploadCleaner
from vipcop_remote.scoring.versions import require_version

GRACE = 3.0  # seconds that a stop waits for what costs nothing: a local model's answer, or a free request
UNNOTICED_WAIT = 0.5  # seconds; a longer wait after Ctrl-C is explained
LEAST_STALL = 10.0  # seconds before a call to a model with no known host can count as stalled
STALL_FACTOR = 3  # and how many times longer than usual it must have taken
CELLS_ON_THE_LOOP = 600_000  # a smaller request is gathered in a few milliseconds

Outcome = Floats | VipcopError


@dataclass(frozen=True)
class Question:
    """A request that is built only when its turn comes. Equal keys mean equal requests."""

    key: str
    shape: Shape
    build: Callable[[], Request]


class Session:
    """Searching, scoring, predicting and serving all ask through one of these. See `open_session`."""

    def __init__(self, backend: Backend, line: RunState) -> None:
        self.backend, self.line = backend, line
        self.journal, self.account = line.journal, line.account
        self.on_answer: Callable[[], None] = lambda: None
        self.new_answers = 0
        self._janitor = UploadCleaner(backend, line)
        self._prices: dict[Shape, int] = {}
        self._running: dict[str, asyncio.Task[Outcome]] = {}
        self._calls: dict[str, Dispatch] = {}

    async def price(self, shape: Shape) -> int:
        if shape not in self._prices:
            self._prices[shape] = await self.backend.price(shape, Dispatch(self.line))
            if not self._prices[shape] and (
                self.account.own.budget.tokens or self.line.connection.ledger.budget.tokens
            ):
                raise InputError(f"{self.backend.name} states no price in tokens. Give the budget in calls or seconds.")
        return self._prices[shape]

    async def usage(self) -> str | None:
        return await self.backend.usage(Dispatch(self.line))

    async def ask(self, questions: Sequence[Question], round_: int | None = None) -> list[Outcome]:
        """The answer to each question, or the failure that left it without one.

        Nothing is sent unless the budget covers every question that the journal cannot answer. `round_` numbers
        the rounds of a search, which must come out the same when replayed.
        """
        outcomes: dict[str, Outcome] = {}
        for key in dict.fromkeys(question.key for question in questions):
            if (known := self.journal.outcome(key)) is not None:
                outcomes[key] = known
        new = {question.key: question for question in questions if question.key not in outcomes}
        if new:
            if round_ is not None and not self.journal.keys_from(round_) <= outcomes.keys():
                raise Diverged(
                    "This search no longer asks what its journal recorded, so nothing more was paid for. "
                    "The version of vipcop-remote, NumPy or scikit-learn may have changed. Use a new run folder, "
                    "which can start from this one with --start-from or start_from=."
                )
            outcomes |= await self._pay_for(new, round_)
        return [outcomes[question.key] for question in questions]

    async def _pay_for(self, new: dict[str, Question], round_: int | None) -> dict[str, Outcome]:
        self.line.check_running()
        prices = {key: await self.price(question.shape) for key, question in new.items()}
        mine = [key for key in new if key not in self._running]  # a concurrent `ask` may be paying for some already
        # A round starts only if there is time for it and for the final check.
        needed = 0 if round_ is None else 2.5 * (self.journal.fact("round_seconds") or 0)
        self.account.require(len(mine), sum(prices[key] for key in mine), needed)
        began = time.monotonic()
        for key in mine:
            self._running[key] = asyncio.create_task(self._answer(new[key], prices[key], round_))
        tasks = {key: self._running[key] for key in new}
        try:
            await self._wait(set(tasks.values()))
        except asyncio.CancelledError:
            if interrupted():
                self._stop(Stopped("Interrupted.", "interrupted"))
                await self._collect_paid_answers(set(tasks.values()))
            raise
        finally:
            await _cancel([self._running.pop(key) for key in mine])
        if self.line.stopped and any(task.cancelled() or task.result() is self.line.stopped for task in tasks.values()):
            raise self.line.stopped
        outcomes = {key: task.result() for key, task in tasks.items() if not task.cancelled()}
        if dropped := {key: new[key] for key in new if key not in outcomes}:  # their payer was cancelled
            outcomes |= zip(dropped, await self.ask(list(dropped.values())), strict=True)
        failures = {key: each for key, each in outcomes.items() if isinstance(each, VipcopError)}
        if failures and not self.journal.has_answers() and not _may_try_others(list(failures.values()), round_):
            raise max(failures.values(), key=lambda each: isinstance(each, ModelFailed))
        if round_ is not None:
            self.journal.set_fact("round_seconds", time.monotonic() - began)
            for key, failure in failures.items():
                self.journal.gave_up(key, round_, failure)
        return outcomes

    async def _wait(self, tasks: set[asyncio.Task[Outcome]]) -> None:
        _, late = await asyncio.wait(tasks, timeout=self.account.seconds_left())
        if late:
            self._stop(out_of_time())
            await _cancel(list(late))

    async def _collect_paid_answers(self, tasks: set[asyncio.Task[Outcome]]) -> None:
        """After Ctrl-C, wait for the answers on their way. Another Ctrl-C abandons them."""
        if self.backend.is_local:
            await asyncio.wait(tasks, timeout=GRACE)
            return
        await asyncio.wait(tasks, timeout=UNNOTICED_WAIT)
        if any(call.paying for call in self._calls.values()):
            warnings.warn(
                "Waiting for answers that are already paid for. Press Ctrl-C again to abandon them.",
                VipcopWarning,
                stacklevel=1,
            )
        await asyncio.wait(tasks, timeout=self._patience())

    def _patience(self) -> float | None:
        """How long Ctrl-C waits. For a service, only the deadline and each request's own timeout limit that."""
        left = self.account.seconds_left()
        if self.backend.host or any(self._prices.values()):
            return left
        # A function may be calling a paid service, or may have stalled. Its earlier calls tell which.
        _, waited, _ = self.journal.totals()
        usual = waited / max(1, self.journal.attempts("answered"))
        patience = max(LEAST_STALL, STALL_FACTOR * usual)
        return patience if left is None else min(patience, left)

    async def _answer(self, question: Question, tokens: int, round_: int | None) -> Outcome:
        call = None
        try:
            async with self.journal.turn(question.key), self.line.connection.underway.hold():
                await self.line.breaker.clear()
                if isinstance(known := self.journal.outcome(question.key), np.ndarray):
                    return known
                self.account.require(1, tokens)  # before anything is uploaded
                if (borrowed := self.journal.borrowed(question.key)) is not None:
                    self.journal.answered(self.account.paid_earlier(tokens), question.key, round_, borrowed, None, 0)
                    return borrowed
                is_large = (question.shape.rows + question.shape.queries) * question.shape.columns > CELLS_ON_THE_LOOP
                request = await off_loop(question.build) if is_large else question.build()
                require_version(self.backend, request.task, self.journal.held_version())
                call = self._calls[question.key] = Dispatch(self.line, request, tokens, question.key, round_)
                answer = await self.backend.run(request, call)
            self.new_answers += 1
            self.on_answer()
            return answer
        except (ModelFailed, BudgetSpent) as failure:
            return failure
        except VipcopError as error:
            return self._stop(error)
        finally:
            if call:
                del self._calls[question.key]
                self._janitor.delete_soon(call.uploads)

    def _stop(self, error: VipcopError) -> VipcopError:
        """Send nothing new, and let the answers that are already paid for arrive."""
        self.line.stopped = self.line.stopped or error
        for key, task in self._running.items():
            call = self._calls.get(key)
            if task is not asyncio.current_task() and not (call and call.paying):
                # A free request gets a moment too, since its reply may name an upload that must be deleted.
                task.get_loop().call_later(GRACE if call and call.sending else 0, task.cancel)
        return self.line.stopped

    def delete_leftovers(self) -> None:
        """Delete what a crashed run uploaded."""
        self._janitor.delete_soon(self.journal.uploads())

    async def close(self) -> None:
        await _cancel(list(self._running.values()))
        with suppress(RunFolderError):  # a full disk must neither leave uploads behind nor hide why the work ended
            self.account.save_clock()
        await self._janitor.finish()


def _may_try_others(failures: list[VipcopError], round_: int | None) -> bool:
    """Whether a search goes on after a round in which the model, yet to give its first answer, gave none."""
    if round_ is None or not all(isinstance(each, ModelFailed) for each in failures):
        return False
    if all(isinstance(each, TooLarge) for each in failures):
        return len(failures) == 1  # a strategy that tries one size at a time can shrink it
    return True


def _line(
    connection: Connection, backend: Backend, journal: Journal, budget: Budget, within: Ledger | None = None
) -> RunState:
    account = BudgetTracker(budget, [connection.ledger, *filter(None, [within])], journal)
    return RunState(connection, backend, journal, account, Breaker(journal.has_answers()), None, connection.quota_stop)


async def _cancel(tasks: list[asyncio.Task[Outcome]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def open_backend(
    connection: Connection, task: Task, recipe: dict[str, Any] | None = None, seconds: float | None = None
) -> AsyncIterator[Backend]:
    """The backend, ready on this event loop, at the version in `recipe`. Its identity and limits are then known."""
    scratch = Journal()
    try:
        line = _line(connection, connection.backend, scratch, Budget(seconds=seconds))
        opening = connection.backend.pinned(recipe or {}).open(task, Dispatch(line))
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(seconds if connection.backend.host else None) as timer:
                    backend = await stack.enter_async_context(opening)
            except TimeoutError:
                if timer.expired():
                    raise out_of_time() from None
                raise
            connection.make_room(backend)
            yield backend
    finally:
        scratch.close()


@asynccontextmanager
async def open_session(
    connection: Connection,
    backend: Backend,
    journal: Journal,
    budget: Budget,
    *,
    within: Ledger | None = None,
    dry: bool = False,
) -> AsyncIterator[Session]:
    """A session on an open backend. By the end of the block, no task is left and the uploads are deleted.

    `within` is a budget that it shares with other sessions.
    A `dry` session is only for prices, and neither deletes uploads nor counts its time.
    """
    session = Session(backend, _line(connection, backend, journal, budget, within))
    if dry:
        yield session
        return
    journal.forget_early_refusals()
    session.delete_leftovers()
    try:
        yield session
    finally:
        await session.close()
