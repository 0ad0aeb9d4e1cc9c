"""Test scores of each method on every table in a folder.

    python -m benchmarks.quality FOLDER --methods balanced vipcop:128 guided:32 guided:64:125 --keep scores.jsonl

A method is STRATEGY[:CALLS[:ROWS]]. "Raw" is the chosen context's own answer, with the likeliest class as its label.
"Delivered" is what `predict` and `predict_proba` give, after calibration.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.tables import Splits, is_regression, make_splits, model, read, table_paths
from vipcop_remote import Budget, optimize
from vipcop_remote.core.metrics import METRICS


def measure(splits: Splits, backend: Any, method: str, metric: str, seed: int, **options: Any) -> dict[str, float]:
    strategy, calls, rows, *_ = [*method.split(":"), "", ""]
    began = time.perf_counter()
    result = optimize(
        splits.x,
        splits.y,
        validation=(splits.x_val, splits.y_val),
        backend=backend,
        strategy=strategy,
        metric=metric,
        max_rows=rows if rows == "auto" else int(rows or 1000),
        budget=Budget(calls=int(calls or 32)),
        seed=seed,
        **options,
    )
    seconds, chosen = time.perf_counter() - began, METRICS[metric]
    if result.classes is None:
        raw = delivered = result.predict(splits.x_test)
    else:
        raw = result.predict_proba(splits.x_test, calibrated=False)
        delivered = result.predict_proba(splits.x_test)
        if chosen.on_labels:
            delivered = np.eye(len(result.classes))[result.predict(splits.x_test)]
    return {
        "raw": chosen(splits.y_test, raw),
        "delivered": chosen(splits.y_test, delivered),
        "calls": result.calls,
        "contexts": len(result.contexts),
        "rows": len(result.contexts[0].rows),
        "columns": len(result.columns),
        "own seconds": seconds - result.summary.spend.model_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", help="table names")
    parser.add_argument("--model", default="builtin", help=model.__doc__)
    parser.add_argument("--methods", nargs="+", default=["random", "balanced", "guided:32"])
    parser.add_argument("--metric", default="balanced_accuracy", choices=METRICS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--keep", type=Path, help="a file of scores to add to; those already in it are not rerun")
    args = parser.parse_args()
    backend, records = model(args.model), []
    kept = [json.loads(line) for line in args.keep.read_text().splitlines()] if args.keep and args.keep.exists() else []
    for path in table_paths(args.folder, args.only):
        frame, labels = read(path)
        if is_regression(labels) != (METRICS[args.metric].task == "regression"):
            continue
        for seed in args.seeds:
            splits = make_splits(frame, labels, seed)
            for method in args.methods:
                key = {"model": Path(args.model).name, "metric": args.metric, "table": path.stem}
                key |= {"seed": seed, "method": method}
                if not (record := next((each for each in kept if key.items() <= each.items()), None)):
                    record = key | measure(splits, backend, method, args.metric, seed)
                    if args.keep:
                        with args.keep.open("a") as file:
                            print(json.dumps(record), file=file)
                records.append(record)
    scores = pd.DataFrame(records).drop(columns=["model", "metric", "seed"])
    print(f"{args.metric} with {backend.backend.name}, seeds {args.seeds}")
    for method, own in scores.groupby("method", sort=False):
        table = own.drop(columns="method").groupby("table", sort=False).mean()
        table.loc["mean"] = table.mean()
        print(f"\n{method}\n{table.round(4).to_string()}")


if __name__ == "__main__":
    main()
