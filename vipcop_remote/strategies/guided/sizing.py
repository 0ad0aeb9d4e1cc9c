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

FEWEST_ROWS = 30  # a smaller context saves next to nothing
FEWEST_ROWS_A_CLASS = 2  # one row cannot show a model how its class varies
MOST_ROWS = 4000  # four times the default size; the first rounds are paid for at this one
PRICED_QUERIES = 1000  # sizes are compared by the price of a call that predicts this many rows
ROUNDS_A_SIZE = 2  # the first only races starts, so a size is judged after one swap too
VALIDATION_SHARE = 0.5  # of each round's queries, since the sizes are compared on those alone


@dataclass(frozen=True)
class AutoRows:
    """Pass as `max_rows`, to halve the context while it stays near the best size that was tried.

    `max_rows="auto"` is `AutoRows()`. It works with the guided strategy only.

    Args:
        tolerance: How near. For a score such as roc_auc, it is in the metric's own units. For a
            loss, it is a share of the best one.
        largest: The size to start from. By default 4,000 rows, or more if they cost no more.

    Raises:
        VipcopError: `tolerance` is not above 0, or `largest` is not a whole number of at least 2.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> from vipcop_remote import optimize
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = optimize(X, y, max_rows=AutoRows(tolerance=0.02, largest=200))
        >>> len(result.rows) < 200
        True
    """

    tolerance: float = 0.01
    largest: int | None = None

    def __post_init__(self) -> None:
        positive_number("tolerance", self.tolerance)
        if self.largest is not None:
            whole_number("largest", self.largest, least=2)

    def least(self, problem: Problem) -> int:
        """The smallest size to try."""
        classes = 0 if problem.classes is None else len(problem.classes)
        return min(self.largest or MOST_ROWS, max(FEWEST_ROWS, FEWEST_ROWS_A_CLASS * classes))

    async def start(self, session: Session, problem: Problem, columns: int) -> int:
        """The largest size to try."""
        rows = min(self.largest or MOST_ROWS, len(problem.train))
        rows = session.backend.limits.most_rows(rows, columns)
        if self.largest:
            return rows
        return await same_price_rows(session, rows, len(problem.train), columns) or rows


def choose_rows(max_rows: Any) -> int | AutoRows:
    """Check the `max_rows` option."""
    if isinstance(max_rows, AutoRows):
        return max_rows
    if isinstance(max_rows, str) and max_rows == "auto":
        return AutoRows()
    whole_number("max_rows", max_rows, least=2)
    return int(max_rows)


def sized(strategy: Strategy, max_rows: int | AutoRows) -> Strategy:
    """The strategy that does what these two options ask for together."""
    if isinstance(max_rows, int):
        return strategy
    if not isinstance(strategy, Guided):
        message = f'max_rows="auto" works with the guided strategy, not with {strategy.name}.'
        raise InputError(message)
    if type(strategy).search is not Guided.search:
        raise InputError(
            'max_rows="auto" runs its own search, so it would ignore that of '
            f"{type(strategy).__name__}. Give max_rows a number."
        )
    return Sizing(max_rows, strategy.batch)


@dataclass(frozen=True)
class Sizing:
    """The guided search at several sizes. Spare calls go to the chosen one and the next below."""

    name: ClassVar[str] = "guided"
    auto: AutoRows
    batch: int

    def cost(self, search: Search) -> Cost:
        return Cost(calls=None)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        problem = search.problem
        optimizer = await off_loop(GuidedOptimizer, search, validation_share=VALIDATION_SHARE)
        yield await off_loop(optimizer.plan)
        while not optimizer.has_its_width:
            await play_round(search, optimizer, lambda: optimizer.ask(self.batch))
            yield await off_loop(optimizer.plan)

        width = len(optimizer.rows.best.columns)
        prices = await _prices_by_size(search, self.auto.least(problem), width)
        searches = {search.rows: optimizer.rows}
        measured: dict[int, Size] = {}
        chosen = search.rows
        size = search.rows
        while True:
            if size not in searches:
                searches[size] = await off_loop(optimizer.row_search, size)
            optimizer.rows = searches[size]
            await play_round(search, optimizer, lambda: optimizer.ask_rows(self.batch))
            value = await off_loop(_calibrated_value, problem, searches[size])
            if value is not None:
                measured[size] = Size(size, value, prices[size])
                chosen = self._smallest_good(problem, list(measured.values()))

            optimizer.rows = searches[chosen]
            plan = await off_loop(optimizer.plan)
            yield replace(plan, sizes=[measured[rows] for rows in sorted(measured)])
            if searches[size].rounds >= ROUNDS_A_SIZE or searches[size].is_spent:
                size = _next_size(searches, chosen, list(prices))

    def _smallest_good(self, problem: Problem, sizes: list[Size]) -> int:
        sign = problem.metric.sign
        best = max(sign * size.value for size in sizes)
        allowed = self.auto.tolerance * (1 if problem.metric.is_score else abs(best))
        return min(size.rows for size in sizes if sign * size.value >= best - allowed)


def _next_size(searches: dict[int, RowSearch], chosen: int, sizes: list[int]) -> int:
    """The size to give the next round to. `sizes` has the largest first."""
    smaller = [size for size in sizes if size < chosen]
    # Two steps down is tried once, since one step may fail by chance, and it shows the trend.
    untried = [size for size in smaller[:2] if size not in searches]
    if untried:
        return untried[0]
    improving = [size for size in (*smaller[:1], chosen) if not searches[size].is_spent]
    if improving:
        return min(improving, key=lambda size: searches[size].rounds)
    raise Stopped("", "plateau")


async def _prices_by_size(search: Search, least: int, columns: int) -> dict[int, int]:
    """The sizes to try, by halving, and the price of each. One that saves nothing is skipped."""
    scorer = search.scorer
    queries = scorer.limits.most_queries(PRICED_QUERIES, search.rows, columns)
    prices: dict[int, int] = {}
    size = search.rows
    while not prices or size >= least:
        price = await scorer.price(Shape(size, queries, columns))
        is_cheaper = all(price < other for other in prices.values())
        if is_cheaper or not price:
            prices[size] = price
        size //= 2
    return prices


def _calibrated_value(problem: Problem, rows: RowSearch) -> float | None:
    """The metric of this search's best context on its validation rows, if it has been measured."""
    evidence = rows.evidence
    if evidence is None:
        return None
    _, value = calibrated_score(problem, rows.context().rows, evidence)
    return value
