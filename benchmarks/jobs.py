"""How much of the gap from a uniform context to boosting on the whole table each method closes.

    python -m benchmarks.jobs FOLDER --methods default routed --seeds 0 1 2 --keep scores.jsonl

FOLDER holds the nine tables as Parquet files, at any depth, each with its label in `target`. They go to
`optimize` as they are, with the default metric. The test rows are the latest fifth, a fifth of the groups,
or any fifth.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from benchmarks.tables import is_regression, model, read
from vipcop_remote import Budget, VipcopWarning, optimize
from vipcop_remote.core.metrics import METRICS

JOBS = {
    "flights": {"time": "date"},
    "health_spend": {"group": "person"},
    "lectures": {},
    "credit": {},
    "jungle_chess": {},
    "california_housing": {},
    "hotel_rates": {"time": "arrival_date"},
    "grants": {},
    "bank": {},
}
CODES = {"flights": ["flight"], "lectures": ["student", "lecturer", "dept"]}
MOST_TEST_ROWS = 12_000
UNIFORM_DRAWS = 5
CONTEXT = {"max_rows": 1000, "max_columns": 100}
METHODS = {
    "default": {},
    "3 calls": {"budget": Budget(calls=3)},
    "250 rows": {"max_rows": 250},
    "routed": {"strategy": "routed", "budget": Budget(calls=128)},
    "learned": {"augment": "learned"},
    "learned, 8 columns": {"augment": "learned", "max_columns": 8},
    "2,048 balanced": {"strategy": "balanced", "max_rows": 2048, "budget": Budget(calls=1)},
    "10,000 balanced": {"strategy": "balanced", "max_rows": 10_000, "budget": Budget(calls=1)},
}


def split(folder, name, seed):
    """The job's training rows and labels, and its test rows and labels."""
    x, labels = read(next(folder.rglob(f"{name}.parquet")))
    x = x.astype(dict.fromkeys(CODES.get(name, []), "category"))
    y = labels.to_numpy(float) if is_regression(labels) else pd.factorize(labels, sort=True)[0]
    rng = np.random.default_rng(seed)
    role = next(iter(JOBS[name].values()), None)
    keys = pd.factorize(x[role], sort=True)[0] if role else np.arange(len(y))
    if "time" not in JOBS[name]:
        keys = rng.permutation(keys.max() + 1)[keys]
    is_test = keys > np.quantile(keys, 0.8)
    test = rng.permutation(np.flatnonzero(is_test))[:MOST_TEST_ROWS]
    return x[~is_test].reset_index(drop=True), y[~is_test], x.iloc[test], y[test]


def task_of(y):
    return "regression" if y.dtype.kind == "f" else "classification"


def score(fitted, x, y):
    if task_of(y) == "regression":
        return METRICS["rmse"](y, fitted.predict(x))
    return METRICS["roc_auc"](y, fitted.predict_proba(x))


def boosting(x, y):
    """Untuned, on every row, with its categories target-encoded."""
    is_number = task_of(y) == "regression"
    encoder = TargetEncoder(target_type="continuous" if is_number else "auto")
    words = make_column_selector(dtype_exclude="number")
    kind = HistGradientBoostingRegressor if is_number else HistGradientBoostingClassifier
    booster = kind(max_iter=300, early_stopping=True, l2_regularization=1, random_state=0)
    np.random.seed(0)  # the encoder's folds
    return make_pipeline(make_column_transformer((encoder, words), remainder="passthrough"), booster).fit(x, y)


def measure(name, method, backend, seed, x, y, x_test, y_test):
    features = [column for column in x if column not in JOBS[name].values()]
    if method == "boosting":
        return score(boosting(x[features], y), x_test[features], y_test)
    if method != "uniform":
        options = {**JOBS[name], **CONTEXT, **METHODS[method]}
        return score(optimize(x, y, backend=backend, task=task_of(y), seed=seed, **options), x_test, y_test)

    rng = np.random.default_rng(seed)
    scores = []
    for _ in range(UNIFORM_DRAWS):
        rows = rng.permutation(len(y))[: CONTEXT["max_rows"]]
        columns = list(rng.permutation(features)[: CONTEXT["max_columns"]])
        whole = optimize(x.iloc[rows][columns], y[rows], backend=backend, task=task_of(y))
        scores.append(score(whole, x_test[columns], y_test))
    return float(np.median(scores))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--model", default="builtin", help=model.__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["default"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--keep", type=Path, help="a file of scores to add to; those already in it are not rerun")
    args = parser.parse_args()
    warnings.simplefilter("ignore", VipcopWarning)
    backend = model(args.model)
    kept = args.keep.read_text().splitlines() if args.keep and args.keep.exists() else []
    known = [json.loads(line) for line in kept]

    records = []
    for name in args.only:
        for seed in args.seeds:
            parts = split(args.folder, name, seed)
            for method in ("uniform", "boosting", *args.methods):
                key = {"model": Path(args.model).name, "job": name, "seed": seed, "method": method}
                record = next((each for each in known if key.items() <= each.items()), None)
                if record is None:
                    record = key | {"score": measure(name, method, backend, seed, *parts)}
                    if args.keep:
                        with args.keep.open("a") as file:
                            print(json.dumps(record), file=file)
                records.append(record)

    scores = pd.DataFrame(records).pivot(index=["job", "seed"], columns="method", values="score")
    gaps = scores["boosting"] - scores["uniform"]
    closed = scores[args.methods].sub(scores["uniform"], axis=0).div(gaps, axis=0)
    percentages = 100 * closed.groupby("job").mean().loc[args.only]
    percentages.loc["mean"] = percentages.mean()
    print(f"AUROC or RMSE with {backend.backend.name}, seeds {args.seeds}")
    print(scores.groupby("job").mean().loc[args.only].round(4).to_string())
    print(f"\nThe share of the gap closed, in percent\n{percentages.round(0).to_string()}")


if __name__ == "__main__":
    main()
