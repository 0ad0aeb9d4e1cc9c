"""How well row values agree with the truth, on a game that is small enough to solve.

    python -m benchmarks.faithfulness TABLES --keep games/

The game has 600 candidate rows, contexts of 100, and AUROC on 2,000 validation rows. A row's true
value is its coefficient in the regression of that score on membership, over many uniform contexts.
Each estimator sees half of the validation rows, as a search does. If pyDVL is installed, its
maximum-sample-reuse Banzhaf estimator runs too, since that is the one it offers for few calls.
"""

import argparse
import asyncio
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from benchmarks.tables import make_splits, model, read, table_paths
from vipcop_remote import Budget, Context, Scorer, Vipcop, optimize

CANDIDATES = 600
SIZE = 100
QUERIES = 2000
STRATEGIES = {"guided": "guided", "vipcop": "vipcop", "paper": Vipcop(one_score=True)}


def balanced_draw(y, count, rng):
    keys = -np.log(np.bincount(y))[y] + rng.gumbel(size=len(y))
    return np.argsort(-keys)[:count]


def make_game(path, rng):
    splits = make_splits(*read(path), seed=0)
    rows = balanced_draw(splits.y, CANDIDATES, rng)
    queries = rng.permutation(balanced_draw(splits.y_val, QUERIES, rng))
    return splits.x[rows], splits.y[rows], (splits.x_val[queries], splits.y_val[queries])


async def true_values(game, backend, draws, rng):
    x, y, validation = game
    members = np.array([rng.permutation(CANDIDATES) < SIZE for _ in range(draws)])
    scores = []
    async with Scorer(x, y, validation=validation, backend=backend, task="classification") as scorer:
        for batch in np.array_split(members, 1 + draws // 100):
            contexts = [Context(np.flatnonzero(held), range(x.shape[1])) for held in batch]
            scores += [score.value for score in await scorer.score(contexts)]
    return np.linalg.lstsq(members - members.mean(0), scores - np.mean(scores))[0]


def by_pydvl(game, backend, calls, seed):
    from pydvl.valuation import Dataset, MaxUpdates, MSRBanzhafValuation
    from pydvl.valuation.utility.base import UtilityBase

    x, y, (x_val, y_val) = game
    half = (x_val[: QUERIES // 2], y_val[: QUERIES // 2])
    scorer = Scorer(x, y, validation=half, backend=backend, task="classification")

    class Utility(UtilityBase):
        def __call__(self, sample):
            context = Context(sample.subset, range(x.shape[1]))
            return runner.run(scorer.score([context]))[0].value

    class MaxCalls(MaxUpdates):
        def completion(self):
            return scorer.calls / calls

        def _check(self, result):
            from pydvl.utils import Status

            return Status.Converged if scorer.calls >= calls else Status.Pending

    with asyncio.Runner() as runner:
        runner.run(scorer.__aenter__())
        valuation = MSRBanzhafValuation(Utility(), MaxCalls(calls), seed=seed, progress=False)
        result = valuation.fit(Dataset(x, y)).result
        runner.run(scorer.__aexit__())
    return result.values[np.argsort(result.indices)], np.full(CANDIDATES, np.nan)


def estimate(name, game, backend, calls, seed):
    """Row values, and their standard errors."""
    if name == "pyDVL":
        return by_pydvl(game, backend, calls, seed)
    x, y, validation = game
    options = {"max_rows": SIZE, "task": "classification", "budget": Budget(calls=calls), "seed": seed}
    result = optimize(x, y, validation=validation, backend=backend, strategy=STRATEGIES[name], **options)
    return result.row_values, result.row_errors


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=["electricity", "bank", "jungle_chess"])
    parser.add_argument("--model", default="builtin", help=model.__doc__)
    parser.add_argument("--draws", type=int, default=12_000, help="the calls that find the truth")
    parser.add_argument("--calls", nargs="+", type=int, default=[32, 128])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--keep", type=Path, required=True, help="a folder for the true values of this model")
    args = parser.parse_args()
    args.keep.mkdir(parents=True, exist_ok=True)

    backend = model(args.model)
    names = [*STRATEGIES, *(["pyDVL"] if find_spec("pydvl") else [])]
    records = []
    for path in table_paths(args.folder, args.only):
        rng = np.random.default_rng(0)
        game = make_game(path, rng)
        kept = args.keep / f"{path.stem}.npy"
        if not kept.exists():
            np.save(kept, asyncio.run(true_values(game, backend, args.draws, rng)))
        truth = np.load(kept)
        for name in names:
            for calls in args.calls:
                for seed in args.seeds:
                    values, errors = estimate(name, game, backend, calls, seed)
                    covered = np.mean(np.abs(values - truth) < 1.645 * errors) if np.isfinite(errors).any() else np.nan
                    correlation = spearmanr(values, truth).statistic
                    records.append(
                        {"method": name, "calls": calls, "rank correlation": correlation, "90% cover": covered}
                    )
    print(pd.DataFrame(records).groupby(["method", "calls"]).mean().round(3))


if __name__ == "__main__":
    main()
