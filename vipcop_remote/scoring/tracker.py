"""What one session has spent, held against its own budget and against every wider one."""

import time
from dataclasses import dataclass

from vipcop_remote.errors import BudgetSpent, Stopped
from vipcop_remote.scoring.budget import Budget, Ledger
from vipcop_remote.scoring.journal import Journal


@dataclass(frozen=True)
class Spend:
    calls: int
    """Attempts that may have been billed, over the whole run."""
    new_calls: int
    """Those of them made by the latest start or resume."""
    failed_calls: int
    lost_calls: int
    """In flight when the run was killed or cancelled."""
    tokens: int
    seconds: float
    model_seconds: float
    """Time spent waiting for answers, summed over calls."""
    bytes_sent: int


class BudgetTracker:
    """Reserves each attempt before it is sent. The journal carries the totals from one process to the next."""

    def __init__(self, budget: Budget, wider: list[Ledger], journal: Journal) -> None:
        self.own = Ledger(budget, "The", journal.attempts(), journal.totals()[0])
        self.keep = (0, 0)
        """Calls and tokens that attempts must leave unspent."""
        self._ledgers, self._journal = [self.own, *wider], journal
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
    def budgets(self) -> list[Budget]:
        return [ledger.budget for ledger in self._ledgers]

    def spend(self) -> Spend:
        tokens, waited, sent = self._journal.totals()
        failed, lost = self._journal.attempts("failed"), self._journal.attempts("lost")
        return Spend(
            self.own.calls, self.new_calls, failed, lost, tokens, round(self.seconds, 2), round(waited, 3), sent
        )

    def seconds_left(self) -> float | None:
        if self._began is None:
            return None
        own = self.own.budget.seconds and self.own.budget.seconds - self.seconds
        wider = (ledger.seconds_left() for ledger in self._ledgers[1:])
        return min((left for left in (own, *wider) if left is not None), default=None)

    def require(self, calls: int, tokens: int, seconds: float = 0) -> None:
        """Raise unless these calls can be paid for, with at least `seconds` to make them in."""
        for ledger in self._ledgers:
            ledger.require(calls + self.keep[0], tokens + self.keep[1])
        self._began = self._began or time.monotonic()
        if (left := self.seconds_left()) is not None and left <= seconds:
            raise out_of_time()

    def reserve(self, tokens: int) -> int:
        """Count an attempt as spent, and return its number in the journal."""
        for done, ledger in enumerate(self._ledgers):
            try:
                ledger.reserve(tokens, self.keep)
            except BudgetSpent:
                for earlier in self._ledgers[:done]:
                    earlier.refund(tokens)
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
        for ledger in self._ledgers:
            ledger.refund(tokens)

    def save_clock(self) -> None:
        self._journal.set_fact("seconds", self.seconds)


def out_of_time() -> Stopped:
    return Stopped("The time budget is spent.", "deadline")
