"""Sizing a search where one context takes several calls.

That is so where a call holds fewer queries than the final check has, or fewer classes than the
table. Strategies go on counting contexts. Here the budget, which counts calls, is turned into them.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import orjson

from vipcop_remote.backend import Backend, Shape
from vipcop_remote.core.context import Ints
from vipcop_remote.core.schema.columns import categorical_positions
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.problem import Problem
from vipcop_remote.scoring.budget import Amount, Budget
from vipcop_remote.scoring.fitting import body_of, may_exceed
from vipcop_remote.scoring.pending import PendingRequest, names_of
from vipcop_remote.scoring.pricing import search_queries
from vipcop_remote.scoring.session import Session
from vipcop_remote.search.default_budget import (
    ROUND_QUERIES,
    SPARE_DRAWS,
    USEFUL_CONTEXTS,
    calls_in_round,
    size_default_budget,
)
from vipcop_remote.search.sampling import stratified
from vipcop_remote.search.state import Search

CALLS_A_PIECE = 32  # a round's queries get one more call for each this many in the budget
FEWEST_CONTEXTS = 4  # one round; the holdout is cut before the search gets less
CHECK_SHARE = 2 / 3  # of a budget that is too small for the whole holdout
CONTEXT_SHARE = 2 / 3  # of a body, where the size of a context is ours to choose
FEWEST_ROWS = 50  # if even these do not fit, an error serves better than a useless context
ROWS_FOR_WIDTHS = 50


@dataclass(frozen=True)
class Spanned:
    """How a search shares its budget.

    Attributes:
        holdout: The rows for the final check.
        search_contexts: The contexts that the strategy can try.
        check_contexts: Those that are held back for the final check.
        notes: Sentences for the report and the dry run.
    """

    holdout: Ints
    search_contexts: int
    check_contexts: int
    notes: list[str]


async def context_cost(session: Session, problem: Problem, shape: Shape) -> Amount:
    """The calls and tokens for asking one context of this size about this many rows."""
    cost = await session.cost([await _typical(session, problem, shape)])
    return cost if cost.calls else Amount(1, await session.price(shape))


async def capped_queries(session: Session, problem: Problem, rows: int, columns: int) -> int | None:
    """The queries that fit one call, if that is fewer than the final check would ask about."""
    wanted = _most_check_queries(problem)
    if not wanted:
        return None
    room = await session.room(await _typical(session, problem, Shape(rows, wanted, columns)))
    return room if 0 < room < wanted else None


async def prepare_budget(session: Session, problem: Problem, rows: int, columns: int, contexts: int) -> None:
    """Size a default budget for contexts of this size, of which the check tries `contexts`."""
    queries = _most_check_queries(problem)
    if session.tracker.is_default and queries:
        in_check = await _typical(session, problem, Shape(rows, queries, columns))
        await size_default_budget(session, in_check, _holdout_size(problem), contexts)


async def round_queries(session: Session, problem: Problem, rows: int, columns: int) -> int | None:
    """The rows to ask about in a round, as a whole number of calls. None where no cap binds."""
    room = await capped_queries(session, problem, rows, columns)
    if room is None:
        return None
    in_a_call = min(room, await search_queries(session, rows, columns))
    if in_a_call < room:
        return in_a_call
    calls = round(ROUND_QUERIES / room)
    budgets = _hard_caps(session)
    if session.tracker.is_default:  # it allows for these calls, unless it has been kept small
        calls = min(calls_in_round(room), (budgets.pop(0).calls or 0) // USEFUL_CONTEXTS - 1)
    for budget in budgets:
        calls = min(calls, budget.calls // CALLS_A_PIECE if budget.calls else calls)
    return room * max(1, calls)


async def fitting_rows(session: Session, problem: Problem, wanted: int, columns: int) -> int:
    """As many of the `wanted` context rows as leave a fair part of a body for the queries."""
    learned = session.connection.capacity.learned
    most_bytes = min(
        filter(None, (session.backend.limits.bytes, learned.bytes or learned.refused_context)),
        default=None,
    )
    rows = min(wanted, len(problem.labelled))
    request = await _typical(session, problem, Shape(rows, 1, min(columns, len(problem.usable))))
    if not most_bytes or not may_exceed(request, int(CONTEXT_SHARE * most_bytes)):
        return wanted
    share = CONTEXT_SHARE * most_bytes / (await body_of(session.backend, request)).least
    return wanted if share >= 1 else min(wanted, max(FEWEST_ROWS, request.classes, int(share * rows)))


async def share_budget(
    session: Session,
    problem: Problem,
    in_round: Shape,
    holdout: Ints,
    check_contexts: int,
    most_contexts: int,
) -> Spanned | None:
    """Share the budget between the search and its check. None where a context is one call.

    A default budget is raised if need be, up to its ceiling. Past that, the holdout is cut.

    Args:
        session: The main model's.
        problem: The typed and split table.
        in_round: The size of a context and of its queries in a round.
        holdout: The rows for the final check where no cap binds.
        check_contexts: Those of the check's first round.
        most_contexts: What to plan for if only time is capped.
    """
    is_capped = await capped_queries(session, problem, in_round.rows, in_round.columns)
    costs = _Costs(session, problem, in_round)
    ask = await context_cost(session, problem, in_round)
    if not is_capped and ask.calls == 1:
        return None
    notes = []
    # A comparison has its own holdout, and tries only its one plan on it.
    if is_capped and check_contexts > 1:
        whole = _holdout_size(problem)
        count = await costs.affordable_holdout(whole, ask, check_contexts)
        holdout = stratified(problem.holdout, count, problem.strata, np.random.default_rng(0))
        if count < whole:
            needed = await costs.calls_for_whole_holdout(check_contexts)
            notes.append(
                f"The budget covers a final check on {count:,} of the {whole:,} holdout rows. "
                f"About {needed:,} calls would cover them all."
            )
    check = await costs.check(len(holdout))
    _raise_default_budget(session, ask, check, check_contexts)
    notes.insert(0, _explained(session, ask, check))

    budgets = [session.tracker.budget]
    ask_share = _share(ask, budgets)
    check_share = _share(check, budgets)
    if not ask_share:
        return Spanned(holdout, most_contexts, check_contexts, notes)
    if check_contexts > 1:
        spare = (1 - USEFUL_CONTEXTS * ask_share) / check_share - check_contexts
        check_contexts += min(max(0, _floor(spare)), SPARE_DRAWS)
    search_contexts = max(0, _floor((1 - check_contexts * check_share) / ask_share))
    return Spanned(holdout, search_contexts, check_contexts, notes)


async def check_cost(search: Search, further_contexts: int, spare_calls: int) -> Amount:
    """What to hold back for the final check, by what is now known of the service's limits."""
    session = search.scorer.session
    shape = Shape(search.rows, len(search.check_queries), search.columns)
    check = await context_cost(session, search.problem, shape)
    contexts = search.check_calls + further_contexts
    if session.has_learned_limits:  # the default budget was set without them
        ask = await context_cost(session, search.problem, shape._replace(queries=search.queries))
        _raise_default_budget(session, ask, check, search.check_calls)
    spare_tokens = spare_calls * math.ceil(check.tokens / check.calls)
    return Amount(contexts * check.calls + spare_calls, contexts * check.tokens + spare_tokens)


