"""scikit-learn's decision trees, without the checks and copies that its forests repeat for each."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed
from sklearn import config_context
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from vipcop_remote.core.context import Floats

S = TypeVar("S")
T = TypeVar("T")


class GrownTree:
    """One fitted tree.

    Args:
        x: float32 with no missing values, dense or CSC. It is not checked.
        y: Class codes below `classes`, or numbers.
        classes: How many there are, or None in regression.
        weights: Sample weights.
        rng: Gives the tree its seed.
        options: For scikit-learn's tree.

    Attributes:
        nodes: scikit-learn's `tree_`.
        answers: Each node's, with a column for every class, even one that the tree never saw.
    """

    def __init__(
        self,
        x: Any,
        y: np.ndarray,
        classes: int | None,
        weights: Floats | None,
        rng: np.random.Generator,
        **options: Any,
    ) -> None:
        # For two classes, squared error chooses the same splits as Gini, and sooner.
        kind = DecisionTreeRegressor if classes in (None, 2) else DecisionTreeClassifier
        tree = kind(random_state=int(rng.integers(2**31)), **options)
        with config_context(skip_parameter_validation=True):
            tree.fit(x, y.astype(float), weights, check_input=False)
        self.nodes = tree.tree_

        values = self.nodes.value[:, 0]
        self.answers = np.zeros((len(values), classes or 1), float if classes in (None, 2) else np.float32)
        if classes == 2:
            self.answers[:, :1] = 1 - values
            self.answers[:, 1:] = values
        elif classes:
            self.answers[:, tree.classes_.astype(int)] = values
        else:
            self.answers[:] = values


def importances(trees: Iterable[GrownTree]) -> Floats:
    """A forest's `feature_importances_`."""
    return np.mean([tree.nodes.compute_feature_importances() for tree in trees], axis=0)


def on_every_core(work: Callable[[S], T], items: Iterable[S]) -> list[T]:
    """`map`, in threads, since growing a tree releases the GIL."""
    return Parallel(-1, prefer="threads")(map(delayed(work), items))
