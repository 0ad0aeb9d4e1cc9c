"""How closely an export predicts, and how often subgroups and drift raise an alarm.

    python -m benchmarks.handover [PYTHON]

PYTHON runs the exported script. Give one whose environment has only pandas and NumPy.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from vipcop_remote import Budget, Result, optimize
from vipcop_remote.core.metrics import METRICS
from vipcop_remote.search.drift import drifted
from vipcop_remote.search.subgroups import QUICK_RESAMPLES, SubgroupScorer, slices_of

BANK = Path(__file__).parents[1] / "examples/data/bank.parquet"
SEARCHED_ROWS = 25_000
HOLDOUT_ROWS = 4500
SUBGROUPS = 20
TRIALS = 200


def export_difference(result: Result, new: pd.DataFrame, python: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        result.export(folder)
        new.to_csv(Path(folder, "new.csv"), index=False)
        subprocess.run([python, "-I", "predict.py", "new.csv", "--out", "out.csv"], cwd=folder, check=True)
        found = pd.read_csv(Path(folder, "out.csv"), float_precision="round_trip")
    return float(np.abs(found.iloc[:, 1:].to_numpy() - result.predict_proba(new)).max())


def subgroup_alarms(y: np.ndarray, chosen: np.ndarray, rival: np.ndarray, spoiled: float) -> dict[str, float]:
    """Subgroups are dealt at random. In the first, this share of the chosen answers is shuffled."""
    rng = np.random.default_rng(0)
    alarms = []
    for trial in range(TRIALS):
        rows = rng.choice(len(y), HOLDOUT_ROWS, replace=False)
        codes = rng.integers(SUBGROUPS, size=HOLDOUT_ROWS)
        answer = chosen[rows]
        harmed = np.flatnonzero((codes == 0) & (rng.random(HOLDOUT_ROWS) < spoiled))
        answer[harmed] = answer[rng.permutation(harmed)]
        scorer = SubgroupScorer(METRICS["roc_auc"], y[rows], answer, None, trial, QUICK_RESAMPLES)
        slices = slices_of("part", codes, list(map(str, range(SUBGROUPS))))
        found = scorer.score(slices[:1] if spoiled else slices, SUBGROUPS, {"rival": [rival[rows]]})
        is_worse = any(gain.verdict == "worse" for each in found for gain in each.comparisons)
        alarms.append([any(each.is_weak for each in found), is_worse])
    weak, worse = np.mean(alarms, axis=0).tolist()
    return {"worse than the whole": weak, "worse than the baseline": worse}


def drift_alarms(result: Result, new: pd.DataFrame, rows: int, years: int) -> float:
    """The share of samples in which a column is named, after adding `years` to every age."""
    samples = (new.sample(rows, random_state=trial) for trial in range(TRIALS))
    aged = (sample.assign(age=sample["age"] + years) for sample in samples)
    return float(np.mean([bool(drifted(result.summary.profiles, sample, rows)) for sample in aged]))


def main(python: str) -> None:
    bank = pd.read_parquet(BANK).sample(frac=1, random_state=0)
    labels = bank.pop("target")
    old = (bank[:SEARCHED_ROWS], labels[:SEARCHED_ROWS])
    new = bank[SEARCHED_ROWS:]
    result = optimize(*old)
    print(f"Export, on {len(new):,} rows: differs by {export_difference(result, new, python):.1g}")

    y = (labels[SEARCHED_ROWS:] == result.classes[1]).to_numpy(int)
    draws = [optimize(*old, strategy="balanced", budget=Budget(calls=1), seed=seed) for seed in (0, 1)]
    chosen, rival = (draw.predict_proba(new) for draw in draws)
    for spoiled in (0, 0.5):
        print(f"Subgroups, with {spoiled:.0%} of one spoiled:", subgroup_alarms(y, chosen, rival, spoiled))
    for rows in (50, 200, 2000):
        shares = {years: drift_alarms(result, new, rows, years) for years in (0, 5)}
        print(f"Drift in {rows:,} rows, by the years added:", shares)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else sys.executable)
