"""The rounds of a search: their numbers, the model that answers, and what they leave unspent."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from vipcop_remote.errors import BackendError, Stopped
from vipcop_remote.scoring.budget import NOTHING, Amount
from vipcop_remote.scoring.dispatch import NO_ROUND, Round
from vipcop_remote.scoring.session import Outcome, Session

AskSession = Callable[[Session, Round], Awaitable[list[Outcome]]]
"""Sends one batch of contexts to the given session. A request's key depends on the model."""


@dataclass(frozen=True)
class Handover:
    """Journalled state: where the main backend took over, so that a replay does the same."""

    first_round: int | None = None
    scout_failure: str | None = None
    """The proxy's error, unless it just ran out of budget."""


@dataclass(frozen=True)
class Drafts:
    """Journalled state: whether the rounds ask for drafts, which have keys of their own."""

    asks_for_drafts: bool = False


class Rounds:
    """Sends each of a scorer's batches to the right model.

    Inside `searching`, a batch is a numbered round. The proxy backend, if there is one, answers
    until its own budget is spent, it fails, or `leave_proxy` is called. The main backend then
    answers, and leaves unspent what is held back for the final check. Outside `searching`, a
    batch has no number, goes to the main backend, and may use the whole budget.
    """

    def __init__(self, main: Session, proxy: Session | None = None) -> None:
        self._main = main
        self._proxy = proxy
        self._is_searching = False
        self._count = 0
        self._held_back = NOTHING
        self._proxy_failure: str | None = None

    @property
    def on_proxy(self) -> bool:
        """Whether the proxy backend has not handed over yet."""
        return self._proxy is not None

    @property
    def proxy_failure(self) -> str | None:
        """The error that made the proxy backend hand over early, if one did."""
        return self._proxy_failure

    def leave_proxy(self) -> None:
        """Send all further rounds to the main backend."""
        self._proxy = None

    @contextmanager
    def searching(self) -> Iterator[None]:
        self._is_searching = True
        try:
            yield
        finally:
            self._is_searching = False

    def hold_back(self, amount: Amount) -> None:
        """Make the main backend's rounds leave this much of the budget, from now on."""
        self._held_back = amount

    async def answer(self, ask: AskSession) -> list[Outcome]:
        if not self._is_searching:
            return await ask(self._main, NO_ROUND)
        number = self._next_number()
        if self._proxy:
            outcomes = await self._ask_proxy(self._proxy, ask, number)
            if outcomes is not None:
                return outcomes
            self._proxy_failure = self._main.journal.load(Handover).scout_failure
            self.leave_proxy()
        return await ask(self._main, Round(number, self._held_back, _asks_for_drafts(self._main)))

    async def answer_for_check(self, ask: AskSession) -> list[Outcome]:
        """A round that makes one of the final check's calls early, and so may use its budget."""
        return await ask(self._main, Round(self._next_number()))

    def _next_number(self) -> int:
        self._count += 1
        return self._count

    async def _ask_proxy(
        self,
        proxy: Session,
        ask: AskSession,
        number: int,
    ) -> list[Outcome] | None:
        """The proxy's answers, or None if the main backend takes over with this round."""
        handover = self._main.journal.load(Handover)
        if handover.first_round == number:
            return None
        try:
            return await ask(proxy, Round(number, is_draft=_asks_for_drafts(proxy)))
        except (Stopped, BackendError) as error:
            if error.reason not in ("budget", "deadline"):
                if not proxy.journal.answers.has_any():
                    raise  # a proxy that never worked is a mistake to mend, not one to hide
                handover = replace(handover, scout_failure=str(error))
            self._main.journal.save(replace(handover, first_round=number))
            return None


def _asks_for_drafts(session: Session) -> bool:
    """A run goes on as it began, even on another device, so that a replay finds its answers."""
    journal = session.journal
    is_new = not journal.answers.has_any()
    return journal.freeze(Drafts(session.backend.has_drafts and is_new)).asks_for_drafts
