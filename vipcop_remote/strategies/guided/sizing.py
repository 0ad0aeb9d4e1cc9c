"""`max_rows="auto"`: the cheapest context that is about as good as the best."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from vipcop_remote.backend import Shape
from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import InputError, Stopped, positive_number, whole_number
from vipcop_remote.scoring.pricing import same_price_rows
from vipcop_remote.scoring.session import Session
from vipcop_remote.search.calibration import as_delivered, calibrate
from vipcop_remote.search.judge import Judge
from vipcop_remote.search.plan import Cost, Plan, Size
from vipcop_remote.search.state import Search
from vipcop_remote.search.strategy import Strategy
from vipcop_remote.search.verdicts import margin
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


class _Measured(NamedTuple):
    """A size's best context on some validation rows: its calibrated answers, and their metric."""

    rows: Ints
    answer: Floats
    value: float


@dataclass(frozen=True)
class Sizing:
    """The guided search at several sizes. Spare calls go to the chosen one and the next below.

    Where a priced call holds few queries, its validation rows may be too few to show a loss as
    small as the tolerance, and the choice would be luck. Quality falls slowly at first, so the
    size that halves the price of predicting is tried second. If the rows cannot show that it is
    worse, it is kept, and gets all the remaining calls.
    """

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
        half_price = _half_price_size(search, prices, width)
        is_settled = False
        measured: dict[int, _Measured] = {}
        chosen = search.rows
        size = search.rows
        while True:
            if size not in searches:
                searches[size] = await off_loop(optimizer.row_search, size)
            optimizer.rows = searches[size]
            await play_round(search, optimizer, lambda: optimizer.ask_rows(self.batch))
            measurement = await off_loop(_measure, problem, searches[size])
            if measurement:
                measured[size] = measurement
            if measurement and not is_settled:
                is_trial = size == half_price and searches[size].rounds <= ROUNDS_A_SIZE
                is_settled = is_trial and await off_loop(self._cannot_tell, problem, measured, size)
                chosen = size if is_settled else self._smallest_good(problem, measured)

            optimizer.rows = searches[chosen]
            plan = await off_loop(optimizer.plan)
            sizes = [Size(rows, measured[rows].value, prices[rows]) for rows in sorted(measured)]
            yield replace(plan, sizes=sizes)
            if half_price and half_price not in searches:
                size = half_price
            elif searches[size].rounds >= ROUNDS_A_SIZE or searches[size].is_spent:
                size = _next_size(searches, chosen, [chosen] if is_settled else list(prices))

    def _smallest_good(self, problem: Problem, measured: dict[int, _Measured]) -> int:
        sign = problem.metric.sign
        best = max(sign * each.value for each in measured.values())
        least = best - self._allowed_loss(problem, best)
        return min(size for size, each in measured.items() if sign * each.value >= least)

    def _cannot_tell(self, problem: Problem, measured: dict[int, _Measured], size: int) -> bool:
        """Whether this size may well be as good as the largest, but the rows are too few to say."""
        largest = measured[max(measured)]
        loss = problem.metric.sign * (largest.value - measured[size].value)
        doubt = _margin_of_difference(problem, largest, measured[size])
        allowed = self._allowed_loss(problem, largest.value)
        return doubt > allowed and loss - doubt <= allowed

    def _allowed_loss(self, problem: Problem, value: float) -> float:
        return self.auto.tolerance * (1 if problem.metric.is_score else abs(value))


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


def _half_price_size(search: Search, prices: dict[int, int], columns: int) -> int | None:
    """The largest size at which predicting costs at most half, if calls are priced and small."""
    if search.scorer.limits.most_queries(PRICED_QUERIES, search.rows, columns) == PRICED_QUERIES:
        return None
    cheap = [size for size, price in prices.items() if 0 < price <= prices[search.rows] / 2]
    return max(cheap, default=None)


def _measure(problem: Problem, search: RowSearch) -> _Measured | None:
    """None until this search's best context has a value on its validation rows."""
    evidence = search.evidence
    if evidence is None:
        return None
    rows, answer = evidence
    calibration = calibrate(problem, search.context().rows, evidence)
    answer = as_delivered(problem.metric, calibration, answer)
    value = problem.measure(rows, answer)
    return None if value is None else _Measured(rows, answer, value)


def _margin_of_difference(problem: Problem, one: _Measured, other: _Measured) -> float:
    """Half the width of a paired 95% interval, or 0 if the two share too few rows to have one."""
    rows, in_one, in_other = np.intersect1d(one.rows, other.rows, return_indices=True)
    if not problem.can_measure(rows):
        return 0.0
    judge = Judge(problem, rows, seed=0)
    return margin(judge.score(one.answer[in_one]) - judge.score(other.answer[in_other]))
