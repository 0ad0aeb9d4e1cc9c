"""Recompute the paper's improvements and p-values from its Table 3, to check our statistics.

    python -m benchmarks.study.paper

The figures are from Chen, Ding and Akoglu, "VIP-COp: Context Optimization for Tabular Foundation
Models", arXiv 2605.12904v1, CC BY 4.0. They were measured with TabPFN v1.
"""

from pathlib import Path

import pandas as pd

from benchmarks.study.statistics import improvement, permutation_p

BASELINES = ["random", "ensemble", "full", "kmeans", "tree"]
IMPROVEMENTS = {
    "narrow": [7.56, 6.80, 3.08, 1.49, 2.29],
    "long": [12.53, 30.62, 8.75, 21.78, -1.13],
    "wide": [13.23, 14.56, 8.51, 6.30, 2.18],
    "all": [10.69, 14.68, 6.26, 7.53, 1.54],
}
P_VALUES = ["<1e-6", "<1e-6", "0.002", "0.012", "0.207"]
OUR_NAMES = {
    "jungle_chess_endgame": "jungle_chess",
    "mfeat-factors": "mfeat_factors",
    "PCMAC_1": "PCMAC",
    "RELATHE_1": "RELATHE",
}


def table_3() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("paper_table_3.csv"), index_col="table").rename(index=OUR_NAMES)


def recomputed(resamples: int = 2_000_000) -> pd.DataFrame:
    """Each cell is the paper's figure, and then ours."""
    scores = table_3()
    rows = {}
    for group, printed in IMPROVEMENTS.items():
        part = scores if group == "all" else scores[scores["group"] == group]
        found = [improvement(part["vipcop"], part[name]) for name in BASELINES]
        rows[f"% improvement, {group} ({len(part)})"] = [
            f"{a:.2f} / {b:.2f}" for a, b in zip(printed, found, strict=True)
        ]
    for alternative in ("greater", "two-sided"):
        found = [permutation_p(scores["vipcop"], scores[name], alternative, resamples) for name in BASELINES]
        rows[f"p, {alternative}"] = [f"{a} / {b:.2g}" for a, b in zip(P_VALUES, found, strict=True)]
    return pd.DataFrame(rows, index=BASELINES).T


if __name__ == "__main__":
    print(recomputed().to_string())
