"""Caps on spending, and the count kept against them."""

import math
import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

from vipcop_remote.errors import BudgetSpent, InputError, positive_number, whole_number

DEFAULT_CALLS = 32  # for a search that is given no budget


@dataclass(frozen=True)
class Budget:
    """Hard caps on what may be spent. None is no cap.

    Args:
        calls: Attempts that may be billed. Retries and the final check count too.
        seconds: Wall-clock time.
        tokens: The vendor's tokens, for a backend that states its prices.

    Raises:
        VipcopError: A cap is not above zero, or `calls` or `tokens` is not a whole number.

    Example:
        >>> Budget(calls=32, seconds=600)
        Budget(calls=32, seconds=600, tokens=None)
    """

    calls: int | None = None
    seconds: float | None = None
    tokens: int | None = None

    def __post_init__(self) -> None:
        if self.calls is not None:
            whole_number("The budget's calls", self.calls)
        if self.tokens is not None:
            whole_number("The budget's tokens", self.tokens)
        if self.seconds is not None:
            positive_number("The budget's seconds", self.seconds)

    def covers(self, other: "Budget") -> bool:
        """Whether none of these caps is lower than the other budget's."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all((mine or math.inf) >= (theirs or math.inf) for mine, theirs in pairs)


def as_budget(budget: Budget | None) -> Budget:
    """Check a user's `budget=`. None becomes a budget with no caps."""
    if budget is not None and not isinstance(budget, Budget):
        raise InputError(f"budget must be a Budget, such as Budget(calls=32), not {budget!r}.")
    return budget or Budget()


class Amount(NamedTuple):
    """A number of calls, and their price."""

    calls: int
    tokens: int


NOTHING = Amount(calls=0, tokens=0)


class Ledger:
    """Calls and tokens counted against one budget. Safe to share between threads.

    `owner` begins its error message, as in "The backend's" or just "The".
    """

    def __init__(self, budget: Budget, owner: str, calls: int = 0, tokens: int = 0) -> None:
        self.budget = budget
        self.calls = calls
        self.tokens = tokens
        self._owner = owner
        self._began = time.monotonic()
        self._lock = threading.Lock()

    def seconds_left(self) -> float | None:
        """What is left of the budget's seconds, which count from when the ledger was made."""
        if self.budget.seconds is None:
            return None
        return self.budget.seconds - (time.monotonic() - self._began)

    def require(self, calls: int, tokens: int) -> None:
        """Raise `BudgetSpent` unless this much more can be spent."""
        self._require("calls", calls, self.calls, self.budget.calls)
        self._require("tokens", tokens, self.tokens, self.budget.tokens)

    def charge(self, tokens: int, held_back: Amount) -> None:
        """Count one call, provided that `held_back` is still left afterwards."""
        with self._lock:
            self.require(1 + held_back.calls, tokens + held_back.tokens)
            self.calls += 1
            self.tokens += tokens

    def refund(self, tokens: int) -> None:
        with self._lock:
            self.calls -= 1
            self.tokens -= tokens

    def _require(self, unit: str, more: int, spent: int, cap: int | None) -> None:
        if more and cap and spent + more > cap:
            budget = f"{self._owner} budget of {cap:,} {unit}"
            raise BudgetSpent(f"{budget} does not cover {more:,} more, with {spent:,} spent.")
