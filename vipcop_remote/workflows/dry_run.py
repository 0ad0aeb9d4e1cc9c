"""What a search would cost and send, worked out from its budget and the backend's prices."""

import math
from dataclasses import replace

import numpy as np

from vipcop_remote.backend import Shape
from vipcop_remote.report.cost_estimate import CostEstimate, cost_estimate
from vipcop_remote.scoring.budget import NOTHING, Amount
from vipcop_remote.scoring.capacity import has_unknown_limits
from vipcop_remote.scoring.session import Session
from vipcop_remote.search.check import BASELINES, MOST_DRAWS
from vipcop_remote.search.plan import Cost
from vipcop_remote.search.spanning import capped_queries, context_cost
from vipcop_remote.search.state import Search

_SHRINKING = "If the model refuses a large context for its size, each smaller try is one more call, within the budget."
_ONLY_TIME = "Only time is capped, so the number of calls is a guess. Cap the calls to be sure of the cost."
_UNKNOWN_LIMITS = "This service has not said how large a call may be. Its limits, or a budget, pin the cost down."


async def estimate_model(
    session: Session,
    search: Search,
    cost: Cost,
    most: Amount,
    notes: list[str],
) -> CostEstimate:
    """One model's estimate, in a search or a comparison. It would spend `most` at most."""
    problem = search.problem
    queries = await capped_queries(session, problem, search.rows, search.columns)
    queries = queries or max(search.queries, len(search.check_queries))
    sends = (
        f"in each call, up to {cost.rows or search.rows:,} of the {len(problem.train):,} training "
        f"rows with their labels, and up to {queries:,} rows without. Those come from the "
        "validation rows and, for guided, from the training rows too, so any row's features may "
        "be sent"
    )
    if search.largest and session is not search.scorer.proxy_session:
        rows = min(search.largest.rows, len(problem.original_train))
        sends += f". The final check also tries one context of {replace(search.largest, rows=rows)}"
    # The baselines may hold columns that the search itself leaves to the learned ones.
    positions = np.union1d(problem.usable, problem.without_synthetic().usable)
    columns = [problem.columns[position].name for position in positions]
    if cost.rows:
        notes = [*notes, _SHRINKING]
    return await cost_estimate(session, most, sends, columns, notes)


async def estimate_search(search: Search, cost: Cost) -> CostEstimate:
    """The estimate for the main model, with the proxy backend's inside it."""
    session = search.scorer.session
    notes = [*search.problem.notes, *search.notes]
    if search.chooses_size:
        notes.append(f"Sizes from {search.rows:,} rows down will be tried.")
    if search.everything_fits:
        sends = "nothing now, since there is no search. A prediction sends the whole context"
        return await cost_estimate(session, NOTHING, sends, [], notes)
    is_capped = any(budget.calls or budget.tokens for budget in session.tracker.budgets)
    if cost.calls is None and not is_capped:
        notes.append(_ONLY_TIME)

    check_calls = cost.contexts + MOST_DRAWS * len(BASELINES)
    if search.earlier:
        check_calls += search.earlier.calls
    if search.largest:
        check_calls += 1
    estimate = await _estimate_with_ceiling(session, search, cost, check_calls, notes)
    proxy = search.scorer.proxy_session
    if not proxy:
        return estimate
    proxy_estimate = await _estimate_with_ceiling(proxy, search, cost, check_calls=0, notes=[])
    return replace(estimate, search_backend=replace(proxy_estimate, notes=[]))


async def _estimate_with_ceiling(
    session: Session,
    search: Search,
    cost: Cost,
    check_calls: int,
    notes: list[str],
) -> CostEstimate:
    """Where the limits are unknown, a context may take many calls. Only the budget bounds them."""
    usual = await _most_spent(search, session, cost, check_calls)
    estimate = await estimate_model(session, search, cost, usual, notes)
    budgets = [session.tracker.ceiling, *session.tracker.budgets[1:]]
    calls = min((budget.calls for budget in budgets if budget.calls), default=0)
    if not has_unknown_limits(session.backend) or not calls:
        return estimate
    if calls <= usual.calls:
        return replace(estimate, usual_calls=None)
    price = await session.price(Shape(cost.rows or search.rows, len(search.check_queries), search.columns))
    token_caps = [budget.tokens for budget in budgets if budget.tokens]
    tokens = min([usual.tokens + (calls - usual.calls) * price, *token_caps])
    notes = [*estimate.notes, _UNKNOWN_LIMITS]
    return replace(estimate, calls=calls, tokens=tokens or None, notes=notes)


async def _most_spent(search: Search, session: Session, cost: Cost, check_calls: int) -> Amount:
    """An upper bound on what a search and its final check spend on this session."""
    budgets = session.tracker.budgets
    rows = cost.rows or search.rows
    queries = min(search.queries, len(search.problem.train) + len(search.validation))
    in_round = await context_cost(session, search.problem, Shape(rows, queries, search.columns))
    check_shape = Shape(rows, len(search.check_queries), search.columns)
    in_check = await context_cost(session, search.problem, check_shape)
    search_price = math.ceil(in_round.tokens / in_round.calls)
    check_price = math.ceil(in_check.tokens / in_check.calls)
    check_calls *= in_check.calls
    lowest_price = await session.price(Shape(2 if search.chooses_size else search.rows, 1, 1))

    token_caps = [budget.tokens for budget in budgets if budget.tokens]
    call_caps = [budget.calls for budget in budgets if budget.calls]
    call_caps += [tokens // lowest_price for tokens in token_caps]
    if cost.calls is not None:
        call_caps.append(cost.calls * in_round.calls + check_calls)
    calls = min(call_caps, default=search.calls * in_round.calls + check_calls)
    tokens = max(0, calls - check_calls) * search_price + min(calls, check_calls) * check_price
    if search.largest and check_calls:
        rows = min(search.largest.rows, len(search.problem.original_train))
        shape = Shape(rows, len(search.check_queries), search.largest.columns)
        largest = await context_cost(session, search.problem, shape)
        tokens += max(0, largest.tokens - in_check.tokens)
    return Amount(calls, min([tokens, *token_caps]))
