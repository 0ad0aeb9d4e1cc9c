"""A fitted booster as plain lists, so that a run folder holds it without a pickle."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from vipcop_remote.core.context import Floats, Ints

CELLS_AT_ONCE = 200_000  # rows times trees, which stay in the processor's cache


@dataclass(frozen=True)
class BoostedTrees:
    """Each learned column is its `baseline` plus one leaf's `value` from each of its trees.

    The lists from `column` on have an entry for each node of every tree.
    """

    baseline: list[float]
    roots: list[list[int]]
    """For each learned column, the first node of each of its trees."""
    column: list[int]
    """The column that a node looks at, or -1 for a leaf."""
    value: list[float]
    """A node's threshold, up to which a row goes left, or a leaf's answer."""
    gaps_go_left: list[bool]
    left: list[int]
    right: list[int]

    @classmethod
    def of(cls, model: Any, columns: Ints) -> "BoostedTrees":
        """From scikit-learn's histogram boosting, fitted on these columns."""
        trees = [tree.nodes for in_round in model._predictors for tree in in_round]
        sizes = [len(nodes) for nodes in trees]
        starts = np.cumsum(sizes) - sizes
        nodes = np.concatenate(trees)
        is_leaf = nodes["is_leaf"].astype(bool)
        # A split on missing values alone has an infinite threshold, which JSON cannot hold.
        thresholds = np.minimum(nodes["num_threshold"], np.finfo(float).max)
        return cls(
            baseline=model._baseline_prediction.ravel().tolist(),
            roots=starts.reshape(-1, model.n_trees_per_iteration_).T.tolist(),
            column=np.where(is_leaf, -1, columns[nodes["feature_idx"]]).tolist(),
            value=np.where(is_leaf, nodes["value"], thresholds).tolist(),
            gaps_go_left=nodes["missing_go_to_left"].astype(bool).tolist(),
            left=(nodes["left"] + np.repeat(starts, sizes)).tolist(),
            right=(nodes["right"] + np.repeat(starts, sizes)).tolist(),
        )

    @property
    def sources(self) -> list[int]:
        return sorted(set(self.column) - {-1})

    def apply(self, x: Floats) -> Floats:
        """The learned columns for these rows."""
        roots = np.array(self.roots)
        step = max(1, CELLS_AT_ONCE // roots.size)
        learned = np.empty((len(x), len(roots)))
        for start in range(0, len(x), step):
            block = x[start : start + step]
            leaves = self._leaf_values(block, roots.ravel()).reshape(len(block), *roots.shape)
            learned[start : start + step] = leaves.sum(2) + self.baseline
        return learned

    def only(self, learned: Ints, columns: Ints) -> "BoostedTrees":
        """Just these learned columns, for a table of only the ascending `columns`."""
        moved = np.where(np.array(self.column) < 0, -1, np.searchsorted(columns, self.column))
        return replace(
            self,
            baseline=[self.baseline[at] for at in learned],
            roots=[self.roots[at] for at in learned],
            column=moved.tolist(),
        )

    def _leaf_values(self, x: Floats, roots: Ints) -> Floats:
        column, value, gaps_go_left, left, right = self._arrays
        node = np.tile(roots, len(x))
        moving = np.flatnonzero(column[node] >= 0)
        while len(moving):
            at = node[moving]
            cells = x[moving // len(roots), column[at]]
            goes_left = np.where(np.isnan(cells), gaps_go_left[at], cells <= value[at])
            node[moving] = np.where(goes_left, left[at], right[at])
            moving = moving[column[node[moving]] >= 0]
        return value[node]

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        return [np.array(each) for each in (self.column, self.value, self.gaps_go_left, self.left, self.right)]
