"""Test scores of each strategy on every table in a folder.

    python -m benchmarks.quality FOLDER --methods random balanced vipcop:645 guided:32

"Raw" is the chosen context's own answer, with the likeliest class as its label. "Delivered" is what `predict` and
`predict_proba` give, after calibration.
"""

import argparse
import asyncio
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.tables import Splits, is_regression, make_splits, model, read, table_paths
from vipcop_remote import Budget, aoptimize
from vipcop_remote.metrics import METRICS


async def measure(splits: Splits, backend: Any, method: str, metric: str, seed: int, rows: int) -> dict[str, float]:
    strategy, _, calls = method.partition(":")
    began = time.perf_counter()
    result = await aoptimize(
        splits.x,
        splits.y,
        validation=(splits.x_val, splits.y_val),
        backend=backend,
        strategy=strategy,
        metric=metric,
        max_rows=rows,
        budget=Budget(calls=int(calls or 32)),
        seed=seed,
    )
    seconds, chosen = time.perf_counter() - began, METRICS[metric]
    if result.classes is None:
        raw = delivered = await result.apredict(splits.x_test)
    else:
        raw = await result.apredict_proba(splits.x_test, calibrated=False)
        delivered = await result.apredict_proba(splits.x_test)
        if chosen.on_labels:
            delivered = np.eye(len(result.classes))[await result.apredict(splits.x_test)]
    scores = {"raw": chosen(splits.y_test, raw), "delivered": chosen(splits.y_test, delivered)}
    return {**scores, "calls": result.calls, "seconds": seconds}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", help="table names")
    parser.add_argument("--model", default="builtin", help=model.__doc__)
    parser.add_argument("--methods", nargs="+", default=["random", "balanced", "guided:32"], help="STRATEGY[:CALLS]")
    parser.add_argument("--metric", default="balanced_accuracy", choices=METRICS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--rows", type=int, default=1000)
    args = parser.parse_args()
    backend, records = model(args.model), []
    for path in table_paths(args.folder, args.only):
        frame, labels = read(path)
        if is_regression(labels) != (METRICS[args.metric].task == "regression"):
            continue
        for seed in args.seeds:
            splits = make_splits(frame, labels, seed)
            for method in args.methods:
                scores = await measure(splits, backend, method, args.metric, seed, args.rows)
                records.append({"table": path.stem, "method": method, **scores})
    table = pd.DataFrame(records).pivot_table(index="table", columns="method", sort=False)
    table.loc["mean"] = table.mean()
    print(f"{args.metric} with {backend.backend.name}, seeds {args.seeds}\n{table.round(3).to_string()}")


if __name__ == "__main__":
    asyncio.run(main())
