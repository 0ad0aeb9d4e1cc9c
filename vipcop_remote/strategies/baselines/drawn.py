"""`random` and `balanced`: the baselines of every verdict, as strategies of their own."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import ClassVar

from vipcop_remote.core.threads import off_loop
from vipcop_remote.search.baselines import balanced_context, random_context
from vipcop_remote.search.plan import Cost, Plan
from vipcop_remote.search.state import Search


@dataclass(frozen=True)
class Random:
    """Rows and columns drawn uniformly, with at least one row of every class."""

    name: ClassVar[str] = "random"
    is_baseline: ClassVar[bool] = True

    def cost(self, search: Search) -> Cost:
        return Cost(calls=0)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        yield Plan([await off_loop(random_context, search, search.rng)])


@dataclass(frozen=True)
class Balanced:
    """What a careful person does for free: equal classes, and the columns with the best F-scores.

    For regression, the rows follow the target's distribution.
    """

    name: ClassVar[str] = "balanced"
    is_baseline: ClassVar[bool] = True

    def cost(self, search: Search) -> Cost:
        return Cost(calls=0)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        yield Plan([await off_loop(balanced_context, search, search.rng)])
