"""What a search would cost and send, worked out from its budget and the backend's prices."""

from dataclasses import replace

from vipcop_remote.backend import Shape
from vipcop_remote.report.cost_estimate import CostEstimate, quote
from vipcop_remote.scoring.pricing import same_price_rows
from vipcop_remote.scoring.session import Session
from vipcop_remote.search.check import BASELINES, MOST_DRAWS
from vipcop_remote.search.plan import Cost
from vipcop_remote.search.state import Search

SHRINKING = "If the model refuses a large context for its size, each smaller try is one more call, within the budget."


async def search_quote(search: Search, cost: Cost) -> CostEstimate:
    problem, session = search.problem, search.scorer.session
    notes = [*problem.notes, *await _size_advice(search)]
    if search.everything_fits:
        return await quote(session, 0, 0, "nothing, since there is no search", [], notes)
    if cost.rows:
        notes.append(SHRINKING)
    if cost.calls is None and not any(budget.calls or budget.tokens for budget in session.tracker.budgets):
        notes.append("Only time is capped, so the number of calls is a guess. Cap the calls to be sure of the cost.")
    sent = what_leaves(search, cost), [problem.columns[at].name for at in problem.usable]
    checks = cost.contexts + MOST_DRAWS * len(BASELINES) + (search.earlier.calls if search.earlier else 0)
    main = await quote(session, *await _most_spent(search, session, cost, checks), *sent, notes)
    proxy = search.scorer.proxy_session
    if not proxy:
        return main
    first = await quote(proxy, *await _most_spent(search, proxy, cost, 0), *sent, [])
    return replace(main, search_backend=first)


def what_leaves(search: Search, cost: Cost) -> str:
    return (
        f"in each call, up to {cost.rows or search.rows:,} of the {len(search.problem.train):,} training rows with "
        f"their labels, and up to {max(search.queries, len(search.check_queries)):,} rows without. Those come from the "
        "validation rows and, for guided, from the training rows too, so any row's features may be sent"
    )


async def _most_spent(search: Search, session: Session, cost: Cost, checks: int) -> tuple[int, int]:
    """Upper bounds on the calls and tokens of a search, and of the `checks` calls after it."""
    rows, columns = cost.rows or search.rows, search.columns
    queries = min(search.queries, len(search.problem.train) + len(search.validation))
    each = await session.price(Shape(rows, queries, columns))
    check = await session.price(Shape(rows, len(search.check_queries), columns))
    cheapest = await session.price(Shape(2 if search.chooses_size else search.rows, 1, 1))
    caps = [
        cap
        for budget in session.tracker.budgets
        for cap in (budget.calls, budget.tokens and budget.tokens // cheapest)
        if cap is not None
    ]
    calls = min([*caps, cost.calls + checks] if cost.calls is not None else caps or [search.calls + checks])
    tokens = max(0, calls - checks) * each + min(calls, checks) * check
    return calls, min([tokens, *(budget.tokens for budget in session.tracker.budgets if budget.tokens)])


async def _size_advice(search: Search) -> list[str]:
    """Say so if the table needs no search, or if the tariff charges nothing for a far larger context."""
    backend, problem = search.scorer.session.backend, search.problem
    rows, width = len(problem.labelled), len(problem.usable)
    if search.everything_fits:
        size = (
            "fits the context as it is, so it is used whole"
            if search.rows == rows
            else "is barely larger than the context"
        )
        return [f"The table {size}."]
    if search.chooses_size:
        return [f"Sizes from {search.rows:,} rows down will be tried."]
    advice = []
    if (
        backend.limits.rows
        and backend.limits.most_rows(rows, width) == rows
        and width <= (backend.limits.columns or width)
    ):
        advice.append(
            f"The whole table fits {backend.name} as it is. With max_rows={rows} and max_columns={width}, "
            "no search is needed."
        )
    larger = await same_price_rows(search.scorer.session, search.rows, rows, search.columns)
    if larger and larger >= 2 * search.rows:
        advice.append(f"A context of {larger:,} rows costs the same for each call as one of {search.rows:,}.")
    return advice
