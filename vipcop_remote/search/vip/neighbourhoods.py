"""Which rows are near each other, as the leaves of many trees.

Two rows are as near as the share of trees that put them in one region. Each tree is cut at a few
reaches, from its leaves up. A sum over a row's neighbours is then a sum over regions, so no step
compares every pair of rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from vipcop_remote.core.context import Floats, Ints

# A reach is how many of a context's rows a region holds.
FINE, LOCAL, WIDE = 0.5, 2, 8

# Limits on time and memory. More trees measure nearness more exactly.
RANDOM_TREES = (12, 256)
ROWS_TIMES_TREES = 400_000
LEAVES_TIMES_CLASSES = 2_000_000


@dataclass(frozen=True, eq=False)
class Trees:
    """One family of trees over the same rows."""

    leaves: np.ndarray
    """For each row and tree, the number of its leaf. No two trees share a number."""
    regions: dict[float, Ints]
    """For each reach, the region of every leaf."""


def random_trees(x: np.ndarray, context_rows: int, classes: int, rng: np.random.Generator) -> Trees:
    """Trees that halve the rows along random directions. They see no label, and fit no model."""
    x = _standardised(x)
    depths = {
        reach: max(0, round(np.log2(min(context_rows / reach, len(x)))))
        for reach in (FINE, LOCAL, WIDE, context_rows * 100)  # the last takes in the whole table
    }
    depth = depths[FINE]
    count = int(np.clip(ROWS_TIMES_TREES // len(x), *RANDOM_TREES))
    count = max(1, min(count, LEAVES_TIMES_CLASSES // (2**depth * classes)))

    leaves = np.empty((len(x), count), np.int32)
    for tree in range(count):
        directions = rng.standard_normal((depth, x.shape[1]), np.float32)
        node = np.zeros(len(x), np.intp)
        for along in directions @ x.T:
            middles = np.bincount(node, along) / np.maximum(np.bincount(node), 1)
            node = 2 * node + (along > middles[node])
        leaves[:, tree] = tree * 2**depth + node

    every_leaf = np.arange(count * 2**depth)
    return Trees(leaves, {reach: every_leaf >> (depth - cut) for reach, cut in depths.items()})


def _standardised(x: np.ndarray) -> np.ndarray:
    """Clipped at five deviations, so that an outlier does not set the distances."""
    centred = x - x.mean(0, dtype=float).astype(np.float32)
    centred /= (centred.std(0, dtype=float) + 1e-30).astype(np.float32)
    return np.clip(centred, -5, 5, out=centred)


class Neighbourhoods:
    """Families of trees over some `rows` of a problem. A term is one family at one reach.

    The methods take and give tables with a line for each leaf.
    """

    def __init__(self, rows: Ints, families: list[Trees]) -> None:
        self._position = np.full(rows.max() + 1, -1, np.int32)
        self._position[rows] = np.arange(len(rows))
        leaf_counts = [len(family.regions[LOCAL]) for family in families]
        starts = np.cumsum([0, *leaf_counts[:-1]], dtype=np.int32)
        self._leaves = np.hstack([each.leaves + at for each, at in zip(families, starts, strict=True)])
        self._leaf_count = sum(leaf_counts)

        self._terms: list[sparse.csr_array] = []
        reaches = []
        tree_counts = []
        for family, start in zip(families, starts, strict=True):
            for reach, region in family.regions.items():
                ones = np.ones(len(region), np.float32)
                cells = (start + np.arange(len(region)), region)
                self._terms.append(sparse.csr_array((ones, cells), (self._leaf_count, region.max() + 1)))
                reaches.append(reach)
                tree_counts.append(family.leaves.shape[1])

        self.is_local = np.array(reaches) == LOCAL
        """For each term, whether it has the middle reach."""
        self._regions = sparse.hstack(self._terms, format="csr")
        widths = [term.shape[1] for term in self._terms]
        self._term_ends = np.cumsum(widths)[:-1]
        self._term_of_region = np.repeat(np.arange(len(widths)), widths)
        self._tree_share = 1 / np.array(tree_counts, np.float32)[self._term_of_region]
        self._local = self._regions[:, self.is_local[self._term_of_region]]

    @property
    def trees(self) -> int:
        return self._leaves.shape[1]

    def holds(self, rows: Ints) -> np.ndarray:
        """Which of these rows the trees know."""
        return (rows < len(self._position)) & (self._position.take(rows, mode="clip") >= 0)

    def matrix(self, rows: Ints) -> sparse.csr_array:
        """A row-by-leaf matrix of ones."""
        leaves = self._leaves.take(self._position[rows], 0)
        ones = np.ones(leaves.size, np.float32)
        starts = np.arange(len(rows) + 1, dtype=np.int32) * self.trees
        return sparse.csr_array((ones, leaves.ravel(), starts), (len(rows), self._leaf_count))

    def local_totals(self, by_leaf: np.ndarray) -> np.ndarray:
        """For each leaf, the total of its region at the middle reach."""
        return self._local @ (self._local.T @ by_leaf.astype(np.float32))

    def row_weights(self, context_counts: np.ndarray) -> np.ndarray:
        """For each region, what one more row would weigh among the context's rows there."""
        return self._tree_share / (self._regions.T @ context_counts.astype(np.float32) + 1)

    def smooth(self, by_leaf: np.ndarray, row_weights: np.ndarray, coefficients: Floats) -> np.ndarray:
        """For each leaf, its regions' weighted totals, summed over the terms by their coefficients."""
        weights = coefficients.astype(np.float32)[self._term_of_region] * row_weights
        return self._regions @ (weights[:, None] * (self._regions.T @ by_leaf.astype(np.float32)))

    def smooth_each(self, by_leaf: np.ndarray, row_weights: np.ndarray) -> Iterator[np.ndarray]:
        """What `smooth` gives for each term alone."""
        by_leaf = by_leaf.astype(np.float32, copy=False)
        for term, weights in zip(self._terms, np.split(row_weights, self._term_ends), strict=True):
            yield term @ (weights[:, None] * (term.T @ by_leaf))