def _raise_default_budget(session: Session, ask: Amount, check: Amount, check_contexts: int) -> None:
    """Make a default budget allow for a limit that only a refusal showed.

    It stays as it is, as long as it covers a short search and the first round of the check.
    """
    learned = session.connection.capacity.learned
    first_round = check_contexts * check.calls
    short_search = USEFUL_CONTEXTS // 2 * ask.calls + first_round
    if not (learned.bytes or learned.queries) or short_search < (session.tracker.budget.calls or 0):
        return
    session.raise_default_budget(USEFUL_CONTEXTS * ask.calls + first_round + SPARE_DRAWS * check.calls)


@dataclass(frozen=True)
class _Costs:
    session: Session
    problem: Problem
    in_round: Shape

    async def check(self, holdout_rows: int) -> Amount:
        """The cost of one context in the final check."""
        queries = min(len(self.problem.validation), self.in_round.queries) + holdout_rows
        return await context_cost(self.session, self.problem, self.in_round._replace(queries=queries))

    async def calls_for_whole_holdout(self, contexts: int) -> int:
        """With a useful search, whose rounds grow with the budget."""
        in_round = self.in_round._replace(queries=max(self.in_round.queries, ROUND_QUERIES))
        ask = await context_cost(self.session, self.problem, in_round)
        check = await replace(self, in_round=in_round).check(_holdout_size(self.problem))
        return USEFUL_CONTEXTS * ask.calls + contexts * check.calls

    async def affordable_holdout(self, whole: int, ask: Amount, contexts: int) -> int:
        budgets = _hard_caps(self.session)
        check_share = contexts * _share(await self.check(whole), budgets)
        if check_share + FEWEST_CONTEXTS * _share(ask, budgets) <= 1:
            return whole
        room = await capped_queries(self.session, self.problem, self.in_round.rows, self.in_round.columns)
        assert room
        validation = min(len(self.problem.validation), self.in_round.queries)
        calls = _floor(math.ceil((validation + whole) / room) * CHECK_SHARE / check_share)
        return min(whole, max(calls * room - validation, min(room, validation)))


