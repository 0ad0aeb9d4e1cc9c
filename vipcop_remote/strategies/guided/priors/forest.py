"""A random forest that says which trees may judge a row, and that can be cut into neighbourhoods of any size."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.search.trees import GrownTree, importances, on_every_core

TREES = 48
ROWS_A_REGION_TREE = 2000  # every round's work grows with the trees that make regions, and only a tall table needs all
ROWS_A_TREE = (8500, 12_000)  # between these, a tree draws a share of the rows
SHARE_A_TREE = 0.25
ROWS_A_CLASS = 500  # a rare class is drawn more often, up to this many rows or its own size, and weighed back
LEAF_CELLS = 250_000  # a tree holds a number for each node and class, so with many classes it gets fewer leaves
CELLS_A_SPLIT = 25_000  # a short table's splits try as many columns as fit in this, and at least 8


Draw = Callable[[np.random.Generator], tuple[Floats, np.ndarray]]
"""Gives each row's weight in a tree, and whether the tree may have seen that row or one that depends on it."""


class Forest:
    """Trees on bootstrap samples of the rows, or of their `units`. `x`, `y` and `classes` are as for a `GrownTree`."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, classes: int | None, units: Ints | None, chances: Floats, seed: int
    ) -> None:
        self._classes, width = classes, x.shape[1]
        self.columns_a_split = int(np.clip(0.35 * width, min(2, width), max(8, CELLS_A_SPLIT // len(y))))
        options = {"min_samples_leaf": int(np.clip(len(y) // 2500, 2, 5)), "max_features": self.columns_a_split}
        if classes and (most_leaves := LEAF_CELLS // classes) < min(len(y), ROWS_A_TREE[1]) // 5:
            options["max_leaf_nodes"] = most_leaves
        count = int(min(len(y), np.clip(SHARE_A_TREE * len(y), *ROWS_A_TREE)))
        draw = _by_rows(count, y, classes) if units is None else _by_units(count, units, chances)

        def grow(rng: np.random.Generator) -> tuple[GrownTree, np.ndarray]:
            weights, seen = draw(rng)
            rows = np.flatnonzero(weights > 0)
            return GrownTree(x.take(rows, 0), y[rows], classes, weights[rows], rng, **options), seen

        self._trees, self._seen = zip(*on_every_core(grow, np.random.default_rng(seed).spawn(TREES)), strict=True)
        self.importances: Floats = importances(self._trees)

    def leaves(self, x: np.ndarray, trees: int = TREES) -> np.ndarray:
        """For each tree, the leaf of each row. Like rows go down together, which nearly halves the time."""
        order = np.argsort(self._trees[0].nodes.apply(x).astype(np.uint16), kind="stable")
        x, back = x.take(order, 0), np.argsort(order)
        found = on_every_core(lambda tree: tree.nodes.apply(x).astype(np.int32).take(back), self._trees[:trees])
        return np.array(found)

    def vote(self, leaves: np.ndarray, *, own: bool = False) -> tuple[Floats, Floats]:
        """The trees' mean answer, and its spread in regression. With `own`, the first rows are judged out of bag."""
        width = self._classes or 2
        total = np.zeros((leaves.shape[1], width + 1), np.float32)
        for tree, seen, found in zip(self._trees, self._seen, leaves, strict=False):
            ballots = np.zeros((len(tree.answers) + 1, width + 1), np.float32)  # the first is an abstention
            ballots[1:, :-1], ballots[1:, -1] = tree.answers if self._classes else tree.answers ** [1, 2], 1
            cast = found + 1
            if own:
                cast[: len(seen)] *= ~seen
            total += ballots.take(cast, 0)
        means = total[:, :-1].astype(float) / np.maximum(total[:, -1:], 1)
        if self._classes:
            return means, np.zeros(len(means))
        return means[:, :1], np.sqrt(np.maximum(means[:, 1] - means[:, 0] ** 2, 0))

    def regions(self, leaves: np.ndarray, share: float, class_weights: Floats) -> sparse.csr_array:
        """A row-by-region matrix, from each tree cut where a node holds less than this `share` of the weight."""
        trees = int(np.clip(leaves.shape[1] // ROWS_A_REGION_TREE, TREES // 2, TREES))
        regions, offset = np.empty((leaves.shape[1], trees), np.int32), 0
        for at, tree in enumerate(self._trees[:trees]):
            nodes = tree.nodes
            mass = nodes.weighted_n_node_samples * (tree.answers @ class_weights if self._classes else 1)
            small = np.flatnonzero((nodes.children_left >= 0) & (mass < share * mass[0]))
            region = np.arange(nodes.node_count)
            region[nodes.children_left[small]] = region[nodes.children_right[small]] = small
            while not np.array_equal(higher := region[region], region):
                region = higher
            kept, region = np.unique(region, return_inverse=True)
            regions[:, at], offset = (offset + region).take(leaves[at]), offset + len(kept)
        starts = np.arange(len(regions) + 1, dtype=np.int32) * trees
        return sparse.csr_array((np.ones(regions.size, np.float32), regions.ravel(), starts), (len(regions), offset))


def _by_rows(count: int, y: np.ndarray, classes: int | None) -> Draw:
    rate = count / len(y)
    rates = np.minimum(min(ROWS_A_CLASS, count / classes / 2) / np.bincount(y)[y], 1) if classes else np.zeros(len(y))
    rare = np.flatnonzero(rates > rate)

    def draw(rng: np.random.Generator) -> tuple[Floats, np.ndarray]:
        weights = np.bincount(rng.integers(len(y), size=count), minlength=len(y)).astype(float)
        weights[rare] = rng.poisson(rates[rare]) * rate / rates[rare]
        return weights, weights > 0

    return draw


def _by_units(count: int, units: Ints, chances: Floats) -> Draw:
    """Rows that depend on each other are seen together. Within those, a row is drawn in proportion to its chance."""
    kinds, unit = np.unique(units, return_inverse=True)

    def draw(rng: np.random.Generator) -> tuple[Floats, np.ndarray]:
        seen = (rng.permutation(len(kinds)) < max(1, round(0.63 * len(kinds))))[unit]
        rows = rng.choice(np.flatnonzero(seen), count, p=chances[seen] / chances[seen].sum())
        return np.bincount(rows, minlength=len(unit)).astype(float), seen

    return draw
