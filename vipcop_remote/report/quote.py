"""A dry run's answer: what a job would cost, and what would leave the machine."""

from dataclasses import dataclass

from vipcop_remote.backend import Shape
from vipcop_remote.data.frames import some
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import InputError
from vipcop_remote.report.text import duration, printable
from vipcop_remote.runtime.session import Session
from vipcop_remote.runtime.tariff import FEWEST_QUERIES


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

    def __str__(self) -> str:
        cost = f"at most {self.calls:,} calls" + (f" and {self.tokens:,} tokens" if self.tokens else "")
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


async def size_advice(session: Session, problem: Problem, labelled: int, rows: int, columns: int) -> list[str]:
    """Say so if the table needs no search, or if the tariff charges nothing for a far larger context."""
    backend, width = session.backend, len(problem.usable)
    if (rows, columns) == (len(problem.train), width):
        size = (
            "fits the context as it is, so it is used whole"
            if rows == labelled
            else "is barely larger than the context"
        )
        return [f"The table {size}."]

    def takes(count: int, wide: int) -> bool:
        try:
            backend.limits.check(backend.name, count, wide, 0)
        except InputError:
            return False
        return True

    advice = []
    if backend.limits.rows and takes(labelled, width):
        advice.append(
            f"The whole table fits {backend.name} as it is. With max_rows={labelled} and max_columns={width}, "
            "no search is needed."
        )
    price, larger = await session.price(Shape(rows, FEWEST_QUERIES, columns)), rows
    while price and larger < labelled and takes(trial := min(2 * larger, labelled), columns):
        if await session.price(Shape(trial, FEWEST_QUERIES, columns)) > price:
            break
        larger = trial
    if larger >= 2 * rows:
        advice.append(f"A context of {larger:,} rows costs the same for each call as one of {rows:,}.")
    return advice
