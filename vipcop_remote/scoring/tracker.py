"""What one session has spent, held against its own budget and against every wider one."""

import time
from dataclasses import dataclass

from vipcop_remote.errors import BudgetSpent, Stopped
from vipcop_remote.scoring.budget import Amount, Budget, Ledger
from vipcop_remote.scoring.journal import Journal


@dataclass(frozen=True)
class Spend:
    """What a run has cost, over all its starts and resumes."""

    calls: int
    """Attempts that may have been billed."""
    new_calls: int
    """Those of them that the latest start or resume made."""
    failed_calls: int
    lost_calls: int
    """Those that were in flight when the run was killed or cancelled."""
    tokens: int
    seconds: float
    model_seconds: float
    """Time spent waiting for answers, summed over calls."""
    bytes_sent: int


@dataclass(frozen=True)
class Clock:
    """Journalled state: the seconds of its budget that a run has used."""

    seconds: float = 0.0


@dataclass(frozen=True)
class Stretched:
    """Journalled state: what a default budget has grown to."""

    default_calls: int = 0


class BudgetTracker:
    """Charges each attempt before it is sent. The journal carries the totals between processes.

    Args:
        budget: The session's own caps.
        shared: The ledgers that it shares with other sessions, such as the connection's.
        journal: Where the attempts and the clock are kept.
    """

    def __init__(self, budget: Budget, shared: list[Ledger], journal: Journal) -> None:
        self.budget = budget
        self.is_default = False
        self.ceiling = budget
        """The most that `budget` can grow to. Only a default one grows at all."""
        self._journal = journal
        self._earlier_calls = journal.attempts.count()
        self._earlier_seconds = journal.load(Clock).seconds
        self._own = Ledger(budget, "The", self._earlier_calls, journal.attempts.totals().tokens)
        self._shared = shared
        self._ledgers = [self._own, *shared]
        # Replaying a journal is free, so a resumed run's clock starts with its first new call.
        self._began = None if self._earlier_calls else time.monotonic()

    @property
    def calls(self) -> int:
        return self._own.calls

    @property
    def new_calls(self) -> int:
        return self.calls - self._earlier_calls

    @property
    def seconds(self) -> float:
        if self._began is None:
            return self._earlier_seconds
        return self._earlier_seconds + time.monotonic() - self._began

    @property
    def budgets(self) -> list[Budget]:
        """Every budget that applies: its own, and then the shared ones."""
        return [ledger.budget for ledger in self._ledgers]

    def spend(self) -> Spend:
        attempts = self._journal.attempts
        totals = attempts.totals()
        return Spend(
            calls=self.calls,
            new_calls=self.new_calls,
            failed_calls=attempts.count("failed"),
            lost_calls=attempts.count("lost"),
            tokens=totals.tokens,
            seconds=round(self.seconds, 2),
            model_seconds=round(totals.seconds, 3),
            bytes_sent=totals.bytes_sent,
        )

    def seconds_left(self) -> float | None:
        """The time to the nearest deadline. None if there is none, or during a replay."""
        if self._began is None:
            return None
        remaining = [ledger.seconds_left() for ledger in self._shared]
        if self.budget.seconds is not None:
            remaining.append(self.budget.seconds - self.seconds)
        return min((seconds for seconds in remaining if seconds is not None), default=None)

    def require(self, wanted: Amount, held_back: Amount, seconds: float = 0) -> None:
        """Raise unless every budget covers both amounts, and more than `seconds` are left."""
        for ledger in self._ledgers:
            ledger.require(wanted.calls + held_back.calls, wanted.tokens + held_back.tokens)
        if self._began is None:
            self._began = time.monotonic()
        left = self.seconds_left()
        if left is not None and left <= seconds:
            raise out_of_time()

    def take_as_default(self) -> None:
        """The user gave no cap. This one may grow, where the same work takes more calls."""
        self.is_default = True
        earlier = self._journal.load(Stretched).default_calls
        self.size_default(earlier, ceiling=earlier)

    def size_default(self, calls: int, ceiling: int) -> None:
        """Raise a default budget and its ceiling, before anything is paid."""
        if self.is_default and self.ceiling.calls:
            self.ceiling = Budget(max(self.ceiling.calls, calls, ceiling))
            self.raise_default(calls)

    def raise_default(self, calls: int) -> None:
        """Raise the budget to this many calls, or as near to that as its ceiling allows."""
        calls = min(calls, self.ceiling.calls or 0)
        if self.budget.calls and calls > self.budget.calls:
            self.budget = self._own.budget = Budget(calls)
            self._journal.save(Stretched(calls))

    def charge(self, tokens: int, held_back: Amount) -> int:
        """Count an attempt against all the budgets or none, and return its id in the journal."""
        charged: list[Ledger] = []
        try:
            for ledger in self._ledgers:
                ledger.charge(tokens, held_back)
                charged.append(ledger)
        except BudgetSpent:
            for ledger in charged:
                ledger.refund(tokens)
            raise
        self.save_clock()
        return self._journal.attempts.begin(tokens)

    def charge_borrowed(self, tokens: int, held_back: Amount) -> int:
        """Count a borrowed answer against the session's own budget only.

        It costs no money, but a run that got it for free would go further than its budget buys,
        and the result would then depend on what happened to be in the cache.
        """
        self._own.charge(tokens, held_back)
        self._earlier_calls += 1
        return self._journal.attempts.begin(tokens)

    def refund(self, attempt: int, tokens: int) -> None:
        """Give back an attempt that certainly cost nothing."""
        self._journal.attempts.remove(attempt)
        for ledger in self._ledgers:
            ledger.refund(tokens)

    def save_clock(self) -> None:
        self._journal.save(Clock(self.seconds))


def out_of_time() -> Stopped:
    return Stopped("The time budget is spent.", "deadline")
