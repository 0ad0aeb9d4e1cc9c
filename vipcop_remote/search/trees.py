"""scikit-learn's decision trees, grown without the checks and copies that its forests repeat for each one."""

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
    """`x` is float32 without gaps, dense or CSC. `y` holds class codes below `classes`, or numbers if that is None."""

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
        with config_context(skip_parameter_validation=True):
            fitted = kind(random_state=int(rng.integers(2**31)), **options).fit(
                x, y.astype(float), weights, check_input=False
            )
        self.nodes, said = fitted.tree_, fitted.tree_.value[:, 0]
        self.answers = np.zeros((len(said), classes or 1))
        """Each node's, with a column for every class, even one that the tree never saw."""
        if classes == 2:
            self.answers[:, :1], self.answers[:, 1:] = 1 - said, said
        else:
            self.answers[:, fitted.classes_.astype(int) if classes else [0]] = said


def importances(trees: Iterable[GrownTree]) -> Floats:
    return np.mean([tree.nodes.compute_feature_importances() for tree in trees], axis=0)


def on_every_core(work: Callable[[S], T], items: Iterable[S]) -> list[T]:
    return Parallel(-1, prefer="threads")(map(delayed(work), items))
