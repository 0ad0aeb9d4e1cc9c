"""`ensemble`: the paper's H2."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import ClassVar

from vipcop_remote.errors import whole_number
from vipcop_remote.search.baselines import random_context
from vipcop_remote.search.plan import Cost, Plan
from vipcop_remote.search.state import Search


@dataclass(frozen=True)
class Ensemble:
    """The mean answer of several random contexts. Every prediction pays for all of them.

    Args:
        contexts: How many to average.

    Raises:
        VipcopError: `contexts` is not a whole number of at least 1.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> from vipcop_remote import optimize
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = optimize(X, y, strategy=Ensemble(contexts=3), max_rows=50)
        >>> len(result.contexts)
        3
    """

    name: ClassVar[str] = "ensemble"
    is_baseline: ClassVar[bool] = True
    contexts: int = 20

    def __post_init__(self) -> None:
        whole_number("contexts", self.contexts)

    def cost(self, search: Search) -> Cost:
        return Cost(calls=0, contexts=self.contexts)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        yield Plan([random_context(search, search.rng) for _ in range(self.contexts)])
