"""How much each training row looks like the validation rows, which stand for the rows to be predicted."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from vipcop_remote.context import Floats
from vipcop_remote.metrics import METRICS

FEWEST_ROWS = 500
TELLING = 0.55  # the AUROC from which the two sets of rows count as different
ROWS_A_TREE = 8000


def resemblance(train: np.ndarray, validation: np.ndarray, columns_a_split: int, seed: int) -> Floats:
    """From 1 down to 0.05: the density of validation rows around each training row, over that of training rows.

    It is 1 throughout unless a forest can tell the two apart, as it can after drift or with junk in the table.
    """
    if min(len(train), len(validation)) < FEWEST_ROWS:
        return np.ones(len(train))
    side = np.repeat([0, 1], [len(train), len(validation)])
    options = {"max_features": columns_a_split, "max_samples": min(len(side), ROWS_A_TREE), "random_state": seed}
    forest = RandomForestClassifier(32, min_samples_leaf=5, oob_score=True, n_jobs=-1, **options)
    votes = forest.fit(np.vstack([train, validation]), side).oob_decision_function_
    if METRICS["roc_auc"](side, votes) < TELLING:
        return np.ones(len(train))
    odds = votes[: len(train), 1] / (votes[: len(train), 0] + 1e-3)
    return np.clip(odds * len(train) / len(validation), 0.05, 1)
