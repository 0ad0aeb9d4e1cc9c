"""Standard error: messages and the progress bar. And the exit codes of runs that can be resumed."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console

from vipcop_remote.report.words import printable

if TYPE_CHECKING:
    from vipcop_remote.runtime.progress import Progress

EXIT_CODES = {"interrupted": 130, "quota": 3, "backend_failed": 3}
_console = Console(stderr=True)


def say(message: str) -> None:
    """One line, shown as it is: neither markup nor control characters in it take effect."""
    _console.out(printable([message]), highlight=False)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def show_logs() -> None:
    log = logging.getLogger("vipcop_remote")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [_Messages()], False
    warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")


@contextmanager
def progress() -> Iterator[Callable[["Progress"], None]]:
    """A listener for a search's progress. Away from a terminal, it prints a line for each stage."""
    from vipcop_remote.report.bar import progress_bar

    stages = {""}

    def announce(now: "Progress") -> None:
        if now.stage not in stages:
            stages.add(now.stage)
            say(f"{now.stage}...")

    with progress_bar(_console) as draw:
        yield draw if _console.is_terminal else announce
