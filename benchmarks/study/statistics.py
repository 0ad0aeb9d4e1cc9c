"""The paper's statistics. Scores have a row for each table, and a column for each method."""

import numpy as np
import pandas as pd
from scipy import stats


def improvement(own: pd.Series, other: pd.Series) -> float:
    """The mean over tables of the relative gain, in percent."""
    return float(100 * (own / other - 1).mean())


def permutation_p(
    own: pd.Series,
    other: pd.Series,
    alternative: str = "two-sided",
    resamples: int = 200_000,
) -> float:
    """A paired permutation test of the mean difference. It is exact for few tables."""
    differences = (own - other).to_numpy()
    if len(differences) < 2:
        return float("nan")
    options = {
        "permutation_type": "samples",
        "alternative": alternative,
        "n_resamples": resamples,
        "batch": 50_000,
    }
    test = stats.permutation_test((differences,), np.mean, vectorized=True, rng=0, **options)
    return float(test.pvalue)


def mean_ranks(scores: pd.DataFrame) -> pd.Series:
    return scores.rank(axis="columns", ascending=False).mean().sort_values()


def critical_difference(methods: int, tables: int, alpha: float = 0.05) -> float:
    """Nemenyi's: two mean ranks that are closer than this do not differ significantly."""
    quantile = stats.studentized_range.ppf(1 - alpha, methods, np.inf)
    return float(quantile * np.sqrt(methods * (methods + 1) / (12 * tables)))
