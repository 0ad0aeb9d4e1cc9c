"""What a local forest knows about the training rows, at no cost in model calls."""

from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from vipcop_remote.context import Floats, Ints
from vipcop_remote.schema import fill_gaps
from vipcop_remote.search.base import Search
from vipcop_remote.search.sampling import stratified, top

MOST_CANDIDATES = 100_000
MOST_RANKED_CELLS = 20_000_000
TREES = 48


class Guide:
    """Judges each candidate row's label, ranks the columns, and says which rows are neighbours.

    Arrays follow `pool`, the candidate rows. Labels are matrices: one-hot classes, or one standardised column.
    """

    def __init__(self, search: Search) -> None:
        self._search, problem = search, search.problem
        self._classify = problem.classes is not None
        self._seed = int(search.rng.integers(2**31))
        count = max(MOST_CANDIDATES, 4 * search.rows)
        self.pool = stratified(problem.train, count, problem.strata, search.rng, floor=search.rows)
        self.strata = problem.strata[self.pool]
        y = problem.y[self.pool]
        self._centre, self._scale = (0.0, 1.0) if self._classify else (float(y.mean()), float(y.std()) or 1.0)
        self.labels = self.as_labels(self.pool)
        self.class_weights = np.ones(1)
        if self._classify:
            shares = problem.class_shares(problem.train)
            self.class_weights = shares ** (1 - problem.metric.balance) / problem.class_shares(self.pool)
        self.weights = self.labels @ self.class_weights if self._classify else np.ones(len(y))
        """How much each row matters to the metric."""
        self.column_values = np.zeros(len(problem.columns))
        self._columns = self._shortlist()
        x = self._features(self.pool, self._columns)
        self._forest = self._grow(x, y, TREES, min_samples_leaf=max(2, len(y) // search.rows // 8), max_features=0.35)
        share = self.column_values[self._columns].sum() or 1
        self.column_values[self._columns] = share * self._forest.feature_importances_
        self.ranking = self._columns[np.argsort(-self._forest.feature_importances_, kind="stable")]
        self.belief, spread = self._out_of_bag(x)
        self.clean = self._agreement(self.belief, self.labels)
        if self._classify:
            self.hard = np.log(1.02 - self.belief.max(1))
            sharp = self.belief ** (3 if problem.metric.balance or problem.metric.on_labels else 1)
            self.target = 0.7 * sharp / sharp.sum(1, keepdims=True) + 0.3 * self.labels
        else:
            self.hard = np.log(spread + 0.01)
            self.target = 0.5 * self.belief + 0.5 * self.labels
        self.leaves = self._neighbourhoods(x, y)

    def as_labels(self, rows: Ints) -> Floats:
        y = self._search.problem.y[rows]
        classes = self._search.problem.classes
        return self.as_answer(y) if classes is None else (y[:, None] == np.arange(len(classes))).astype(float)

    def as_answer(self, answer: Floats) -> Floats:
        """A model's answer in the form of `labels`."""
        return answer if self._classify else (answer[:, None] - self._centre) / self._scale

    def starting_values(self) -> Floats:
        """A log weight for every row of the problem: high for clean rows of the classes that the metric favours."""
        own = np.log(self.weights) + self.clean
        values = np.full(len(self._search.problem.y), own.min())
        values[self.pool] = own
        return values

    def agreement(self) -> Floats:
        """For every row of the problem, the log of how well its label agrees with the forest. 0 is the best."""
        problem = self._search.problem
        values = np.empty(len(problem.y))
        values[self.pool] = self.clean
        others = np.setdiff1d(np.arange(len(values)), self.pool, assume_unique=True)
        for rows in np.array_split(others, 1 + len(others) // MOST_CANDIDATES) if len(others) else ():
            x = self._features(rows, self._columns)
            belief = self._weigh(reduce(np.add, (self._says(tree, x) for tree in self._forest.estimators_)) / TREES)
            values[rows] = self._agreement(belief, self.as_labels(rows))
        return values

    def _features(self, rows: Ints, columns: Ints) -> np.ndarray:
        x = self._search.problem.x
        table = x[np.ix_(rows, columns)]
        if np.isnan(table).any():
            table = fill_gaps(x[np.ix_(self.pool[:: 1 + len(self.pool) // 5000], columns)], table)[1]
        return np.ascontiguousarray(table, np.float32)

    def _grow(self, x: np.ndarray, y: np.ndarray, trees: int, weights: Floats | None = None, **options: float) -> Any:
        kind = RandomForestClassifier if self._classify else RandomForestRegressor
        forest = kind(trees, random_state=self._seed, n_jobs=-1, **options)
        return forest.fit(x, y if self._classify else (y - self._centre) / self._scale, weights)

    def _shortlist(self) -> Ints:
        """As many columns as a context may hold, by a first forest's importances if there are more."""
        search, usable = self._search, self._search.problem.usable
        if search.all_columns_fit:
            return usable
        rows = stratified(self.pool, max(1000, MOST_RANKED_CELLS // len(usable)), search.problem.strata, search.rng, 50)
        features = max(0.1, len(usable) ** -0.5)
        ranker = self._grow(
            self._features(rows, usable), search.problem.y[rows], 100, min_samples_leaf=2, max_features=features
        )
        self.column_values[usable] = ranker.feature_importances_
        return usable[top(ranker.feature_importances_, search.columns)]

    def _says(self, tree: Any, x: np.ndarray) -> Floats:
        said = np.zeros((len(x), self.labels.shape[1]))
        said[:, self._forest.classes_ if self._classify else [0]] = tree.tree_.predict(x)
        return said

    def _out_of_bag(self, x: np.ndarray) -> tuple[Floats, Floats]:
        """What the trees that never saw each row say of it, and how much they differ."""
        total, squares, votes = np.zeros(self.labels.shape), np.zeros(len(x)), np.zeros(len(x))
        for tree, seen in zip(self._forest.estimators_, self._forest.estimators_samples_, strict=True):
            unseen = np.flatnonzero(np.bincount(seen, minlength=len(x)) == 0)
            said = self._says(tree, x[unseen])
            total[unseen] += said
            squares[unseen] += said[:, 0] ** 2
            votes[unseen] += 1
        mean = total / np.maximum(votes, 1)[:, None]
        return self._weigh(mean), np.sqrt(np.maximum(squares / np.maximum(votes, 1) - mean[:, 0] ** 2, 0))

    def _weigh(self, said: Floats) -> Floats:
        if not self._classify:
            return said
        weighed = (said + 1e-9) * self.class_weights
        return weighed / weighed.sum(1, keepdims=True)

    def _agreement(self, belief: Floats, labels: Floats) -> Floats:
        if self._classify:
            return np.log((belief * labels).sum(1) / belief.max(1) + 1e-3)
        typical = np.mean((self.belief - self.labels) ** 2) + 1e-12
        return -np.log1p(((belief - labels) ** 2)[:, 0] / typical)

    def _neighbourhoods(self, x: np.ndarray, y: np.ndarray) -> sparse.csr_array:
        """A row-by-leaf matrix from a forest about as coarse as a context: rows that share leaves sway each other."""
        trees, leaves = 32, max(2, self._search.rows // 2)
        weights = self.weights if self._classify else None
        found = self._grow(x, y, trees, weights, max_leaf_nodes=leaves, max_features=0.35).apply(x)
        found += np.arange(trees) * (found.max() + 1)
        return sparse.csr_array((np.ones(found.size), found.ravel(), np.arange(len(y) + 1) * trees))
