"""A random forest that judges rows out of bag, and can be cut into neighbourhoods of any size."""

from collections.abc import Callable

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.search.settings import SETTINGS
from vipcop_remote.search.trees import GrownTree, importances, on_every_core
from vipcop_remote.search.vip.neighbourhoods import LOCAL, WIDE, Trees

LEAVES_TIMES_CLASSES = 250_000  # a tree holds a number for each, so many classes get fewer leaves

Draw = Callable[[np.random.Generator], tuple[Floats, np.ndarray]]
"""Gives each row's weight in a tree, and whether the tree may have seen it or one of its group."""


class Forest:
    """Trees on bootstrap samples of the rows, or of their `groups`.

    `x`, `y` and `classes` are as for a `GrownTree`. With groups, a row is drawn by its `chances`.
    """

    def __init__(
        self, x: np.ndarray, y: np.ndarray, classes: int | None, groups: Ints | None, chances: Floats, seed: int
    ) -> None:
        self._classes = classes
        count = min(len(y), SETTINGS.rows_a_tree)
        width = x.shape[1]
        # A third of the columns, as is usual, but fewer where that would make a tall table slow.
        most_columns = max(8, int(2.5 * SETTINGS.rows_a_tree) // len(y))
        self.columns_a_split = int(np.clip(0.35 * width, min(2, width), most_columns))
        options = {"min_samples_leaf": int(np.clip(len(y) // 2500, 2, 5)), "max_features": self.columns_a_split}
        if classes and LEAVES_TIMES_CLASSES // classes < count // options["min_samples_leaf"]:
            options["max_leaf_nodes"] = LEAVES_TIMES_CLASSES // classes
        draw = _by_rows(count, y, classes) if groups is None else _by_groups(count, groups, chances)

        def grow(rng: np.random.Generator) -> tuple[GrownTree, np.ndarray]:
            weights, seen = draw(rng)
            rows = np.flatnonzero(weights > 0)
            return GrownTree(x.take(rows, 0), y[rows], classes, weights[rows], rng, **options), seen

        grown = on_every_core(grow, np.random.default_rng(seed).spawn(SETTINGS.trees))
        self._trees = [tree for tree, _ in grown]
        self._seen = [seen for _, seen in grown]
        self.importances: Floats = importances(self._trees)

    def leaves(self, x: np.ndarray) -> np.ndarray:
        """For each tree, the leaf of each row."""
        leaves, back = self._sorted_leaves(x, self._trees)
        return leaves.take(back, 1)

    def answer(self, x: np.ndarray) -> Floats:
        """For new rows. Every tree may judge them, so a third of the trees do as well as out of bag."""
        leaves, back = self._sorted_leaves(x, self._trees[: len(self._trees) // 3])
        return self.vote(leaves)[0].take(back, 0)

    def _sorted_leaves(self, x: np.ndarray, trees: list[GrownTree]) -> tuple[np.ndarray, Ints]:
        """Like rows go down together, which is twice as fast. The positions put them back in order."""
        order = np.argsort(self._trees[0].nodes.apply(x).astype(np.uint16), kind="stable")
        x = x.take(order, 0)
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        leaves = on_every_core(lambda tree: tree.nodes.apply(x).astype(np.int32), trees)
        return np.array(leaves), back

    def vote(self, leaves: np.ndarray, *, out_of_bag: bool = False) -> tuple[Floats, Floats]:
        """The trees' mean answer, and its spread in regression.

        With `out_of_bag`, the first rows are the training rows, and a tree that saw one abstains.
        """
        width = self._classes or 2  # in regression, the answer and its square
        total = np.zeros((leaves.shape[1], width + 1), np.float32)
        for tree, seen, found in zip(self._trees, self._seen, leaves, strict=False):
            ballots = np.zeros((len(tree.answers) + 1, width + 1), np.float32)  # the first abstains
            ballots[1:, :-1] = tree.answers if self._classes else tree.answers ** [1, 2]
            ballots[1:, -1] = 1
            cast = found + 1
            if out_of_bag:
                cast[: len(seen)] *= ~seen
            total += ballots.take(cast, 0)
        means = total[:, :-1].astype(float) / np.maximum(total[:, -1:], 1)
        if self._classes:
            return means, np.zeros(len(means))
        return means[:, :1], np.sqrt(np.maximum(means[:, 1] - means[:, 0] ** 2, 0))

    def cut(self, leaves: np.ndarray, context_rows: int, class_weights: Floats) -> Trees:
        """Each tree, cut where a node holds a few rows of a context that has these class weights."""
        # Every round's work grows with the trees, and only a tall table gains from all of them.
        is_tall = leaves.shape[1] > 5 * SETTINGS.rows_a_tree
        trees = self._trees if is_tall else self._trees[: len(self._trees) // 2]
        cut_leaves = np.empty((leaves.shape[1], len(trees)), np.int32)
        wide_regions = []
        leaf_count = 0
        wide_count = 0
        for at, tree in enumerate(trees):
            local, leaf_of_node = np.unique(self._tops(tree, LOCAL / context_rows, class_weights), return_inverse=True)
            wide = np.unique(self._tops(tree, WIDE / context_rows, class_weights)[local], return_inverse=True)[1]
            cut_leaves[:, at] = (leaf_count + leaf_of_node).take(leaves[at])
            wide_regions.append(wide_count + wide)
            leaf_count += len(local)
            wide_count += wide.max() + 1
        return Trees(cut_leaves, {LOCAL: np.arange(leaf_count), WIDE: np.concatenate(wide_regions)})

    def _tops(self, tree: GrownTree, share: float, class_weights: Floats) -> Ints:
        """For each node, its highest ancestor that holds less than this share of the weight."""
        nodes = tree.nodes
        mass = nodes.weighted_n_node_samples * (tree.answers @ class_weights if self._classes else 1)
        small = np.flatnonzero((nodes.children_left >= 0) & (mass < share * mass[0]))
        top = np.arange(nodes.node_count)
        top[nodes.children_left[small]] = small
        top[nodes.children_right[small]] = small
        while not np.array_equal(top[top], top):
            top = top[top]
        return top


def _by_rows(count: int, y: np.ndarray, classes: int | None) -> Draw:
    """A rare class is drawn more often, up to a twentieth of the sample, and weighed back."""
    rate = count / len(y)
    rates = np.zeros(len(y))
    if classes:
        rates = np.minimum(count / max(20, 2 * classes) / np.bincount(y)[y], 1)
    rare = np.flatnonzero(rates > rate)

    def draw(rng: np.random.Generator) -> tuple[Floats, np.ndarray]:
        weights = np.bincount(rng.integers(len(y), size=count), minlength=len(y)).astype(float)
        weights[rare] = rng.poisson(rates[rare]) * rate / rates[rare]
        return weights, weights > 0

    return draw


def _by_groups(count: int, groups: Ints, chances: Floats) -> Draw:
    """A tree sees as large a share of the groups as a bootstrap would of the rows."""
    names, group = np.unique(groups, return_inverse=True)
    groups_a_tree = max(1, round((1 - 1 / np.e) * len(names)))

    def draw(rng: np.random.Generator) -> tuple[Floats, np.ndarray]:
        seen = (rng.permutation(len(names)) < groups_a_tree)[group]
        rows = rng.choice(np.flatnonzero(seen), count, p=chances[seen] / chances[seen].sum())
        return np.bincount(rows, minlength=len(group)).astype(float), seen

    return draw
