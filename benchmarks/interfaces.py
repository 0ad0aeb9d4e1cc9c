"""Seconds for each feature through each interface, on a small and a large table with text, gaps and dates.

    python -m benchmarks.interfaces

Commands are timed as whole processes, on a CSV file, and their peak memory is shown in brackets.
"""

import argparse
import asyncio
import os
import subprocess
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

from tests.fakes.commands import COMMAND
from tests.fakes.models import messy
from vipcop_remote import ContextClassifier, acompare, aoptimize, compare, load, optimize
from vipcop_remote.strategies.registry import STRATEGIES


def timed(function, *arguments, **options):
    began = time.perf_counter()
    if asyncio.iscoroutine(outcome := function(*arguments, **options)):
        asyncio.run(outcome)
    return f"{time.perf_counter() - began:.1f}"


def command(*arguments):
    """A small process starts the command, since a child would inherit this one's peak memory."""
    peak = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, capture_output=True);"
    peak += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss // 1000)"
    began, line = time.perf_counter(), [COMMAND[0], "-c", peak, *COMMAND, *arguments]
    megabytes = subprocess.run(line, check=True, capture_output=True, text=True).stdout.strip()
    return f"{time.perf_counter() - began:.1f} ({megabytes} MB)"


def measure(rows, strategies):
    frame, labels = messy(rows, seed=7)
    frame[[f"x{at}" for at in range(14)]] = np.random.default_rng(7).normal(size=(rows, 14)).round(5)
    frame.assign(outcome=labels).to_csv("table.csv", index=False)
    table, found = ("table.csv", "--target", "outcome"), {}
    for name in strategies:
        options = {"strategy": name}
        found[name] = {
            "command": command("optimize", *table, "--strategy", name, "--out", name),
            "blocking": timed(optimize, frame, labels, **options),
            "async": timed(aoptimize, frame, labels, **options),
            "estimator": timed((model := ContextClassifier(**options)).fit, frame, labels),
        }
    run = strategies[-1]
    found["read (a dry run)"] = {"command": command("optimize", *table, "--dry-run")}
    found["resume"] = {"command": command("resume", run)}
    found["report"] = {"command": command("report", run), "blocking": timed(lambda: load(run).report())}
    found["predict"] = {
        "command": command("predict", run, "table.csv", "--out", "said.csv"),
        "blocking": timed(load(run).predict, frame),
        "async": timed(load(run).apredict, frame),
        "estimator": timed(model.predict, frame),
    }
    found["evaluate"] = {
        "command": command("evaluate", run, "table.csv"),
        "blocking": timed(load(run).evaluate, frame, labels),
        "async": timed(load(run).aevaluate, frame, labels),
    }
    found["compare"] = {
        "command": command("compare", *table),
        "blocking": timed(compare, frame, labels),
        "async": timed(acompare, frame, labels),
    }
    return pd.DataFrame(found).T.fillna("")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", nargs="+", type=int, default=[3000, 300_000])
    parser.add_argument("--strategies", nargs="+", default=list(STRATEGIES)[::-1], help="the last one's run is reused")
    args = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path.cwd())
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            print(f"{rows:,} rows by 20 columns\n{measure(rows, args.strategies).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
