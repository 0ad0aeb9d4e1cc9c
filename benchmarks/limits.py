"""A default search and 100,000 predictions behind a gateway that takes only small calls.

python -m benchmarks.limits FOLDER
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

from benchmarks.tables import read, table_paths
from tests.fakes.http import Outgoing, listening
from vipcop_remote import Limits, connect, dry_run, optimize

PREDICTIONS = 100_000
GATEWAYS = {
    "300 kB": Limits(bytes=300_000),
    "512 queries": Limits(queries=512),
    "128 queries": Limits(queries=128),
}


class Gateway:
    """Ridge regression on two classes, behind a 413 that does not say what the limit is."""

    def __init__(self, limits):
        self.limits = limits
        self.answered = []
        self.refused = []

    def respond(self, request):
        if request.method != "POST":
            return Outgoing(405, {})
        body = orjson.loads(request.body)
        too_long = len(request.body) > (self.limits.bytes or np.inf)
        if too_long or len(body["X_test"]) > (self.limits.queries or np.inf):
            self.refused.append(len(request.body))
            return Outgoing(413, b"Request Entity Too Large")
        self.answered.append(len(request.body))
        x, queries = (np.nan_to_num(np.array(body[name], float)) for name in ("X_train", "X_test"))
        scaled = [(table - x.mean(0)) / (x.std(0) + 1e-9) for table in (x, queries)]
        x, queries = (np.c_[table, np.ones(len(table))] for table in scaled)
        signs = 2.0 * np.ravel(body["y_train"]) - 1
        weights = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ signs)
        positive = 1 / (1 + np.exp(-2 * queries @ weights))
        return Outgoing(body={"prediction": np.c_[1 - positive, positive].tolist()})


def measure(frame, labels, limits, is_stated):
    gateway = Gateway(limits)
    with tempfile.TemporaryDirectory() as cache, listening(gateway.respond) as base:
        os.environ["VIPCOP_CACHE_DIR"] = cache
        backend = connect(f"{base}/predict", limits=limits if is_stated else None)
        quote = dry_run(frame, labels, backend=backend)
        result = optimize(frame, labels, backend=backend)
        search_calls = len(gateway.answered)
        new_rows = frame.sample(PREDICTIONS, replace=True, random_state=0)
        prediction_quote = result.dry_run(new_rows)
        assert len(result.predict(new_rows)) == PREDICTIONS
    check = result.summary.check
    return {
        "dry run": quote.calls,
        "search": search_calls,
        "holdout": check.rows,
        "against random": check.comparisons[0].verdict,
        "dry prediction": prediction_quote.calls,
        "prediction": len(gateway.answered) - search_calls,
        "refused": len(gateway.refused),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--table", default="bank", help="One with two classes.")
    args = parser.parse_args()
    (path,) = table_paths(args.folder, [args.table])
    frame, labels = read(path)
    records = {
        (name, "stated" if is_stated else "unknown"): measure(frame, labels, limits, is_stated)
        for name, limits in GATEWAYS.items()
        for is_stated in (True, False)
    }
    print(pd.DataFrame.from_dict(records, orient="index").to_string())


if __name__ == "__main__":
    main()
