"""A dry run's answer: what a run would cost, and what would leave the machine."""

import math
from dataclasses import dataclass

from vipcop_remote.data.frames import some
from vipcop_remote.report.words import counted, duration, printable
from vipcop_remote.scoring.budget import Amount
from vipcop_remote.scoring.capacity import has_unknown_limits
from vipcop_remote.scoring.session import Session

_WITH_NAMES = "with their names, the text of their categories, and the target's name and labels"


def money(amount: float) -> str:
    """To the cent, or to two digits where that would hide it.

    >>> money(1234.5), money(0.00042)
    ('1,234.50', '0.00042')
    """
    if not amount or amount >= 0.1:
        return f"{amount:,.2f}"
    return f"{amount:.{1 - math.floor(math.log10(amount))}f}"


@dataclass(frozen=True)
class CostEstimate:
    """What `dry_run` returns. `print` gives it in words.

    Attributes:
        model: The model's name.
        host: Where the data would go, if that is known.
        calls: The most that would be spent if nothing failed.
        tokens: The same in tokens, or None where the backend states no prices.
        least_seconds: The wait that the known rate limits alone impose.
        sends: What would be sent, in words.
        columns: The columns whose cells would be sent.
        usage: What is left of the account's allowance, if the service says.
        notes: Advice, and remarks on the table.
        search_backend: The estimate for the model that answers the first rounds, if there is one.
        is_local: Whether the model is known to send nothing. If not, and there is no `host`
            either, nobody can tell.
        sends_names: Whether the model gets names and text, and not just numbers.
        tokens_left: What is left of the account's tightest allowance, if the service says.
        cost: The most that would be spent, in the currency of `prices`. None without them.
        usual_calls: Set where a service has not said how large a call may be: the most that would
            be spent unless it refuses large calls. If that is `calls` too, a refusal adds calls,
            as far as the budget allows.
    """

    model: str
    host: str | None
    calls: int
    tokens: int | None
    least_seconds: float
    sends: str
    columns: list[str]
    usage: str | None
    notes: list[str]
    search_backend: "CostEstimate | None" = None
    is_local: bool = False
    sends_names: bool = False
    tokens_left: int | None = None
    cost: float | None = None
    usual_calls: int | None = None

    @property
    def shortfall(self) -> str | None:
        """A warning, if the account's allowance does not cover this."""
        if not self.tokens or self.tokens_left is None or self.tokens <= self.tokens_left:
            return None
        return (
            f"This may take {self.tokens:,} tokens of {self.model}, which exceeds the "
            f"{max(0, self.tokens_left):,} left of the account's allowance. It would stop when they run out."
        )

    def __str__(self) -> str:
        lines = ["Dry run: nothing was uploaded or billed."]
        if self.search_backend:
            lines += [*self.search_backend._lines("First on:"), ""]
        lines += self._lines("Model:")
        lines += [f"Note:     {note}" for note in self.notes]
        return printable(lines)

    def _lines(self, title: str) -> list[str]:
        cost = f"at most {counted(self.calls, 'call')}"
        if self.tokens:
            cost += f" and {self.tokens:,} tokens"
        if self.cost is not None:
            cost += f", which is {money(self.cost)} at your prices"
        if self.usual_calls == self.calls:
            cost += ", unless the service refuses calls this large"
        elif self.usual_calls:
            cost += f"; no more than {self.usual_calls:,} unless the service refuses large calls"
        lines = [f"{title:<10}{self.model}", f"Cost:     {cost}"]
        if self.least_seconds:
            lines.append(f"Time:     at least {duration(self.least_seconds)}, at the rate limit")
        if self.usage:
            lines.append(f"Account:  {self.usage}")
        if self.shortfall:
            lines.append(f"Warning:  {self.shortfall}")
        if self.host:
            lines.append(f"Sends:    to {self.host}, {self.sends}")
            if self.columns:
                form = _WITH_NAMES if self.sends_names else "as numbers without names"
                lines.append(f"Columns:  {some(self.columns)}, {form}")
        elif self.is_local:
            lines.append("Sends:    nothing for this model, which is called in this process")
        else:
            lines.append(f"Sends:    cannot tell. This model's own code is handed {self.sends}")
            lines.append("          If it calls a service, name that with host=")
        return lines


async def cost_estimate(
    session: Session,
    most: Amount,
    sends: str,
    columns: list[str],
    notes: list[str],
) -> CostEstimate:
    """The estimate for spending `most` on this session's model."""
    backend = session.backend
    requests = {kind: count * most.calls for kind, count in backend.requests_per_call.items()}
    return CostEstimate(
        model=backend.name,
        host=backend.host,
        calls=most.calls,
        tokens=most.tokens or None,
        least_seconds=session.connection.throttle.least_seconds(requests),
        sends=sends,
        columns=columns,
        usage=await session.usage(),
        notes=notes,
        is_local=backend.is_local,
        sends_names=backend.reads_names,
        tokens_left=await session.allowance(),
        usual_calls=most.calls if most.calls and has_unknown_limits(backend) else None,
    )
