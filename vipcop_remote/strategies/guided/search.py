"""`guided`: start from local models' advice, then learn from every prediction that a call returns."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import ClassVar

from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import whole_number
from vipcop_remote.search.plan import Cost, Plan
from vipcop_remote.search.settings import SETTINGS
from vipcop_remote.search.state import Search
from vipcop_remote.search.vip.rounds import play_round
from vipcop_remote.strategies.guided.optimizer import GuidedOptimizer


@dataclass(frozen=True)
class Guided:
    """The default strategy: the VIP regression, with local models as its prior.

    Args:
        batch: The fewest calls in a round. A budget of 32 calls raises it to four. A larger
            one makes more calls at once, and so ends sooner, but learns less from each call.

    Raises:
        VipcopError: `batch` is not a whole number of at least 1.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> from vipcop_remote import optimize
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> len(optimize(X, y, strategy=Guided(batch=8), max_rows=50).rows)
        50
    """

    name: ClassVar[str] = "guided"
    batch: int = 2

    def __post_init__(self) -> None:
        whole_number("batch", self.batch)

    def cost(self, search: Search) -> Cost:
        return Cost(None)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        optimizer = await off_loop(GuidedOptimizer, search)
        batch = max(self.batch, min(SETTINGS.batch, search.calls // SETTINGS.rounds))
        while True:
            yield await off_loop(optimizer.plan)
            await play_round(search, optimizer, lambda: optimizer.ask(batch))
