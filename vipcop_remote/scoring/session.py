"""`Session`: an open backend with a journal and a budget. Every model call takes this path.

Scorer, prediction or server
  -> Session.answer     look each PendingRequest up in the journal; price the rest
  -> Batch              cut them into calls that the service takes, and join the answers
  -> CallRunner         one task for each call; build the backend's Request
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
from typing import Any, cast

from vipcop_remote.backend import Backend, Shape
from vipcop_remote.core.context import Task
from vipcop_remote.errors import (
    Diverged,
    InputError,
    ModelFailed,
    RunFolderError,
    TooLarge,
    VipcopError,
    VipcopWarning,
)
from vipcop_remote.scoring.batch import Batch, Outcome as Outcome
from vipcop_remote.scoring.budget import Amount, Budget, Ledger
from vipcop_remote.scoring.cache import CacheJournal
from vipcop_remote.scoring.calls import CallRunner
from vipcop_remote.scoring.cleanup import UploadCleaner
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.dispatch import NO_ROUND, Dispatch, Round, RunState
from vipcop_remote.scoring.fitting import ABOUT_AS_LARGE, Fit
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.limits import WithLimits
from vipcop_remote.scoring.pending import PendingRequest
from vipcop_remote.scoring.tracker import out_of_time

ROUNDS_OF_TIME = 2.5  # a round starts only if there is time for it and for the final check


class LimitsLearned(Exception):
    """A search's first round has shown a limit that its sizes did not allow for."""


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
        self._runner = CallRunner(state, self._cleaner)
        self._prices: dict[Shape, int] = {}
        self._grown_from: int | None = None
        self._has_warned_of_growth = False
        self.has_learned_limits = False
        """Whether a refusal in this session has shown a limit that was not known."""
        self.may_start_over = False
        """Whether to raise `LimitsLearned`, as long as no round has an outcome."""

    @property
    def has_new_answers(self) -> bool:
        """Whether it has paid for any answer, as opposed to replaying them all."""
        return self._runner.has_new_answers

    @property
    def is_stopped(self) -> bool:
        """Whether it sends nothing more. A batch that the budget refused does not stop it."""
        return self._state.stop.error is not None

    def add_listener(self, listener: Callable[[], None]) -> None:
        """Have `listener` called after each answer that is paid for."""
        self._runner.listeners.append(listener)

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
        new = {key: each for key, each in by_key.items() if self.journal.answers.get(key) is None}
        calls = await Batch(self._state, new).plan()
        return self._runner.cost({key: await self.price(call.shape) for key, call in calls.items()})

    async def room(self, request: PendingRequest) -> int:
        """How many of these queries fit one call, with any context like this one. It may be 0."""
        learned = self.connection.capacity.learned
        return (await Fit.of(self.backend, learned, request, share_of_body=ABOUT_AS_LARGE)).queries

    async def answer(
        self,
        requests: Sequence[PendingRequest],
        round_: Round = NO_ROUND,
    ) -> list[Outcome]:
        """The answer to each request, or the failure that left it without one.

        A request with more queries or classes than the model takes is spread over several calls.

        Raises:
            BudgetSpent: The budget does not cover all that the journal lacks. Nothing was sent,
                unless it took a refusal to show how many calls are needed.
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

    @property
    def most_budget(self) -> Budget:
        """What its own budget can grow to. Timeouts may be a passing fault, so they raise nothing."""
        is_after_timeouts = self.connection.capacity.learned.from_timeout
        return self.tracker.budget if is_after_timeouts else self.tracker.ceiling

    def raise_default_budget(self, calls: int) -> None:
        """Let a default budget cover this many calls, within the ceiling that a dry run quotes."""
        before = self.tracker.budget.calls
        self.tracker.raise_default(min(calls, self.most_budget.calls or 0))
        if self.tracker.budget.calls != before:
            self._grown_from = self._grown_from or before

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
            await self._runner.cancel_all()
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
        began = time.monotonic()
        seconds_needed = self._seconds_needed(round_)
        batch = Batch(self._state, requests)
        while True:
            calls = await batch.plan()
            batch.record(round_.number)
            if batch.has_learned and not batch.is_descending:
                self.has_learned_limits = True
                self._raise_if_sizes_may_change()
            if not calls and batch.is_settled:
                break
            await batch.take(await self._make(batch, calls, round_, seconds_needed))
            seconds_needed = 0

        outcomes = batch.outcomes
        failures = {key: each for key, each in outcomes.items() if isinstance(each, VipcopError)}
        if failures and not self.journal.answers.has_any():
            _raise_unless_search_can_go_on(list(failures.values()), round_)
        if round_.number is not None:
            self.journal.save(RoundTime(time.monotonic() - began))
            for key, failure in failures.items():
                self.journal.answers.add_failure(key, round_.number, failure)
        return outcomes

    async def _make(
        self,
        batch: Batch,
        calls: dict[str, PendingRequest],
        round_: Round,
        seconds_needed: float,
    ) -> dict[str, Outcome]:
        """Make these calls, if the budget covers them all."""
        if not calls:
            return {}
        self._state.stop.raise_if_set()
        prices = {key: await self.price(call.shape) for key, call in calls.items()}
        cost = self._runner.cost(prices)
        if batch.has_learned or batch.follows_refusal:
            self.raise_default_budget(self.tracker.calls + cost.calls + round_.held_back.calls)
        self.tracker.require(cost, round_.held_back, seconds_needed)
        self._warn_of_growth()
        return await self._runner.run(batch, calls, prices, round_)

    def _warn_of_growth(self) -> None:
        if self._grown_from and not self._has_warned_of_growth:
            self._has_warned_of_growth = True
            warnings.warn(
                f"{self.backend.name} takes only small calls, so the default budget grows from "
                f"{self._grown_from:,} calls to at most {self.tracker.ceiling.calls:,}. "
                "To spend less, stop and give a budget.",
                VipcopWarning,
                stacklevel=1,
            )

    def _raise_if_sizes_may_change(self) -> None:
        if self.may_start_over and not self.journal.answers.keys_from(1):
            raise LimitsLearned

    def _seconds_needed(self, round_: Round) -> float:
        if round_.number is None:
            return 0
        return ROUNDS_OF_TIME * self.journal.load(RoundTime).round_seconds


def _raise_unless_search_can_go_on(failures: list[VipcopError], round_: Round) -> None:
    """The model has yet to give its first answer. Only a search has other contexts to try."""
    refusals = [failure for failure in failures if isinstance(failure, ModelFailed)]
    can_go_on = round_.number is not None and len(refusals) == len(failures)
    if len(failures) > 1 and all(isinstance(failure, TooLarge) for failure in failures):
        can_go_on = False  # only a strategy that tries one size at a time can shrink it
    if not can_go_on:
        raise (refusals or failures)[0]  # the model's own words explain more than a spent budget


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
            connection.capacity.recall(backend)
            stated = connection.options.get("limits")
            yield cast(Backend, WithLimits(backend, stated)) if stated else backend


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
