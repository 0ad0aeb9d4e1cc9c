"""How much each training row looks like the validation rows, which stand for new data."""

from fractions import Fraction

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.metrics import METRICS
from vipcop_remote.search.trees import GrownTree, on_every_core

FEWEST_ROWS = 500  # of each set; with fewer, the ratio is mostly noise
LEAST_RATIO = 0.05  # the forest may be wrong, so no row is ruled out

# Most tables have no drift, so two cheap tests come first. Each is a number of trees, and the AUROC
# that they must reach for the sets to count as different.
QUICK_TEST = (4, 0.51)
SECOND_TEST = (12, 0.54)
TEST_ROWS = 2000  # of each set, which gives an AUROC a standard error of 0.01

TREES = 32  # so that about 20 vote on each row
SAMPLE_SHARE = Fraction(2, 5)  # of the rows grow a tree, and it votes on all the others
ROWS_A_TREE = 8000  # bounds the time on a tall table
ROWS_A_LEAF = 5  # so that a leaf gives a share, and not just 0 or 1


def density_ratio(
    train: np.ndarray,
    validation: np.ndarray,
    columns_a_split: int,
    seed: int,
) -> Floats:
    """The density of validation rows around each training row, over that of training rows.

    It is the odds that a forest gives for "this is a validation row", corrected for the sizes of
    the sets, and clipped to between 0.05 and 1. It is 1 throughout unless the forest can tell the
    sets apart, as it can after drift or with junk in the table.
    """
    if min(len(train), len(validation)) < FEWEST_ROWS:
        return np.ones(len(train))

    rng = np.random.default_rng(seed)
    samples = (_sample(train, rng), _sample(validation, rng))
    tests = [(QUICK_TEST, np.random.default_rng([seed, 1])), (SECOND_TEST, rng)]
    for (trees, least_auroc), test_rng in tests:
        is_validation, probabilities = _tell_apart(*samples, trees, columns_a_split, test_rng)
        if METRICS["roc_auc"](is_validation, probabilities) < least_auroc:
            return np.ones(len(train))

    _, probabilities = _tell_apart(train, validation, TREES, columns_a_split, rng)
    as_train, as_validation = probabilities[: len(train)].T
    odds = as_validation / (as_train + 1e-3)  # a row may get no vote as a training row
    return np.clip(odds * len(train) / len(validation), LEAST_RATIO, 1)


def _sample(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return x[rng.choice(len(x), min(TEST_ROWS, len(x)), replace=False)]


def _tell_apart(
    train: np.ndarray,
    validation: np.ndarray,
    trees: int,
    columns_a_split: int,
    rng: np.random.Generator,
) -> tuple[Ints, Floats]:
    """Which set each row is from, and a forest's out-of-bag probabilities for that."""
    x = np.vstack([train, validation])
    is_validation = np.repeat([0, 1], [len(train), len(validation)])
    sample_size = min(int(SAMPLE_SHARE * len(x)), ROWS_A_TREE)
    options = {"min_samples_leaf": ROWS_A_LEAF, "max_features": columns_a_split}

    def out_of_bag_votes(tree_rng: np.random.Generator) -> Floats:
        rows = tree_rng.choice(len(x), sample_size, replace=False)
        tree = GrownTree(x[rows], is_validation[rows], 2, None, tree_rng, **options)
        votes = tree.answers.take(tree.nodes.apply(x), 0)
        votes[rows] = 0
        return votes

    votes = np.sum(on_every_core(out_of_bag_votes, rng.spawn(trees)), axis=0)
    votes += 1e-9 * np.bincount(is_validation)  # a row that every tree saw gets the sets' shares
    return is_validation, votes / votes.sum(1, keepdims=True)
