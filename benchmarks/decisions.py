"""The coverage of 90% intervals, calibration at the top, and what costs save.

python -m benchmarks.decisions FOLDER

FOLDER holds california_housing, health_spend, hotel_rates and credit as Parquet files, at any depth,
each with its label in `target`. The test rows are the latest fifth, a fifth of the groups, or any fifth.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.jobs import CONTEXT, JOBS, split
from benchmarks.tables import model
from vipcop_remote import VipcopWarning, optimize

REGRESSIONS = ("california_housing", "health_spend", "hotel_rates")
TOP_SHARE = 0.02
COST_OF_A_DEFAULT = 10


def coverage(result, x, y):
    low, high = result.predict_interval(x, 0.9).T
    is_covered = (low <= y) & (y <= high)
    quarters = np.array_split(result.predict(x).argsort(), 4)
    by_quarter = {f"quarter {number}": is_covered[rows].mean() for number, rows in enumerate(quarters, 1)}
    return {"coverage": is_covered.mean(), **by_quarter, "width": (high - low).mean()}


def measure_intervals(folder, name, backend, seed):
    """After a search; for 1,000 rows that fit whole; and with time, after calibrating on newer rows."""
    roles = JOBS[name]
    x, y, x_test, y_test = split(folder, name, seed)
    options = {"backend": backend, "task": "regression", "seed": seed, **roles, **CONTEXT}
    result = optimize(x, y, **options)
    yield "searched", coverage(result, x_test, y_test)

    if "time" in roles:
        half = len(y_test) // 2
        anew = result.conformalize(x_test[:half], y_test[:half])
        yield "conformalized on half the test rows", coverage(anew, x_test[half:], y_test[half:])
    else:
        few = np.random.default_rng(seed).permutation(len(y))[: CONTEXT["max_rows"]]
        yield "whole", coverage(optimize(x.iloc[few], y[few], **options), x_test, y_test)


def measure_credit(folder, backend, seed):
    x, y, x_test, y_test = split(folder, "credit", seed)

    def cost_of(flags):
        return np.where(y_test == 1, COST_OF_A_DEFAULT * ~flags, flags).mean()

    default = optimize(x, y, backend=backend, seed=seed, **CONTEXT)
    risks = default.predict_proba(x_test)[:, 1]
    top = risks.argsort()[-int(TOP_SHARE * len(risks)) :]
    costed = optimize(x, y, backend=backend, seed=seed, costs={1: COST_OF_A_DEFAULT}, **CONTEXT)
    return {
        "top 2%: predicted": risks[top].mean(),
        "observed": y_test[top].mean(),
        "cost: default": cost_of(default.predict(x_test) == 1),
        "with its best threshold": cost_of(risks > 1 / (1 + COST_OF_A_DEFAULT)),
        "with costs": cost_of(costed.predict(x_test) == 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="builtin", help=model.__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    backend = model(args.model)
    warnings.simplefilter("ignore", VipcopWarning)

    intervals = {
        (name, run, seed): figures
        for name in REGRESSIONS
        for seed in args.seeds
        for run, figures in measure_intervals(args.folder, name, backend, seed)
    }
    print(pd.DataFrame(intervals).T.sort_index().round(3).to_string(), end="\n\n", flush=True)
    credit = pd.DataFrame({seed: measure_credit(args.folder, backend, seed) for seed in args.seeds}).T
    credit.loc["mean"] = credit.mean()
    print(credit.round(3).to_string())


if __name__ == "__main__":
    main()
