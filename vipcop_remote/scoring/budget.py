"""Caps on spending, and the count kept against them."""

import math
import threading
import time
from dataclasses import dataclass

from vipcop_remote.errors import BudgetSpent, InputError, positive_number, whole_number

DEFAULT_CALLS = 32  # for a search that is given no budget


@dataclass(frozen=True)
class Budget:
    """Hard caps on attempts that may be billed, on seconds and on vendor tokens. None is no cap."""

    calls: int | None = None
    seconds: float | None = None
    tokens: int | None = None

    def __post_init__(self) -> None:
        for name in ("calls", "tokens"):
            if (cap := getattr(self, name)) is not None:
                whole_number(f"The budget's {name}", cap)
        if self.seconds is not None:
            positive_number("The budget's seconds", self.seconds)

    def covers(self, other: "Budget") -> bool:
        """Whether no cap is lower than the other's."""
        return all((mine or math.inf) >= (vars(other)[name] or math.inf) for name, mine in vars(self).items())


def as_budget(budget: Budget | None) -> Budget:
    if budget is not None and not isinstance(budget, Budget):
        raise InputError(f"budget must be a Budget, such as Budget(calls=32), not {budget!r}.")
    return budget or Budget()


class Ledger:
    """Calls and tokens reserved against a budget. Safe to share between threads."""

    def __init__(self, budget: Budget, owner: str, calls: int = 0, tokens: int = 0) -> None:
        self.budget, self.calls, self.tokens = budget, calls, tokens
        self._owner, self._began = owner, time.monotonic()
        self._lock = threading.Lock()

    def seconds_left(self) -> float | None:
        """Of its seconds, counted from when it was made."""
        return self.budget.seconds and self.budget.seconds - (time.monotonic() - self._began)

    def require(self, calls: int, tokens: int) -> None:
        """Raise unless this much more can be spent."""
        for unit, more, spent, cap in (
            ("calls", calls, self.calls, self.budget.calls),
            ("tokens", tokens, self.tokens, self.budget.tokens),
        ):
            if more and spent + more > (cap or math.inf):
                raise BudgetSpent(
                    f"{self._owner} budget of {cap:,} {unit} does not cover {more:,} more, with {spent:,} spent."
                )

    def reserve(self, tokens: int, keep: tuple[int, int] = (0, 0)) -> None:
        """Count one call, provided that the calls and tokens in `keep` are still left afterwards."""
        with self._lock:
            self.require(1 + keep[0], tokens + keep[1])
            self.calls, self.tokens = self.calls + 1, self.tokens + tokens

    def refund(self, tokens: int) -> None:
        with self._lock:
            self.calls, self.tokens = self.calls - 1, self.tokens - tokens
