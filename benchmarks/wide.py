"""Column choice on 900 rows by 20,000 correlated columns, against F-scores and an elastic net.

python -m benchmarks.wide
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from sklearn.feature_selection import f_classif
from sklearn.linear_model import enet_path

from benchmarks.tables import model
from vipcop_remote import Context, Scorer, optimize
from vipcop_remote.core.threads import blocking

ROWS, TEST_ROWS, COLUMNS, BLOCK = 900, 2000, 20_000, 50
KINDS = ("chain", "factors", "blocks", "curved")


def table(kind, rng):
    """In a chain, each column follows the last. Otherwise each block of 50 follows a hidden factor.

    The signal is in 20 columns (chain), 12 factors, a column from each of 15 blocks, or factors taken non-linearly.
    """
    x = rng.standard_normal((COLUMNS, ROWS + TEST_ROWS), np.float32)
    z = rng.standard_normal((COLUMNS // BLOCK, x.shape[1]), np.float32)
    if kind == "chain":
        for at in range(1, COLUMNS):
            x[at] = 0.9 * x[at - 1] + 0.436 * x[at]
        signal = rng.uniform(0.5, 1.5, 20) @ x[rng.choice(COLUMNS, 20, replace=False)]
    else:
        x = 0.85 * np.repeat(z, BLOCK, axis=0) + 0.53 * x
        signal = {
            "factors": np.linspace(1.5, 0.5, 12) @ z[:12],
            "blocks": np.linspace(1.5, 0.5, 15) @ x[: 15 * BLOCK : BLOCK],
            "curved": np.linspace(1.3, 0.5, 6) @ z[:6] + 1.5 * z[0] * z[1] + 2 * np.abs(z[7]) - 1.6,
        }[kind]
    return x.T, (signal + 0.25 * signal.std() * rng.standard_normal(len(signal)) > 0).astype(int)


def elastic_net(x, y):
    """Columns by the size of their coefficients, at the first penalty that leaves at least `count`."""
    with warnings.catch_warnings(action="ignore"):
        z, centred = np.asfortranarray((x - x.mean(0)) / x.std(0)), (y - y.mean()).astype(np.float32)
        alphas = np.abs(z.T @ centred).max() / len(y) / 0.5 * np.geomspace(1, 0.1, 25)
        path = np.abs(enet_path(z, centred, l1_ratio=0.5, alphas=alphas, tol=1e-3)[1])
    return lambda count: np.argsort(-path[:, np.argmax((path > 0).sum(0) >= count)])[:count]


async def scores(x, y, backend, choices):
    test = x[ROWS:], y[ROWS:]
    async with Scorer(x[:ROWS], y[:ROWS], validation=test, backend=backend, metric="balanced_accuracy") as scorer:
        found = await scorer.score(Context(np.arange(ROWS), columns) for columns in choices.values())
    return {name: score.value for name, score in zip(choices, found, strict=True)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="builtin", help=model.__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[10, 11, 12])
    args = parser.parse_args()
    backend, records = model(args.model), []
    for kind in KINDS:
        for seed in args.seeds:
            x, y = table(kind, np.random.default_rng(seed))
            chosen = optimize(x[:ROWS], y[:ROWS], backend=backend, metric="balanced_accuracy", seed=seed).columns
            by_f, by_net = np.argsort(-f_classif(x[:ROWS], y[:ROWS])[0]), elastic_net(x[:ROWS], y[:ROWS])
            choices = {"guided": chosen}
            for name, count in (("100", 100), ("as many", len(chosen))):
                choices |= {f"F, {name}": by_f[:count], f"net, {name}": by_net(count)}
            records.append({"table": kind, "columns": len(chosen), **blocking(scores)(x, y, backend, choices)})
    means = pd.DataFrame(records).groupby("table", sort=False).mean()
    means.loc["mean"] = means.mean()
    print(means.round(3).to_string())


if __name__ == "__main__":
    main()
