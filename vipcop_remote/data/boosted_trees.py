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
        """Every row goes down every tree at once, a level at a time."""
        is_split, slot, value, children = self._arrays
        # Each cell stands twice: with a missing value as one that goes left, and as one that goes right.
        cells = np.stack([np.fmax(x, -np.inf), np.fmin(x, np.inf)], axis=-1).ravel()
        node = np.tile(roots, len(x))
        moving = np.flatnonzero(is_split.take(node))
        row_start = moving // len(roots) * (2 * x.shape[1])
        at = node.take(moving)
        while len(moving):
            goes_right = cells.take(row_start + slot.take(at)) > value.take(at)
            at = children.take(2 * at + goes_right)
            node[moving] = at
            further = np.flatnonzero(is_split.take(at))
            moving = moving.take(further)
            row_start = row_start.take(further)
            at = at.take(further)
        return value.take(node)

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        """For each node: whether it splits, its place among a row's cells, its value, and two children."""
        column = np.array(self.column)
        slot = 2 * column + ~np.array(self.gaps_go_left)
        return [column >= 0, slot, np.array(self.value), np.column_stack([self.left, self.right]).ravel()]
