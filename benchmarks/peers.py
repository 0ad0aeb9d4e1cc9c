"""The tabpfn package's own subsampling of rows and columns, at 1,000 rows by 100 columns and with one estimator.

    python -m benchmarks.peers FOLDER CHECKPOINT

"tuned" draws rows by class share, picks columns by importance, and divides the answers by the class shares.
"""

import argparse
import warnings
from pathlib import Path

import pandas as pd
from sklearn.metrics import balanced_accuracy_score
from tabpfn import TabPFNClassifier
from tabpfn.base import initialize_tabpfn_model

from benchmarks.tables import is_regression, make_splits, read, table_paths

WAYS = {"default": ("auto", "auto"), "tuned": ("stratified", "gini_feature_importance")}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args, records = parser.parse_args(), []
    first = initialize_tabpfn_model(args.checkpoint, "classifier")[3].PREPROCESS_TRANSFORMS[0]
    transforms = [{**vars(first), "max_features_per_estimator": 100}]
    for path in table_paths(args.folder):
        frame, labels = read(path)
        for seed in () if is_regression(labels) else args.seeds:
            splits, record = make_splits(frame, labels, seed), {"table": path.stem}
            for name, (rows, columns) in WAYS.items():
                config = {"SUBSAMPLE_SAMPLES": 1000, "SAMPLE_SUBSAMPLING_METHOD": rows}
                config |= {"FEATURE_SUBSAMPLING_METHOD": columns, "PREPROCESS_TRANSFORMS": transforms}
                options = {"n_estimators": 1, "ignore_pretraining_limits": True, "random_state": seed}
                model = TabPFNClassifier(model_path=args.checkpoint, inference_config=config, **options)
                model.set_params(balance_probabilities=name == "tuned")
                with warnings.catch_warnings(action="ignore"):
                    said = model.fit(splits.x, splits.y).predict(splits.x_test)
                record[name] = balanced_accuracy_score(splits.y_test, said)
            records.append(record)
    table = pd.DataFrame(records).groupby("table", sort=False).mean()
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
