"""What a strategy costs each month, and when its search has paid for itself."""

import math
from collections.abc import Sequence

from vipcop_remote.backend import Backend, Shape
from vipcop_remote.data.problem import Problem
from vipcop_remote.runs.findings import Bill
from vipcop_remote.scoring.pricing import batch_size
from vipcop_remote.scoring.session import Session
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.spanning import context_cost
from vipcop_remote.workflows.quotes import Price


def prices_by_model(
    prices: Price | Sequence[Price | None] | None,
    backends: Sequence[Backend],
) -> list[Price | None]:
    """A single price is that of every remote model."""
    if prices is None or isinstance(prices, Price):
        return [prices if backend.host else None for backend in backends]
    return list(prices)


async def monthly_use(
    session: Session,
    problem: Problem,
    plan: Plan,
    monthly_rows: int,
    batch_rows: int | None,
) -> tuple[float, float]:
    """The calls and tokens of predicting `monthly_rows`, `batch_rows` at a time or all at once."""
    arriving = min(batch_rows or monthly_rows, monthly_rows)
    asked = min(len(plan.contexts), arriving) if plan.router else len(plan.contexts)
    queries = math.ceil(arriving / asked) if plan.router else arriving
    rows = len(plan.contexts[0].rows)
    columns = len(plan.contexts[0].columns)
    size = await batch_size(session, rows, queries, columns)
    batches = math.ceil(queries / size) * asked * monthly_rows / arriving
    each = await context_cost(session, problem, Shape(rows, size, columns))
    return batches * each.calls, batches * each.tokens


def bill(search: float, monthly: float, rivals: dict[str, float] | None) -> Bill:
    """The bill of a strategy whose search cost `search`, and whose predictions cost `monthly`.

    `rivals` are the monthly costs of the strategies that need no search, and were not found to be
    worse. It is None for a strategy that needs no search itself.
    """
    if rivals is None:
        return Bill(0, monthly, None, "")
    if not rivals:
        return Bill(search, monthly, None, "nothing without a search is as good")
    name = min(rivals, key=lambda each: rivals[each])
    if rivals[name] <= monthly:
        return Bill(search, monthly, None, f"never: {name} is not measurably worse, and no dearer")
    months = search / (rivals[name] - monthly)
    return Bill(search, monthly, months, f"after {months:.2g} months, against {name}")
