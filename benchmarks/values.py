"""Do the values find flipped labels and planted columns? The first needs `pip install cleanlab`.

python -m benchmarks.values FOLDER
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.tables import is_regression, make_splits, model, read, table_paths
from vipcop_remote import optimize

PEERS = {
    "cleanlab, logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=200)),
    "cleanlab, forest": RandomForestClassifier(random_state=0),
    "cleanlab, boosting": HistGradientBoostingClassifier(random_state=0),
}


def flipped_labels(x, y, backend, seed):
    """The AUROC of each score for the fifth of the labels that were changed. The peers use five folds."""
    from cleanlab.rank import get_label_quality_scores

    rng, classes = np.random.default_rng(seed), y.max() + 1
    flipped = rng.random(len(y)) < 0.2
    noisy = np.where(flipped, (y + rng.integers(1, classes, len(y))) % classes, y)
    scores = {"label_quality": optimize(x, noisy, backend=backend, seed=seed).label_quality}
    for name, peer in PEERS.items():
        with warnings.catch_warnings(action="ignore"):
            scores[name] = get_label_quality_scores(noisy, cross_val_predict(peer, x, noisy, method="predict_proba"))
    return {name: roc_auc_score(flipped, -each) for name, each in scores.items()}


def planted(kind, rng):
    """2,600 rows, whose first 20 columns of 500 carry the signal."""
    if kind == "linear":
        x = rng.normal(size=(2600, 500))
        return x, x[:, :20] @ rng.uniform(0.7, 1.3, 20) + rng.normal(size=len(x)) > 0
    shape = {"madelon": (5, 15, 16), "clusters": (20, 0, 2)}[kind]
    options = dict(zip(("n_informative", "n_redundant", "n_clusters_per_class"), shape, strict=True))
    return make_classification(2600, 500, shuffle=False, random_state=int(rng.integers(2**31)), **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", help="table names")
    parser.add_argument("--model", default="builtin", help=model.__doc__)
    parser.add_argument("--rows", type=int, default=10_000, help="the most rows of each table")
    args = parser.parse_args()
    backend, found = model(args.model), {}
    for path in table_paths(args.folder, args.only):
        frame, labels = read(path)
        if not is_regression(labels):
            splits = make_splits(frame, labels, 0)
            found[path.stem] = flipped_labels(splits.x[: args.rows], splits.y[: args.rows], backend, 0)
    table = pd.DataFrame(found).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string(), "\n\nPlanted columns among the 20 best valued, for seeds 0 to 2:")
    for kind in ("linear", "madelon", "clusters"):
        results = (optimize(*planted(kind, np.random.default_rng(seed)), backend=backend) for seed in range(3))
        print(kind, *((np.argsort(-result.column_values)[:20] < 20).sum() for result in results))


if __name__ == "__main__":
    main()
