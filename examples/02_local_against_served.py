"""Compare a local model with one behind a URL: quality, cost, and whether a search transfers from one to the other.

    python examples/02_local_against_served.py [URL]

Without a URL it starts `vipcop serve` on this machine, which needs the `serve` extra. Both models are then stand-ins,
not foundation models, and the price is made up.
"""

import subprocess
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier

from vipcop_remote import Budget, Price, compare, dry_run_compare


@contextmanager
def own_server():
    command = [sys.executable, "-m", "vipcop_remote", "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server.stderr.readline().split()[-1]
        finally:
            server.terminate()


table = pd.read_parquet(Path(__file__).parent / "data/bank.parquet").sample(15_000, random_state=0)
labels = table.pop("target")

with nullcontext(sys.argv[1]) if sys.argv[1:] else own_server() as url:
    options = {
        "backends": [ExtraTreesClassifier(30, min_samples_leaf=2), url],
        "strategies": ["guided", "ensemble"],
        "max_rows": 300,
        "budget": Budget(calls=140),
        "prices": Price(per_call=0.02),
        "monthly_rows": 1_000_000,
        "batch_rows": 2000,
    }
    print(dry_run_compare(table, labels, **options)[1], end="\n\n")
    print(compare(table, labels, **options))
