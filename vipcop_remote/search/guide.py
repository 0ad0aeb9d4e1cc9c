"""What a local forest knows about the training rows, at no cost in model calls."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from vipcop_remote.context import Floats, Ints
from vipcop_remote.schema import fill_gaps
from vipcop_remote.search.base import Search
from vipcop_remote.search.resemblance import resemblance
from vipcop_remote.search.sampling import stratified, top

MOST_CANDIDATES = 100_000
TREES = 48
ROWS_A_TREE = 12_000
RANKING_ROWS = 3000
ROWS_A_REGION = 2  # of the context


class Guide:
    """Judges each candidate row's label, ranks the columns, and says which rows are neighbours.

    Arrays follow `pool`, the candidate rows. Labels are matrices: one-hot classes, or one standardised column.
    The forest learns from the user's own rows alone, since made rows would only echo them.
    """

    def __init__(self, search: Search) -> None:
        self._search, problem = search, search.problem
        self._classify = problem.classes is not None
        self._seed = int(search.rng.integers(2**31))
        count = max(MOST_CANDIDATES, 4 * search.rows)
        self.pool = stratified(problem.train, count, problem.strata, search.rng, floor=search.rows)
        self.strata = problem.strata[self.pool]
        self.real = int(np.searchsorted(self.pool, problem.own_rows))
        """How many of the pool's rows, at its start, are the user's own."""
        y = problem.y[self.pool[: self.real]]
        self._centre, self._scale = (0.0, 1.0) if self._classify else (float(y.mean()), float(y.std()) or 1.0)
        self.labels = self.as_labels(self.pool)
        self.class_weights = np.ones(1)
        if self._classify:
            shares = problem.class_shares(problem.train)
            self.class_weights = shares ** (1 - problem.metric.balance) / problem.class_shares(self.pool)
        self.weights = self.labels @ self.class_weights if self._classify else np.ones(len(self.pool))
        """How much each row matters to the metric."""
        self.column_values = np.zeros(len(problem.columns))
        self._columns = self._shortlist()
        x = self._features(self.pool, self._columns)
        tried = int(np.clip(0.35 * x.shape[1], min(2, x.shape[1]), max(8, 60_000 // len(y))))
        self._forest = self._grow(x[: self.real], y, TREES, tried, min(len(y), ROWS_A_TREE))
        share = self.column_values[self._columns].sum() or 1
        self.column_values[self._columns] = share * self._forest.feature_importances_
        self.ranking = self._columns[np.argsort(-self._forest.feature_importances_, kind="stable")]
        found = self._forest.apply(x).T
        self.belief, spread = self._vote(found, self._forest.estimators_samples_)
        self.regions = self._neighbourhoods(found)
        self.clean = self._agreement(self.belief, self.labels)
        self.hard = np.log(1.02 - self.belief.max(1) if self._classify else spread + 0.01)
        self.target = self._target()
        if problem.validation_may_differ:
            alike = resemblance(x[: self.real], self._features(search.validation, self._columns), tried, self._seed)
            self.weights[: self.real] *= alike / alike.mean()
            self.clean[: self.real] += 0.2 * np.log(alike)

    def _target(self) -> Floats:
        """What a good answer for each row would be: a blend of the forest's belief and the row's own label.

        The forest is trusted as far as it has seen more rows of a class than a context can hold.
        """
        if not self._classify:
            return (self.belief + self.labels) / 2
        metric = self._search.problem.metric
        sharp = self.belief ** (3 if metric.balance or metric.on_labels else 1)
        counts = self.labels[: self.real].sum(0)
        held = self._search.rows * self.class_weights / (counts @ self.class_weights)
        trust = (1 - np.sqrt(np.minimum(held, 1)))[self.strata, None]
        return trust * sharp / sharp.sum(1, keepdims=True) + (1 - trust) * self.labels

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
        values = np.empty(len(self._search.problem.y))
        values[self.pool] = self.clean
        others = np.setdiff1d(np.arange(len(values)), self.pool, assume_unique=True)
        for start in range(0, len(others), MOST_CANDIDATES):
            rows = others[start : start + MOST_CANDIDATES]
            belief, _ = self._vote(self._forest.apply(self._features(rows, self._columns)).T)
            values[rows] = self._agreement(belief, self.as_labels(rows))
        return values

    def _features(self, rows: Ints, columns: Ints) -> np.ndarray:
        x = self._search.problem.x
        table = x[np.ix_(rows, columns)]
        if np.isnan(table).any():
            table = fill_gaps(x[np.ix_(self.pool[:: 1 + len(self.pool) // 5000], columns)], table)[1]
        return np.ascontiguousarray(table, np.float32)

    def _grow(self, x: np.ndarray, y: np.ndarray, trees: int, columns_a_split: int, rows_a_tree: int) -> Any:
        kind = RandomForestClassifier if self._classify else RandomForestRegressor
        forest = kind(
            trees,
            min_samples_leaf=int(np.clip(len(y) // 2500, 2, 5)),
            max_features=columns_a_split,
            max_samples=rows_a_tree,
            random_state=self._seed,
            n_jobs=-1,
        )
        return forest.fit(x, y if self._classify else (y - self._centre) / self._scale)

    def _shortlist(self) -> Ints:
        """As many columns as a context may hold, by a first forest's importances if there are more."""
        search, usable = self._search, self._search.problem.usable
        if search.all_columns_fit:
            return usable
        rows = stratified(self.pool[: self.real], RANKING_ROWS, search.problem.strata, search.rng, floor=50)
        tried = int(max(np.sqrt(len(usable)), min(0.1 * len(usable), 150)))
        ranker = self._grow(self._features(rows, usable), search.problem.y[rows], 100, tried, len(rows))
        self.column_values[usable] = ranker.feature_importances_
        return usable[top(ranker.feature_importances_, search.columns)]

    def _vote(self, found: Ints, samples: list[Ints] | None = None) -> tuple[Floats, Floats]:
        """What the trees say of rows in these leaves, and how much they differ. A tree that saw a row has no say."""
        count = found.shape[1]
        total, squares, votes = (
            np.zeros((count, self._forest.estimators_[0].tree_.value.shape[2])),
            np.zeros(count),
            np.zeros(count),
        )
        for at, tree in enumerate(self._forest.estimators_):
            unseen = np.ones(count) if samples is None else np.bincount(samples[at], minlength=count) == 0
            said = tree.tree_.value[:, 0].take(found[at], axis=0) * unseen[:, None]
            total += said
            squares += said[:, 0] ** 2
            votes += unseen
        mean = total / np.maximum(votes, 1)[:, None]
        spread = np.sqrt(np.maximum(squares / np.maximum(votes, 1) - mean[:, 0] ** 2, 0))
        if not self._classify:
            return mean, spread
        weighed = np.full((count, len(self.class_weights)), 1e-9)
        weighed[:, self._forest.classes_] += mean
        weighed *= self.class_weights
        return weighed / weighed.sum(1, keepdims=True), spread

    def _agreement(self, belief: Floats, labels: Floats) -> Floats:
        if self._classify:
            return np.log((belief * labels).sum(1) / belief.max(1) + 1e-3)
        typical = np.mean((self.belief - self.labels) ** 2) + 1e-12
        return -np.log1p(((belief - labels) ** 2)[:, 0] / typical)

    def _neighbourhoods(self, found: Ints) -> sparse.csr_array:
        """A row-by-region matrix, from the trees cut about as coarse as a context: rows in a region sway each other."""
        regions, offset = np.empty(found.shape[::-1], np.int32), 0
        weights = self.class_weights[self._forest.classes_] if self._classify else None
        for at, tree in enumerate(each.tree_ for each in self._forest.estimators_):
            mass = tree.weighted_n_node_samples * (1 if weights is None else tree.value[:, 0] @ weights)
            small = np.flatnonzero((tree.children_left >= 0) & (mass < ROWS_A_REGION * mass[0] / self._search.rows))
            region = np.arange(tree.node_count)
            region[tree.children_left[small]] = region[tree.children_right[small]] = small
            while not np.array_equal(higher := region[region], region):
                region = higher
            regions[:, at], offset = offset + region[found[at]], offset + tree.node_count
        starts = np.arange(len(regions) + 1) * len(found)
        return sparse.csr_array((np.ones(regions.size), regions.ravel(), starts))
