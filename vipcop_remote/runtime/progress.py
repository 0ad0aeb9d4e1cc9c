"""What a listener is told while a run goes on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    stage: str
    calls: int
    most_calls: int | None
