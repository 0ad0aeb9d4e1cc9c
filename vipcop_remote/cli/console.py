"""Messages and the progress bar, on standard error."""

import io
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TextIO

from rich.console import Console

from vipcop_remote.report.words import printable

if TYPE_CHECKING:
    from vipcop_remote.scoring.progress import Progress

# For the ways of stopping after which a run can be resumed.
EXIT_CODES = {"interrupted": 130, "quota": 3, "backend_failed": 3, "at_chance": 3}
_console = Console(stderr=True)


def say(message: str) -> None:
    """One line, shown as it is: neither markup nor control characters in it take effect."""
    _console.out(printable([message]), highlight=False)


class _MayVanish:
    """A stream whose failed writes are dropped."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def allow_any_text() -> None:
    """Let standard output take any label. On Windows, a pipe or a file would get cp1252.

    Those get UTF-8 in any locale. A terminal keeps its encoding, and shows what that lacks as
    an escape, as standard error does.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def outlive_the_terminal() -> None:
    """Let paid work go on if the terminal is closed. A failed write to a file is still an error."""
    if sys.stderr:
        sys.stderr = _MayVanish(sys.stderr)
    if sys.stdout and sys.stdout.isatty():
        sys.stdout = _MayVanish(sys.stdout)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def show_logs() -> None:
    log = logging.getLogger("vipcop_remote")
    log.setLevel(logging.INFO)
    log.handlers = [_Messages()]
    log.propagate = False
    warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")


@contextmanager
def progress() -> Iterator[Callable[["Progress"], None]]:
    """A listener that draws a bar, or away from a terminal prints a line for each stage."""
    from vipcop_remote.report.bar import progress_bar

    stages = {""}

    def announce(now: "Progress") -> None:
        if now.stage not in stages:
            stages.add(now.stage)
            say(f"{now.stage}...")

    with progress_bar(_console) as draw:
        yield draw if _console.is_terminal else announce
