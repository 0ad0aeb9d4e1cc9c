"""What one run has spent, held against its own budget and its connection's."""

import time

from vipcop_remote.errors import BudgetSpent, Stopped
from vipcop_remote.runtime.budget import Budget, Ledger
from vipcop_remote.runtime.connection import Connection
from vipcop_remote.runtime.journal import Journal


class Account:
    """Reserves each attempt before it is sent. The journal carries the totals from one process to the next."""

    def __init__(self, budget: Budget, connection: Connection, journal: Journal) -> None:
        self.own = Ledger(budget, "The", journal.attempts(), journal.tokens())
        self.keep = (0, 0)
        """Calls and tokens that attempts must leave unspent."""
        self._shared, self._shared_deadline, self._journal = connection.ledger, connection.deadline, journal
        self._earlier_calls = self.own.calls
        self._earlier_seconds: float = journal.fact("seconds") or 0.0
        # Replaying a journal is free, so a resumed run's clock starts with its first new call.
        self._began = None if self.own.calls else time.monotonic()

    @property
    def new_calls(self) -> int:
        return self.own.calls - self._earlier_calls

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + (0 if self._began is None else time.monotonic() - self._began)

    @property
    def caps_tokens(self) -> bool:
        return bool(self.own.budget.tokens or self._shared.budget.tokens)

    def seconds_left(self) -> float | None:
        if self._began is None:
            return None
        own = self.own.budget.seconds and self.own.budget.seconds - self.seconds
        shared = self._shared_deadline and self._shared_deadline - time.monotonic()
        return min((left for left in (own, shared) if left is not None), default=None)

    def require(self, calls: int, tokens: int, seconds: float = 0) -> None:
        """Raise unless these calls can be paid for, with at least `seconds` to make them in."""
        for ledger in (self.own, self._shared):
            ledger.require(calls + self.keep[0], tokens + self.keep[1])
        self._began = self._began or time.monotonic()
        if (left := self.seconds_left()) is not None and left <= seconds:
            raise out_of_time()

    def reserve(self, tokens: int) -> int:
        """Count an attempt as spent, and return its number in the journal."""
        self.own.reserve(tokens, self.keep)
        try:
            self._shared.reserve(tokens, self.keep)
        except BudgetSpent:
            self.own.refund(tokens)
            raise
        self.save_clock()
        return self._journal.begin(tokens)

    def paid_earlier(self, tokens: int) -> int:
        """Count a call that another run paid for, so that this one is the run that its budget would have bought."""
        self.own.reserve(tokens, self.keep)
        self._earlier_calls += 1
        return self._journal.begin(tokens)

    def refund(self, attempt: int, tokens: int) -> None:
        self._journal.unbilled(attempt)
        self.own.refund(tokens)
        self._shared.refund(tokens)

    def save_clock(self) -> None:
        self._journal.set_fact("seconds", self.seconds)


def out_of_time() -> Stopped:
    return Stopped("The time budget is spent.", "deadline")
