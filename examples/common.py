"""What the examples share: a table, and a model behind a URL."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd


def bank(rows=None):
    """The bank marketing table, shuffled, and its labels."""
    table = pd.read_parquet(Path(__file__).parent / "data/bank.parquet")
    table = table.sample(frac=1, random_state=0)[:rows]
    return table.drop(columns="target"), table["target"]


@contextmanager
def endpoint():
    """The URL on the command line, or else that of a new `vipcop serve` (the serve extra)."""
    if sys.argv[1:]:
        yield sys.argv[1]
        return
    command = [sys.executable, "-m", "vipcop_remote", "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            if not line.startswith("Serving"):
                sys.exit(line)
            yield line.split()[-1]
        finally:
            server.terminate()
