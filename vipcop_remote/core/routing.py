"""Several contexts as one predictor.

With a router, each query goes to one context. Without, it goes to all, which are averaged.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vipcop_remote.core.context import Floats, Ints


@dataclass(frozen=True)
class Router:
    """A decision tree, as a list for each attribute of a node. Each leaf is a context, in order."""

    column: list[int]
    """The column that a node looks at, or -1 for a leaf."""
    threshold: list[float]
    gaps_go_left: list[bool]
    """Whether a missing value goes to the left child."""
    left: list[int]
    right: list[int]

    @classmethod
    def of(cls, tree: Any, columns: Ints) -> "Router":
        """From the `tree_` of a scikit-learn tree that was fitted on these columns."""
        is_leaf = tree.children_left < 0
        # A split on missing values alone has an infinite threshold, which JSON cannot hold.
        threshold = np.minimum(tree.threshold, np.finfo(float).max)
        return cls(
            column=np.where(is_leaf, -1, columns[np.maximum(tree.feature, 0)]).tolist(),
            threshold=threshold.tolist(),
            gaps_go_left=tree.missing_go_to_left.astype(bool).tolist(),
            left=tree.children_left.tolist(),
            right=tree.children_right.tolist(),
        )

    @property
    def columns(self) -> Ints:
        return np.array(sorted(set(self.column) - {-1}), np.int64)

    def within(self, columns: Ints) -> "Router":
        """The same router, for a table that holds only these ascending columns."""
        moved = [-1 if at < 0 else int(np.searchsorted(columns, at)) for at in self.column]
        return replace(self, column=moved)

    def route(self, x: Floats, rows: Ints) -> Ints:
        """The context for each of these rows."""
        column = np.array(self.column)
        threshold = np.array(self.threshold)
        missing_go_left = np.array(self.gaps_go_left)
        left = np.array(self.left)
        right = np.array(self.right)
        is_leaf = column < 0

        node = np.zeros(len(rows), np.int64)
        while not is_leaf[node].all():
            moving = np.flatnonzero(~is_leaf[node])
            at = node[moving]
            value = x[rows[moving], column[at]].astype(np.float32)  # as the tree was fitted
            goes_left = np.where(np.isnan(value), missing_go_left[at], value <= threshold[at])
            node[moving] = np.where(goes_left, left[at], right[at])
        leaf_numbers = np.cumsum(is_leaf) - 1
        return leaf_numbers[node]


def share_out(router: Router | None, contexts: int, x: Floats, rows: Ints) -> list[Ints]:
    """For each context, the positions in `rows` that it must answer."""
    if router is None:
        return [np.arange(len(rows))] * contexts
    routes = router.route(x, rows)
    return [np.flatnonzero(routes == at) for at in range(contexts)]


def reweighted(answer: Floats, class_weights: ArrayLike | None) -> Floats:
    """Probabilities as they would be if each class were this much more common."""
    if class_weights is None:
        return answer
    weighted = answer * np.asarray(class_weights)
    return weighted / weighted.sum(1, keepdims=True)


def combine(parts: Sequence[Ints], answers: Sequence[Floats], rows: int) -> Floats:
    """For each of `rows` queries, the mean of the answers that it got."""
    total = np.zeros((rows, *answers[0].shape[1:]))
    votes = np.zeros(rows)
    for part, answer in zip(parts, answers, strict=True):
        total[part] += answer
        votes[part] += 1
    return (total.T / votes).T
