"""How often the verdict is false, and how often it finds a true gain.

    python -m benchmarks.verdicts false --tables bank.parquet credit.parquet adult.parquet
    python -m benchmarks.verdicts true --tables TABLES/*.parquet --runs 3

`false` counts "better" and "worse" against a random context where neither is true: for a random context on each
table, and for the default search on labels that are noise. `true` prints a line for each table and seed, with the
verdicts and the gain on test rows over the mean of five contexts of each baseline.
"""

import argparse
import json
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

from benchmarks.tables import read
from vipcop_remote import Budget, optimize

BASELINE_DRAWS = 5


def random_context(x, y, seed):
    return optimize(x, y, strategy="random", seed=seed)


def noise(positives, seed):
    x = np.random.default_rng(seed).normal(size=(2500, 4))
    return optimize(x, np.arange(2500) < positives, max_rows=200, seed=seed)


def long_tail(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3000, 4))
    y = np.exp(0.5 * x[:, 0] + 1.5 * rng.normal(size=3000))
    return optimize(x, y, strategy="random", max_rows=100, seed=seed)


def copied_noise(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1000, 5))
    y = rng.random(1000) < 0.3
    rows = np.concatenate([np.arange(1000), rng.choice(np.flatnonzero(y), 1000)])
    return optimize(x[rows], y[rows], max_rows=300, seed=seed)


def count_false(tables, seeds):
    cases = {f"random on {path.stem}": partial(random_context, *read(path)) for path in tables}
    cases["noise, 10 positives"] = partial(noise, 10)
    cases["noise, 100 positives"] = partial(noise, 100)
    cases["random on a long tail"] = long_tail
    cases["noise with copied rows"] = copied_noise
    for name, run in cases.items():
        claims = Counter()
        for seed in seeds:
            check = run(seed).summary.check
            claims.update(gain.baseline for gain in check.comparisons if gain.verdict in ("better", "worse"))
        # On a real table, a random context may truly differ from a balanced one.
        balanced = f", and {claims['balanced']} against balanced" if name.startswith("noise") else ""
        print(f"{name}: {claims['random']} of {len(seeds)} against random{balanced}", flush=True)


def find_true(tables, seeds):
    for path in tables:
        table, labels = read(path)
        for seed in seeds:
            x, x_test, y, y_test = train_test_split(table, labels, test_size=0.2, stratify=labels, random_state=seed)
            result = optimize(x, y, seed=seed)
            value = result.evaluate(x_test, y_test).value
            line = {"table": path.stem, "seed": seed, "value": value}
            for gain in result.summary.check.comparisons:
                draws = [
                    optimize(x, y, strategy=gain.baseline, budget=Budget(calls=1), seed=1000 + draw)
                    for draw in range(BASELINE_DRAWS)
                ]
                baseline = np.mean([each.evaluate(x_test, y_test).value for each in draws])
                line[gain.baseline] = {"verdict": gain.verdict, "test gain": value - baseline}
            print(json.dumps(line), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["false", "true"])
    parser.add_argument("--tables", nargs="*", type=Path, default=[])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=100)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.runs)
    (count_false if args.kind == "false" else find_true)(args.tables, seeds)


if __name__ == "__main__":
    main()
