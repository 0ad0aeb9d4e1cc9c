"""A random forest that says which trees may judge a row, and that can be cut into neighbourhoods of any size."""

from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from vipcop_remote.context import Floats, Ints

TREES = 48
ROWS_A_TREE = 12_000


class Forest:
    """Each tree is grown on a bootstrap sample of `units`, so rows that depend on each other are seen together.

    Within those, a row is drawn in proportion to its `chances`. `x` is float32 without gaps.
    `y` holds class codes below `classes`, or numbers where that is None.
    """

    def __init__(
        self, x: np.ndarray, y: np.ndarray, classes: int | None, units: Ints | None, chances: Floats, seed: int
    ) -> None:
        self._classes, rng = classes, np.random.default_rng(seed)
        self.columns_a_split = int(np.clip(0.35 * x.shape[1], min(2, x.shape[1]), max(8, 60_000 // len(y))))
        kind = DecisionTreeRegressor if classes is None else DecisionTreeClassifier

        def grow(rng: np.random.Generator) -> tuple[Any, np.ndarray]:
            rows, seen = _sample(units, chances, rng)
            rows, repeats = np.unique(rows, return_counts=True)
            tree = kind(
                min_samples_leaf=int(np.clip(len(y) // 2500, 2, 5)),
                max_features=self.columns_a_split,
                random_state=int(rng.integers(2**31)),
            )
            return tree.fit(x[rows], y[rows], repeats), seen

        grown = Parallel(-1, prefer="threads")(delayed(grow)(each) for each in rng.spawn(TREES))
        self._trees, self._seen = zip(*grown, strict=True)
        self.importances: Floats = np.mean([tree.feature_importances_ for tree in self._trees], axis=0)

    def leaves(self, x: np.ndarray, trees: int = TREES) -> np.ndarray:
        """For each tree, the leaf of each row."""
        return np.array([tree.tree_.apply(x) for tree in self._trees[:trees]], np.int32)

    def vote(self, leaves: np.ndarray, *, own: bool = False) -> tuple[Floats, Floats]:
        """The trees' mean answer and its spread. With `own`, the first rows are the forest's, judged out of bag."""
        count = leaves.shape[1]
        total, squares, votes = np.zeros((count, self._classes or 1)), np.zeros(count), np.zeros(count)
        for tree, seen, found in zip(self._trees, self._seen, leaves, strict=False):
            has_say = np.ones(count)
            if own:
                has_say[: len(seen)] = ~seen
            said = self._values(tree).take(found, axis=0) * has_say[:, None]
            total += said
            squares += said[:, 0] ** 2
            votes += has_say
        votes = np.maximum(votes, 1)
        mean = total / votes[:, None]
        return mean, np.sqrt(np.maximum(squares / votes - mean[:, 0] ** 2, 0))

    def regions(self, leaves: np.ndarray, share: float, class_weights: Floats) -> sparse.csr_array:
        """A row-by-region matrix, from each tree cut where a node holds less than this `share` of the weight."""
        regions, offset = np.empty(leaves.shape[::-1], np.int32), 0
        for at, tree in enumerate(self._trees):
            nodes = tree.tree_
            mass = nodes.weighted_n_node_samples * (self._values(tree) @ class_weights if self._classes else 1)
            small = np.flatnonzero((nodes.children_left >= 0) & (mass < share * mass[0]))
            region = np.arange(nodes.node_count)
            region[nodes.children_left[small]] = region[nodes.children_right[small]] = small
            while not np.array_equal(higher := region[region], region):
                region = higher
            kept, region = np.unique(region, return_inverse=True)
            regions[:, at], offset = offset + region[leaves[at]], offset + len(kept)
        starts = np.arange(len(regions) + 1, dtype=np.int32) * len(leaves)
        return sparse.csr_array((np.ones(regions.size, np.float32), regions.ravel(), starts), (len(regions), offset))

    def _values(self, tree: Any) -> Floats:
        """Each node's answer, with a column for every class, even one that the tree never saw."""
        values = tree.tree_.value[:, 0]
        if self._classes in (None, values.shape[1]):
            return values
        widened = np.zeros((len(values), self._classes or 1))
        widened[:, tree.classes_] = values
        return widened


def _sample(units: Ints | None, chances: Floats, rng: np.random.Generator) -> tuple[Ints, np.ndarray]:
    """A tree's rows, with repeats, and whether it has seen each row or another of the same unit."""
    count = len(chances)
    if units is None:
        rows = rng.integers(count, size=min(count, ROWS_A_TREE))
        return rows, np.bincount(rows, minlength=count) > 0
    kinds = np.unique(units)
    seen = np.isin(units, rng.choice(kinds, max(1, round(0.63 * len(kinds))), replace=False))
    return rng.choice(np.flatnonzero(seen), min(count, ROWS_A_TREE), p=chances[seen] / chances[seen].sum()), seen
