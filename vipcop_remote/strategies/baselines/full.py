"""`full`: the paper's H3."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from typing import ClassVar

from vipcop_remote.errors import BudgetSpent, Stopped, whole_number
from vipcop_remote.search.baselines import random_context
from vipcop_remote.search.plan import Cost, Plan
from vipcop_remote.search.state import Search

SHRINK = 0.9  # ends within a tenth of the model's limit, after few refusals
FEWEST_ROWS = 2  # the smallest context that a model can learn from


@dataclass(frozen=True)
class Full:
    """Every training row, whatever `max_rows` says, with random columns if there are too many.

    It starts at the model's known limit, and shrinks by a tenth whenever the model says that the
    context is too large.

    Args:
        most_rows: The size to start from, if it is below that limit.

    Raises:
        VipcopError: `most_rows` is not a whole number of at least 2.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> from vipcop_remote import optimize
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = optimize(X, y, strategy=Full(most_rows=200), max_rows=50)
        >>> len(result.rows)
        200
    """

    name: ClassVar[str] = "full"
    is_baseline: ClassVar[bool] = True
    most_rows: int | None = None

    def __post_init__(self) -> None:
        if self.most_rows is not None:
            whole_number("most_rows", self.most_rows, least=FEWEST_ROWS)

    def cost(self, search: Search) -> Cost:
        return Cost(calls=0, rows=self._first_size(search))

    def _first_size(self, search: Search) -> int:
        rows = len(search.problem.train)
        limits = search.scorer.limits
        if limits.row_pairs and len(search.check_queries):
            rows = min(rows, limits.row_pairs // len(search.check_queries))
        return limits.most_rows(min(rows, self.most_rows or rows), search.columns)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        rows = self._first_size(search)
        refused = 0
        while True:
            plan = Plan([random_context(replace(search, rows=rows), search.rng)])
            yield plan
            try:
                if rows <= FEWEST_ROWS or await search.fits(plan.contexts[0]):
                    return
            except BudgetSpent as spent:
                if refused:
                    reason = f"The model still refused {refused:,} rows as too large."
                    raise Stopped(f"{reason} {spent}") from spent
                raise
            refused = rows
            rows = max(FEWEST_ROWS, int(SHRINK * rows))
