"""The `vipcop` command, in a process of its own."""

import contextlib
import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "vipcop_remote"]


def start(*arguments, **environment):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
    )


def vipcop(*arguments, **environment):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command,
        capture_output=True,
        text=True,
        env=os.environ | environment,
        timeout=300,
    )


@contextlib.contextmanager
def serving(*arguments, **environment):
    """The URL of a real `vipcop serve`."""
    with start("serve", "--port", 0, *arguments, **environment) as process:
        try:
            line = next(
                (line for line in process.stderr if line.startswith(("Serving", "Error"))),
                "it printed nothing",
            )
            assert line.startswith("Serving"), line
            yield line.split()[-1]
        finally:
            process.terminate()
