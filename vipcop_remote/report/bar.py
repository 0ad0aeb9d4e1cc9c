"""The progress bar."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from rich import progress
from rich.console import Console

from vipcop_remote.scoring.progress import Progress

P = ParamSpec("P")
T = TypeVar("T")


@contextmanager
def progress_bar(console: Console) -> Iterator[Callable[[Progress], None]]:
    """A listener that draws on a terminal, and does nothing elsewhere."""
    bar = progress.Progress(
        progress.SpinnerColumn(),
        "{task.description}",
        progress.BarColumn(),
        "{task.fields[calls]}",
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
    )
    with bar:
        task = bar.add_task("Preparing", total=None, calls="")

        def show(now: Progress) -> None:
            limit = f"/{now.most_calls}" if now.most_calls else ""
            bar.update(
                task,
                description=now.stage,
                completed=now.calls,
                total=now.most_calls,
                calls=f"{now.calls}{limit} calls",
            )

        yield show


def with_bar(search: Callable[P, T]) -> Callable[P, T]:
    """The same function, drawing a bar on a terminal unless it is given a listener of its own."""

    @functools.wraps(search)
    def call(*args: P.args, **options: P.kwargs) -> T:
        if options.get("on_progress") or not (sys.stderr and sys.stderr.isatty()):
            return search(*args, **options)
        with progress_bar(Console(stderr=True)) as options["on_progress"]:
            return search(*args, **options)

    return call