def _explained(session: Session, ask: Amount, check: Amount) -> str:
    learned = session.connection.capacity.learned
    limits = "the model's limits"
    if learned.bytes or learned.queries:
        limits = "a limit that the service's refusals showed (--limits or limits= overrides it)"
    text = f"To keep to {limits}, a context takes {check.calls:,} calls in the final check"
    text += f" and {ask.calls:,} in a round."
    if session.tracker.is_default:
        text += f" The default budget is {session.tracker.budget.calls:,} calls."
    return text


def _most_check_queries(problem: Problem) -> int:
    return min(len(problem.validation), Backend.query_rows) + _holdout_size(problem)


def _holdout_size(problem: Problem) -> int:
    return min(len(problem.holdout), Backend.query_rows)


def _hard_caps(session: Session) -> list[Budget]:
    """The budgets that cannot grow, and the most that a default one can grow to."""
    return [session.most_budget, *session.tracker.budgets[1:]]


def _share(cost: Amount, budgets: list[Budget]) -> float:
    """The largest part of any cap that this cost takes. 0 if nothing but time is capped."""
    shares = [cost.calls / budget.calls for budget in budgets if budget.calls]
    shares += [cost.tokens / budget.tokens for budget in budgets if budget.tokens]
    return max(shares, default=0)


def _floor(number: float) -> int:
    return math.floor(round(number, 6))  # 15.999999999 contexts are 16


async def _typical(session: Session, problem: Problem, shape: Shape) -> PendingRequest:
    """A request of this size, with every class and with the columns that take the most bytes."""
    rows = _spread(problem.train, shape.rows)
    queries = _spread(problem.labelled, shape.queries)
    learned = session.connection.capacity.learned
    columns = problem.usable
    if session.backend.limits.bytes or learned.bytes or learned.refused_context:
        columns = await off_loop(_widest_first, problem)
    columns = columns[: shape.columns]
    y = problem.y[rows]
    if problem.classes is not None:
        y = np.resize(np.flatnonzero(np.bincount(problem.y[problem.train])), shape.rows)
    records = [problem.columns[position] for position in columns]
    return PendingRequest(
        key="typical",
        shape=shape,
        y=y,
        n_classes=None if problem.classes is None else len(problem.classes),
        categorical=categorical_positions(records),
        tables=lambda: (problem.cells(rows, columns), problem.cells(queries, columns)),
        names=names_of(records, problem.target, problem.classes),
    )


def _spread(rows: Ints, count: int) -> Ints:
    return rows[np.linspace(0, len(rows) - 1, count).astype(int)]


def _widest_first(problem: Problem) -> Ints:
    sample = problem.cells(_spread(problem.train, ROWS_FOR_WIDTHS), problem.usable)
    widths = [len(orjson.dumps(column.tolist())) for column in sample.T]
    return problem.usable[np.argsort(widths, kind="stable")[::-1]]
