"""A dry run's answer: what a job would cost, and what would leave the machine."""

from dataclasses import dataclass, replace

from vipcop_remote.backend import Shape
from vipcop_remote.data.frames import some
from vipcop_remote.report.words import counted, duration, printable
from vipcop_remote.runtime.session import Session
from vipcop_remote.runtime.tariff import same_price_rows
from vipcop_remote.search.base import Cost, Search
from vipcop_remote.search.check import BASELINES

SHRINKING = "If the model refuses a large context for its size, each smaller try is one more call, within the budget."


@dataclass(frozen=True)
class Quote:
    """Calls and tokens are the most that would be spent if nothing failed."""

    model: str
    host: str | None
    calls: int
    tokens: int | None
    """None where the backend has no tariff."""
    least_seconds: float
    """The wait that the known rate limits alone impose."""
    sends: str
    columns: list[str]
    usage: str | None
    notes: list[str]

    def plus(self, other: "Quote") -> "Quote":
        tokens = (self.tokens and self.tokens + (other.tokens or 0)) or other.tokens
        return replace(
            self, calls=self.calls + other.calls, tokens=tokens, least_seconds=self.least_seconds + other.least_seconds
        )

    def __str__(self) -> str:
        cost = f"at most {counted(self.calls, 'call')}" + (f" and {self.tokens:,} tokens" if self.tokens else "")
        lines = ["Dry run: nothing was uploaded or billed.", f"Model:    {self.model}", f"Cost:     {cost}"]
        if self.least_seconds:
            lines.append(f"Time:     at least {duration(self.least_seconds)}, at the rate limit")
        if self.usage:
            lines.append(f"Account:  {self.usage}")
        if self.host:
            lines.append(f"Sends:    to {self.host}, {self.sends}")
            lines += [f"Columns:  {some(self.columns)}, as numbers without names"] if self.columns else []
        else:
            lines.append("Sends:    nothing; the model is called in this process")
        return printable([*lines, *(f"Note:     {note}" for note in self.notes)])


async def quote(session: Session, calls: int, tokens: int, sends: str, columns: list[str], notes: list[str]) -> Quote:
    backend = session.backend
    requests = {kind: count * calls for kind, count in backend.requests_per_call.items()}
    seconds = session.line.connection.throttle.least_seconds(requests)
    return Quote(
        backend.name, backend.host, calls, tokens or None, seconds, sends, columns, await session.usage(), notes
    )


async def search_quote(search: Search, cost: Cost) -> Quote:
    problem, session = search.problem, search.session
    notes = [*problem.notes, *await _size_advice(search)]
    if search.everything_fits:
        return await quote(session, 0, 0, "nothing, since there is no search", [], notes)
    if cost.rows:
        notes.append(SHRINKING)
    if search.scout:
        scout = search.scout.backend
        notes.append(f"The first rounds go to {scout.name}{f', on {scout.host}' if scout.host else ''}.")
    if cost.calls is None and not any(budget.calls or budget.tokens for budget in session.account.budgets):
        notes.append("Only time is capped, so the number of calls is a guess. Cap the calls to be sure of the cost.")
    calls, tokens = await _most_spent(search, cost, len(BASELINES) + (search.earlier.calls if search.earlier else 0))
    return await quote(
        session, calls, tokens, what_leaves(search, cost), [problem.columns[at].name for at in problem.usable], notes
    )


def what_leaves(search: Search, cost: Cost) -> str:
    return (
        f"in each call, up to {cost.rows or search.rows:,} of the {len(search.problem.train):,} training rows with "
        f"their labels, and up to {max(search.queries, len(search.check_queries)):,} rows without. Those come from the "
        "validation rows and, for guided, from the training rows too, so any row's features may be sent"
    )


async def _most_spent(search: Search, cost: Cost, baselines: int) -> tuple[int, int]:
    """Upper bounds on the calls and tokens of a search and its check."""
    session, rows, columns = search.session, cost.rows or search.rows, search.columns
    queries = min(search.queries, len(search.problem.train) + len(search.validation))
    each = await session.price(Shape(rows, queries, columns))
    check = await session.price(Shape(rows, len(search.check_queries), columns))
    cheapest = await session.price(Shape(2 if search.chooses_size else search.rows, 1, 1))
    caps = [
        cap
        for budget in session.account.budgets
        for cap in (budget.calls, budget.tokens and budget.tokens // cheapest)
        if cap is not None
    ]
    checks = cost.contexts + baselines
    calls = min([*caps, cost.calls + checks] if cost.calls is not None else caps or [search.calls + checks])
    tokens = max(0, calls - checks) * each + min(calls, checks) * check
    return calls, min([tokens, *(budget.tokens for budget in session.account.budgets if budget.tokens)])


async def _size_advice(search: Search) -> list[str]:
    """Say so if the table needs no search, or if the tariff charges nothing for a far larger context."""
    backend, problem = search.session.backend, search.problem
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
    larger = await same_price_rows(search.session, search.rows, rows, search.columns)
    if larger and larger >= 2 * search.rows:
        advice.append(f"A context of {larger:,} rows costs the same for each call as one of {search.rows:,}.")
    return advice
