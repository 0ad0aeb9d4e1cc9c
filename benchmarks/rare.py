"""Average precision on two-class tables whose rarer class is cut to 0.3% of the rows.

python -m benchmarks.rare FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.quality import measure
from benchmarks.tables import make_splits, model, read, table_paths

SHARE, FEWEST_ROWS = 0.003, 20_000


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="builtin", help=model.__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    args, records = parser.parse_args(), []
    backend = model(args.model)
    for path in table_paths(args.folder):
        frame, labels = read(path)
        positive = labels == labels.value_counts().idxmin()
        for seed in range(args.seeds) if labels.nunique() == 2 and len(frame) >= FEWEST_ROWS else ():
            few = np.random.default_rng(seed).choice(np.flatnonzero(positive), int(SHARE * (~positive).sum()), False)
            rows = np.concatenate([np.flatnonzero(~positive), few])
            splits = make_splits(frame.iloc[rows], positive.iloc[rows].astype(int), seed)
            found = {
                method: measure(splits, backend, method, "average_precision", seed)["delivered"]
                for method in ("random", "balanced", "guided:32")
            }
            records.append({"table": path.stem, **found})
    table = pd.DataFrame(records).groupby("table").mean()
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
