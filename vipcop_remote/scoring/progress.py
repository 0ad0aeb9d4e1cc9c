"""What a listener is told while a run goes on."""

from dataclasses import dataclass

from vipcop_remote.core.context import Context


@dataclass(frozen=True)
class Progress:
    stage: str
    calls: int
    """Those answered so far."""
    most_calls: int | None
    contexts: tuple[Context, ...] = ()
    """The best plan so far."""
    value: float | None = None
    """The metric in the latest round, on validation rows."""
