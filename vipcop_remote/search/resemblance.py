"""How much each training row looks like the validation rows, which stand for the rows to be predicted."""

import warnings

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from vipcop_remote.context import Floats, Ints
from vipcop_remote.metrics import METRICS

FEWEST_ROWS = 500
TELLING = 0.54  # the AUROC from which the two sets of rows count as different
GLIMPSE = 2000  # rows of each set, for a quick look at whether they differ at all
ROWS_A_TREE = 8000


def resemblance(train: np.ndarray, validation: np.ndarray, columns_a_split: int, seed: int) -> Floats:
    """From 1 down to 0.05: the density of validation rows around each training row, over that of training rows.

    It is 1 throughout unless a forest can tell the two apart, as it can after drift or with junk in the table.
    """
    if min(len(train), len(validation)) < FEWEST_ROWS:
        return np.ones(len(train))
    rng = np.random.default_rng(seed)
    some, others = (each[rng.permutation(len(each))[:GLIMPSE]] for each in (train, validation))
    if METRICS["roc_auc"](*_sides(some, others, 12, columns_a_split, seed)) < TELLING:
        return np.ones(len(train))
    votes = _sides(train, validation, 32, columns_a_split, seed)[1][: len(train)]
    return np.clip(votes[:, 1] / (votes[:, 0] + 1e-3) * len(train) / len(validation), 0.05, 1)


def _sides(train: np.ndarray, validation: np.ndarray, trees: int, tried: int, seed: int) -> tuple[Ints, Floats]:
    """Which set each row is from, and a forest's out-of-bag guess at that."""
    side = np.repeat([0, 1], [len(train), len(validation)])
    options = {"max_features": tried, "max_samples": min(len(side) // 2, ROWS_A_TREE), "random_state": seed}
    forest = RandomForestClassifier(trees, min_samples_leaf=5, oob_score=True, n_jobs=-1, **options)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a row that every tree saw
        return side, forest.fit(np.vstack([train, validation]), side).oob_decision_function_
