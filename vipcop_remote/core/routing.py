"""Several contexts as one predictor: each query goes to one of them, or to all, whose answers are averaged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vipcop_remote.core.context import Floats, Ints


@dataclass(frozen=True)
class Router:
    """A decision tree, as a list for each attribute of its nodes. Its leaves, in order, stand for the contexts."""

    column: list[int]
    """The column that a node looks at, or -1 for a leaf."""
    threshold: list[float]
    gaps_go_left: list[bool]
    left: list[int]
    right: list[int]

    @classmethod
    def of(cls, tree: Any, columns: Ints) -> "Router":
        """From the `tree_` of a scikit-learn tree that was fitted on these columns."""
        return cls(
            np.where(tree.children_left < 0, -1, columns[np.maximum(tree.feature, 0)]).tolist(),
            np.minimum(tree.threshold, np.finfo(float).max).tolist(),  # infinite where a node splits off the gaps
            tree.missing_go_to_left.astype(bool).tolist(),
            tree.children_left.tolist(),
            tree.children_right.tolist(),
        )

    @property
    def columns(self) -> Ints:
        return np.array(sorted(set(self.column) - {-1}), np.int64)

    def within(self, columns: Ints) -> "Router":
        """The same router, for a table that holds only these ascending columns."""
        return replace(self, column=[-1 if at < 0 else int(np.searchsorted(columns, at)) for at in self.column])

    def route(self, x: Floats, rows: Ints) -> Ints:
        """The context for each of these rows."""
        column, threshold, gaps_go_left, left, right = map(np.array, vars(self).values())
        node = np.zeros(len(rows), np.int64)
        while len(moving := np.flatnonzero(column[node] >= 0)):
            at = node[moving]
            value = x[rows[moving], column[at]].astype(np.float32)  # the precision that the tree was fitted in
            goes_left = np.where(np.isnan(value), gaps_go_left[at], value <= threshold[at])
            node[moving] = np.where(goes_left, left[at], right[at])
        return (np.cumsum(column < 0) - 1)[node]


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
    weighed = answer * np.asarray(class_weights)
    return weighed / weighed.sum(1, keepdims=True)


def combine(parts: Sequence[Ints], answers: Sequence[Floats], rows: int) -> Floats:
    """For each of `rows` queries, the mean of the answers that it got."""
    total, votes = np.zeros((rows, *answers[0].shape[1:])), np.zeros(rows)
    for part, answer in zip(parts, answers, strict=True):
        total[part] += answer
        votes[part] += 1
    return (total.T / votes).T
