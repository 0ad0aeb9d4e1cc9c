"""A dry run's answer: what a job would cost, and what would leave the machine."""

from dataclasses import dataclass

from vipcop_remote.data.frames import some
from vipcop_remote.report.words import counted, duration, printable
from vipcop_remote.scoring.session import Session


@dataclass(frozen=True)
class CostEstimate:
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
    search_backend: "CostEstimate | None" = None
    """What the first rounds would cost and send besides, where another model answers them."""
    is_local: bool = False
    """Whether the model is known to send nothing. With no `host` either, it cannot be told."""

    def __str__(self) -> str:
        first = [*self.search_backend._lines("First on:"), ""] if self.search_backend else []
        notes = (f"Note:     {note}" for note in self.notes)
        return printable(["Dry run: nothing was uploaded or billed.", *first, *self._lines("Model:"), *notes])

    def _lines(self, title: str) -> list[str]:
        cost = f"at most {counted(self.calls, 'call')}" + (f" and {self.tokens:,} tokens" if self.tokens else "")
        lines = [f"{title:<10}{self.model}", f"Cost:     {cost}"]
        if self.least_seconds:
            lines.append(f"Time:     at least {duration(self.least_seconds)}, at the rate limit")
        if self.usage:
            lines.append(f"Account:  {self.usage}")
        if self.host:
            lines.append(f"Sends:    to {self.host}, {self.sends}")
            lines += [f"Columns:  {some(self.columns)}, as numbers without names"] if self.columns else []
        elif self.is_local:
            lines.append("Sends:    nothing for this model, which is called in this process")
        else:
            lines.append(f"Sends:    cannot tell. This model's own code is handed {self.sends}")
            lines.append("          If it calls a service, name that with host=")
        return lines


async def quote(
    session: Session, calls: int, tokens: int, sends: str, columns: list[str], notes: list[str]
) -> CostEstimate:
    backend = session.backend
    requests = {kind: count * calls for kind, count in backend.requests_per_call.items()}
    seconds = session.connection.throttle.least_seconds(requests)
    return CostEstimate(
        backend.name,
        backend.host,
        calls,
        tokens or None,
        seconds,
        sends,
        columns,
        await session.usage(),
        notes,
        is_local=backend.is_local,
    )
