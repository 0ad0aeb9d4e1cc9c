"""How often the report claims a gain on labels that are pure noise.

python -m benchmarks.verdicts
"""

import argparse
from collections import Counter

import numpy as np

from vipcop_remote import optimize


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=200)
    runs, counts = parser.parse_args().runs, Counter()
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        x, y = rng.normal(size=(1500, 8)), rng.random(1500) < (0.5, 0.2)[seed % 2]
        metric = ("roc_auc", "balanced_accuracy")[seed // 2 % 2]
        gains = optimize(x, y, max_rows=100, metric=metric, seed=seed).summary.check.comparisons
        claims = [gain.baseline for gain in gains if gain.verdict == "better"]
        counts.update([*claims, *["either"] * bool(claims)])
    print(f'Of {runs} runs, "better" was said against:', dict(counts))


if __name__ == "__main__":
    main()
