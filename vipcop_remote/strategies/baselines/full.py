"""`full`: the paper's H3."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from typing import ClassVar

from vipcop_remote.errors import BudgetSpent, Stopped, whole_number
from vipcop_remote.search.baselines import random_context
from vipcop_remote.search.plan import Cost, Plan
from vipcop_remote.search.state import Search

SHRINK = 0.9


@dataclass(frozen=True)
class Full:
    """Every training row, whatever `max_rows` says, with random columns if there are too many.

    It starts at the model's known limit, or at `most_rows`, and shrinks by a tenth whenever the model says that the
    context is too large.
    """

    name: ClassVar[str] = "full"
    is_baseline: ClassVar[bool] = True
    most_rows: int | None = None

    def __post_init__(self) -> None:
        if self.most_rows is not None:
            whole_number("most_rows", self.most_rows, least=2)

    def cost(self, search: Search) -> Cost:
        return Cost(0, rows=self._rows(search))

    def _rows(self, search: Search) -> int:
        rows, limits = len(search.problem.train), search.scorer.limits
        if limits.row_pairs and len(search.check_queries):
            rows = min(rows, limits.row_pairs // len(search.check_queries))
        return limits.most_rows(min(rows, self.most_rows or rows), search.columns)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        rows, refused = self._rows(search), 0
        while True:
            plan = Plan([random_context(replace(search, rows=rows), search.rng)])
            yield plan
            try:
                if rows <= 2 or await search.fits(plan.contexts[0]):
                    return
            except BudgetSpent as spent:
                if refused:
                    raise Stopped(f"The model still refused {refused:,} rows as too large. {spent}") from spent
                raise
            rows, refused = max(2, int(SHRINK * rows)), rows
