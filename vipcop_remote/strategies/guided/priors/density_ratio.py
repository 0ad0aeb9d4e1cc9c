"""How much each training row looks like the validation rows, which stand for the rows to be predicted."""

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.metrics import METRICS
from vipcop_remote.search.trees import GrownTree, on_every_core

FEWEST_ROWS = 500
LOOKS = ((4, 0.51), (12, 0.54))  # trees, and the AUROC that they must reach for the two sets to count as different
GLIMPSE = 2000  # rows of each set, for a quick look at whether they differ at all
ROWS_A_TREE = 8000


def density_ratio(train: np.ndarray, validation: np.ndarray, columns_a_split: int, seed: int) -> Floats:
    """From 1 down to 0.05: the density of validation rows around each training row, over that of training rows.

    It is 1 throughout unless a forest can tell the two apart, as it can after drift or with junk in the table.
    """
    if min(len(train), len(validation)) < FEWEST_ROWS:
        return np.ones(len(train))
    rng = np.random.default_rng(seed)
    some, others = (each[rng.choice(len(each), min(GLIMPSE, len(each)), replace=False)] for each in (train, validation))
    for (trees, telling), own in zip(LOOKS, (np.random.default_rng([seed, 1]), rng), strict=True):
        if METRICS["roc_auc"](*_sides(some, others, trees, columns_a_split, own)) < telling:
            return np.ones(len(train))
    guess = _sides(train, validation, 32, columns_a_split, rng)[1][: len(train)]
    return np.clip(guess[:, 1] / (guess[:, 0] + 1e-3) * len(train) / len(validation), 0.05, 1)


def _sides(
    train: np.ndarray, validation: np.ndarray, trees: int, tried: int, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Which set each row is from, and a forest's out-of-bag guess at that."""
    x, side = np.vstack([train, validation]), np.repeat([0, 1], [len(train), len(validation)])

    def guess(rng: np.random.Generator) -> Floats:
        rows = rng.choice(len(side), min(len(side) * 2 // 5, ROWS_A_TREE), replace=False)
        tree = GrownTree(x[rows], side[rows], 2, None, rng, min_samples_leaf=5, max_features=tried)
        said = tree.answers.take(tree.nodes.apply(x), 0)
        said[rows] = 0
        return said

    votes = np.sum(on_every_core(guess, rng.spawn(trees)), axis=0) + 1e-9 * np.bincount(side)
    return side, votes / votes.sum(1, keepdims=True)
