"""Standard error: messages and the progress bar. And the exit codes of runs that can be resumed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

if TYPE_CHECKING:
    from vipcop_remote.runtime import progress as runtime

EXIT_CODES = {"interrupted": 130, "quota": 3, "backend_failed": 3}
_console = Console(stderr=True)


def say(message: str) -> None:
    """One line, shown as it is: neither markup nor control characters in it take effect."""
    _console.out("".join(letter if letter.isprintable() else " " for letter in message), highlight=False)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def show_logs() -> None:
    log = logging.getLogger("vipcop_remote")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [_Messages()], False


@contextmanager
def progress_bar() -> Iterator[Callable[["runtime.Progress"], None]]:
    """A listener for a search's progress. Away from a terminal, it prints a line for each stage."""
    columns = (SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[calls]}"))
    with Progress(
        *columns, TimeElapsedColumn(), console=_console, transient=True, disable=not _console.is_terminal
    ) as bar:
        task = bar.add_task("Preparing", total=None, calls="")

        def show(progress: "runtime.Progress") -> None:
            if not _console.is_terminal and progress.stage != bar.tasks[0].description:
                say(f"{progress.stage}...")
            calls = f"{progress.calls}{f'/{progress.most_calls}' if progress.most_calls else ''} calls"
            bar.update(
                task, description=progress.stage, completed=progress.calls, total=progress.most_calls, calls=calls
            )

        yield show
