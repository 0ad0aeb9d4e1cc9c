"""What `max_rows="auto"` saves on a service that bills by the cell.

python -m benchmarks.cells FOLDER [--tables bank credit] [--seeds 3] [--calls N]

The service is the tests' imitation of SAP RPT 1.6, with kernel ridge regression behind it, so the
scores are not RPT's. A full context has 2,048 rows and every column. The cells are those that the
service billed for 100,000 predictions, and the AUROC is on a fifth of the table that no search saw.
"""

import argparse
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks.tables import read, table_paths
from tests.fakes.rpt import LIMITS, Rpt
from vipcop_backends.local.builtin import kernel_ridge
from vipcop_remote import Budget, VipcopWarning, optimize

PREDICTIONS = 100_000
FULL_ROWS, _, _ = LIMITS["sap-rpt-1.6"]
CONTEXTS = {
    "auto": {"max_rows": "auto"},
    "full, random": {"max_rows": FULL_ROWS, "strategy": "random"},
    "full, class-balanced": {"max_rows": FULL_ROWS, "strategy": "balanced"},
    "full, searched": {"max_rows": FULL_ROWS},
}


def new_rows(frame, seed):
    """Rows to be billed for. Each column is drawn by itself, so that a cache finds few repeats."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame({name: rng.choice(frame[name].to_numpy(), PREDICTIONS) for name in frame})


def indifferent(request):
    """A model for when only the bill matters."""
    return np.full((len(request.queries), 2), 0.5)


def measure(path, seed, calls, context):
    frame, labels = read(path)
    x, x_test, y, y_test = train_test_split(frame, labels, test_size=0.2, stratify=labels, random_state=seed)
    with Rpt(model=kernel_ridge) as service, tempfile.TemporaryDirectory() as cache:
        os.environ["VIPCOP_CACHE_DIR"] = cache
        options = {"budget": Budget(calls=calls) if calls else None, "seed": seed, **CONTEXTS[context]}
        result = optimize(x, y, backend=service.connect(), **options)
        search_cells = service.cells
        auroc = roc_auc_score(y_test == result.classes[1], result.predict_proba(x_test)[:, 1])
        service.model = indifferent
        service.cells = 0
        result.predict_proba(new_rows(x_test, seed))
    return {
        "table": path.stem,
        "context": context,
        "seed": seed,
        "rows": len(result.rows),
        "columns": len(result.columns),
        "auroc": auroc,
        "million cells to search": search_cells / 1e6,
        "million cells to predict": service.cells / 1e6,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", default=["bank", "credit"])
    parser.add_argument("--contexts", nargs="+", default=list(CONTEXTS), choices=CONTEXTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--calls", type=int, help="by default, the budget that a search sets itself")
    args = parser.parse_args()
    warnings.simplefilter("ignore", VipcopWarning)
    rows = pd.DataFrame(
        measure(path, seed, args.calls, context)
        for path in table_paths(args.folder, args.tables)
        for context in args.contexts
        for seed in range(args.seeds)
    )
    print(rows.round(4).to_string(index=False), end="\n\n")
    print(rows.drop(columns="seed").groupby(["table", "context"]).mean().round(4).to_string())


if __name__ == "__main__":
    main()
