"""`vipcop`: Algorithm 1 of Chen, Ding and Akoglu (2026)."""

import itertools
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from numpy.typing import ArrayLike

from vipcop_remote.core.context import Context
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import InputError, positive_number, whole_number
from vipcop_remote.search.plan import Cost, Plan
from vipcop_remote.search.settings import SETTINGS
from vipcop_remote.search.state import Search
from vipcop_remote.search.vip.optimizer import VipOptimizer
from vipcop_remote.search.vip.rounds import play_round
from vipcop_remote.strategies.vipcop.one_score import OneScoreSearch

LARGEST_BATCH = 8  # the paper's


@dataclass(frozen=True)
class Vipcop:
    """Sample contexts by value, score them, and regress the scores on what each context held.

    By default it regresses each query's score, as `VipOptimizer` does, and fits no local model.

    Args:
        rounds: The paper's R. By default, as many as the budget allows.
        batch: B, the contexts in a round; with `one_score`, for each temperature. By default 8,
            or fewer on a small budget.
        one_score: Regress one score a call, as the paper does. The options below belong to that
            method, and setting any of them chooses it.
        eta: There are floor(log_eta(R)) + 1 runs, whose temperatures are eta squared apart.
        learning_rate: By default 1, which is divided by the context's size.
        start: "guide" for the values of `guided`'s forest, or `(row_values, column_values)` with a
            value for each row and column of X. Either may be None. By default all start equal.
        prune: Drop the worse runs as the rounds go on, and give their calls to the better ones.
        literal: Follow the listing to the letter, without the repairs.

    Raises:
        VipcopError: An option is out of its range.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> from vipcop_remote import optimize
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> optimize(X, y, strategy=Vipcop(rounds=2), max_rows=50).stop_reason
        'finished'
    """

    name: ClassVar[str] = "vipcop"
    rounds: int | None = None
    batch: int | None = None
    eta: float = 2
    learning_rate: float | None = None
    start: Literal["guide"] | tuple[ArrayLike | None, ArrayLike | None] | None = None
    prune: bool = False
    literal: bool = False
    one_score: bool = field(default=False, metadata={"recorded_if_set": True})

    def __post_init__(self) -> None:
        if self.rounds is not None:
            whole_number("rounds", self.rounds)
        if self.batch is not None:
            whole_number("batch", self.batch, least=1 if self.literal else 2)
        if self.learning_rate is not None:
            positive_number("learning_rate", self.learning_rate)
        positive_number("eta", self.eta)
        if self.eta <= 1:
            raise InputError(f"eta must be above 1, not {self.eta!r}.")
        pair = isinstance(self.start, tuple | list) and len(self.start) == 2
        if not (pair or self.start is None or (isinstance(self.start, str) and self.start == "guide")):
            raise InputError('start must be "guide" or a pair (row_values, column_values).')

    def cost(self, search: Search) -> Cost:
        if self._paper:
            return self._paper.cost(search)
        return Cost(self.rounds and self.rounds * self._batch(search))

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        async for plan in self._paper.search(search) if self._paper else self._per_query(search):
            yield plan

    @property
    def _paper(self) -> OneScoreSearch | None:
        """The paper's own method, if any option asks for it."""
        is_tuned = self.eta != Vipcop.eta or self.learning_rate is not None or self.start is not None
        if not (self.one_score or self.literal or self.prune or is_tuned):
            return None
        return OneScoreSearch(
            self.rounds, self.batch, self.eta, self.learning_rate, self.start, self.prune, self.literal
        )

    def _batch(self, search: Search) -> int:
        by_budget = min(max(search.calls // SETTINGS.rounds, SETTINGS.batch), LARGEST_BATCH)
        return self.batch or max(2, min(by_budget, search.calls))

    async def _per_query(self, search: Search) -> AsyncGenerator[Plan, None]:
        sizes = {"max_rows": search.rows, "max_columns": search.columns}
        optimizer = await off_loop(lambda: VipOptimizer(search.scorer, seed=search.rng, **sizes))
        if search.earlier and len(search.earlier.rows):
            optimizer.start_from(Context(search.earlier.rows, search.problem.usable))
            yield await off_loop(optimizer.plan)  # in case no round can be paid for
        batch = self._batch(search)
        for _ in range(self.rounds) if self.rounds else itertools.count():
            await play_round(search, optimizer, lambda: optimizer.ask(batch))
            yield await off_loop(optimizer.plan)
