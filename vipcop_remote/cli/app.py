"""The commands, and how the process ends."""

import atexit
import gc
import os
import signal
import sys
import threading
from importlib.metadata import version
from typing import Annotated

import typer

from vipcop_remote.cli import compare, predict, report, search, serve
from vipcop_remote.cli.console import allow_any_text, outlive_the_terminal, say, show_logs
from vipcop_remote.core.threads import Hangup
from vipcop_remote.errors import VipcopError

# Typer's own tracebacks show local variables, which may hold a token.
app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
for command in (
    search.optimize,
    search.resume,
    predict.predict,
    predict.evaluate,
    predict.export,
    report.report,
    compare.compare,
    serve.serve,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"vipcop-remote {version('vipcop-remote')}")
        raise typer.Exit


@app.callback()
def _top(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find the rows and columns worth sending to a tabular foundation model, in few calls."""


def _hang_up(*_: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # both the terminal and the shell send one
    raise Hangup


def _end_tidily_on_signals() -> None:
    """As on Ctrl-C. Windows has no SIGHUP, and under nohup it stays ignored."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _hang_up)


def _run_command() -> None:
    try:
        app(prog_name="vipcop")
    except SystemExit:
        if sys.stdout:
            sys.stdout.flush()  # here, where a failure can still be reported
        raise


def main() -> None:
    _end_tidily_on_signals()
    allow_any_text()
    outlive_the_terminal()
    atexit.register(gc.freeze)  # it skips a slow garbage collection on the way out
    show_logs()
    try:
        _run_command()
    except VipcopError as error:
        say(f"Error: {error}")
        sys.exit(1)
    except OSError as error:  # such as standard output on a full disk
        say(f"Error: {error}")
        sys.stdout = None  # else Python tries to write it once more on the way out
        sys.exit(1)
    except SystemExit as ending:
        if ending.code and any(thread.name == "vipcop" for thread in threading.enumerate()):
            # An abandoned call is still in the model, and torch aborts if Python ends under it.
            os._exit(ending.code if isinstance(ending.code, int) else 1)
        raise
