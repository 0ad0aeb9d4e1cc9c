"""What a listener is told while a run goes on."""

from dataclasses import dataclass

from vipcop_remote.core.context import Context


@dataclass(frozen=True)
class Progress:
    """One event of a running search, as `on_progress=` and `stream` give it.

    Attributes:
        stage: What is going on, such as "Searching" or "Checking".
        calls: The calls answered so far.
        most_calls: The budget's cap on calls, if it has one.
        contexts: The best contexts so far.
        value: The metric in the latest round, on validation rows.

    Example:
        >>> def show(progress):
        ...     print(f"{progress.stage}: {progress.calls} of {progress.most_calls} calls")
        >>> show(Progress("Searching", calls=4, most_calls=32))
        Searching: 4 of 32 calls
    """

    stage: str
    calls: int
    most_calls: int | None
    contexts: tuple[Context, ...] = ()
    value: float | None = None
