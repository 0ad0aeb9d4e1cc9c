"""`max_rows="auto"`: the cheapest context that is about as good as the best."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from vipcop_remote.backend import Shape
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import InputError, Stopped, positive_number, whole_number
from vipcop_remote.scoring.pricing import same_price_rows
from vipcop_remote.scoring.session import Session
from vipcop_remote.search.calibration import calibrated_score
from vipcop_remote.search.plan import Cost, Plan, Size
from vipcop_remote.search.state import Search
from vipcop_remote.search.strategy import Strategy
from vipcop_remote.search.vip.rounds import play_round
from vipcop_remote.search.vip.rows import RowSearch
from vipcop_remote.strategies.guided.optimizer import GuidedOptimizer
from vipcop_remote.strategies.guided.search import Guided

FEWEST_ROWS = 30
MOST_ROWS = 4000
PRICED_QUERIES = 1000  # sizes are compared by the price of a call that predicts this many rows
ROUNDS_A_SIZE = 2


@dataclass(frozen=True)
class AutoRows:
    """Pass as `max_rows`, to halve the context for as long as it stays within `tolerance` of the best size tried.

    Args:
        tolerance: In the metric's own units for a score such as roc_auc. For a loss, a share of it.
        largest: The size to start from. By default 4,000 rows, or as many more as the tariff gives for that price.
    """

    tolerance: float = 0.01
    largest: int | None = None

    def __post_init__(self) -> None:
        positive_number("tolerance", self.tolerance)
        if self.largest is not None:
            whole_number("largest", self.largest, 2)

    def least(self, problem: Problem) -> int:
        return min(
            self.largest or MOST_ROWS, max(FEWEST_ROWS, 0 if problem.classes is None else 2 * len(problem.classes))
        )

    async def start(self, session: Session, problem: Problem, columns: int) -> int:
        rows = session.backend.limits.most_rows(min(self.largest or MOST_ROWS, len(problem.train)), columns)
        return rows if self.largest else await same_price_rows(session, rows, len(problem.train), columns) or rows


def choose_rows(max_rows: Any) -> int | AutoRows:
    if isinstance(max_rows, AutoRows) or (isinstance(max_rows, str) and max_rows == "auto"):
        return AutoRows() if isinstance(max_rows, str) else max_rows
    whole_number("max_rows", max_rows, 2)
    return int(max_rows)


def sized(strategy: Strategy, max_rows: int | AutoRows) -> Strategy:
    """The strategy that does what these two options ask for together."""
    if isinstance(max_rows, int):
        return strategy
    if not isinstance(strategy, Guided):
        raise InputError(f'max_rows="auto" works with the guided strategy, not with {strategy.name}.')
    if type(strategy).search is not Guided.search:
        raise InputError(
            f'max_rows="auto" runs its own search, so it would ignore that of {type(strategy).__name__}. '
            "Give max_rows a number."
        )
    return Sizing(max_rows, strategy.batch)


@dataclass(frozen=True)
class Sizing:
    """The guided search at several sizes. Calls that are left go to the chosen size and to the next one down."""

    name: ClassVar[str] = "guided"
    auto: AutoRows
    batch: int

    def cost(self, search: Search) -> Cost:
        return Cost(None)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        optimizer = await off_loop(GuidedOptimizer, search, validation_share=0.5)
        yield await off_loop(optimizer.plan)
        while not optimizer.has_its_width:
            await play_round(search, optimizer, lambda: optimizer.ask(self.batch))
            yield await off_loop(optimizer.plan)
        prices = await _ladder(search, self.auto.least(search.problem), len(optimizer.rows.best.columns))
        searches, sizes = {search.rows: optimizer.rows}, dict[int, Size]()
        chosen = size = search.rows
        while True:
            if size not in searches:
                searches[size] = await off_loop(optimizer.row_search, size)
            optimizer.rows = searches[size]
            await play_round(search, optimizer, lambda: optimizer.ask_rows(self.batch))
            if (value := await off_loop(_value, search.problem, searches[size])) is not None:
                sizes[size] = Size(size, value, prices[size])
                chosen = self._cheapest_good(search.problem, list(sizes.values()))
            optimizer.rows = searches[chosen]
            yield replace(await off_loop(optimizer.plan), sizes=sorted(sizes.values(), key=lambda each: each.rows))
            below = [each for each in prices if each < chosen][:2]
            if searches[size].rounds >= ROUNDS_A_SIZE or searches[size].is_spent:
                size = _next(searches, chosen, below)

    def _cheapest_good(self, problem: Problem, sizes: list[Size]) -> int:
        sign = problem.metric.sign
        best = max(sign * each.value for each in sizes)
        allowed = self.auto.tolerance * (1 if problem.metric.is_score else abs(best))
        return min(each.rows for each in sizes if sign * each.value >= best - allowed)


def _next(searches: dict[int, RowSearch], chosen: int, below: list[int]) -> int:
    """A size two steps down is tried once, since one step may fail by chance, and since it shows the trend."""
    if untried := [size for size in below if size not in searches]:
        return untried[0]
    if open_ := [size for size in (*below[:1], chosen) if not searches[size].is_spent]:
        return min(open_, key=lambda size: searches[size].rounds)
    raise Stopped("", "plateau")


async def _ladder(search: Search, least: int, columns: int) -> dict[int, int]:
    """Sizes, the largest first, and their prices. Under a tariff, each is the largest that its price buys."""
    scorer, size, prices = search.scorer, search.rows, dict[int, int]()
    queries = scorer.limits.most_queries(PRICED_QUERIES, search.rows, columns)
    while not prices or size >= least:
        price = await scorer.price(Shape(size, queries, columns))
        if not price or price < min(prices.values(), default=price + 1):
            prices[size] = price
        size //= 2
    return prices


def _value(problem: Problem, rows: RowSearch) -> float | None:
    return rows.evidence and calibrated_score(problem, rows.context().rows, rows.evidence)[1]
