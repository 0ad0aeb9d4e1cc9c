"""Free rankings of a wide table's columns.

A forest finds columns that matter only together, and elastic nets find those that do not repeat
each other. Neither suits every table, so the model is asked to choose between them and their blend.
"""

from math import isqrt

import numpy as np
from scipy.linalg import qr
from scipy.sparse import csc_matrix, csr_matrix
from sklearn import config_context
from sklearn.linear_model import enet_path

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.search.labels import Labelling, features
from vipcop_remote.search.quiet import rough_fit
from vipcop_remote.search.sampling import rank_within, ranks, stratified, top
from vipcop_remote.search.settings import SETTINGS
from vipcop_remote.search.state import Search
from vipcop_remote.search.trees import GrownTree, importances, on_every_core
from vipcop_remote.search.vip.column_bins import MOST_CELLS


class Rankings:
    """The usable columns' ranks, from 0 for the best, by each kind of local model.

    Args:
        search: It has the table, the width to fill and the random generator.

    Attributes:
        rows: The training rows that the models saw.
        fold: The fold of each of those rows.
        without: For each fold that is raced, the ranks of each kind that were made without its
            rows. Under None are those from all rows.
    """

    def __init__(self, search: Search) -> None:
        problem = search.problem
        count = min(SETTINGS.ranking_rows, max(search.rows, MOST_CELLS // len(problem.usable)))
        rows = stratified(problem.original_train, count, problem.strata, search.rng, floor=isqrt(count))
        self.rows = search.rng.permutation(rows)
        strata = problem.strata[self.rows]
        self.fold = (rank_within(strata) + strata) % SETTINGS.folds

        models = _LocalModels(search, self.rows)
        earlier = np.isin(problem.usable, search.earlier.columns if search.earlier else [])
        self.without: dict[int | None, dict[str, Ints]] = {}
        forests: list[Floats] = []
        for fold in (*range(min(SETTINGS.race_rounds, SETTINGS.folds)), None):
            is_seen = self.fold != fold
            if not is_seen.any():
                is_seen = ~is_seen
            net, dense = models.net_ranks(is_seen)
            if fold is None:
                forest = models.refined_ranks(np.mean(forests, axis=0), net)
            else:
                forests.append(models.forest_importances(is_seen, net))
                forest = _ranks_with_ties_by(forests[-1], net)
            both = ranks(-np.log1p(forest) - np.log1p(net))
            self.without[fold] = {"both": both, "forest": forest, "net": net, "dense": dense}
            if earlier.any():
                self.without[fold]["earlier"] = _ranks_with_ties_by(earlier.astype(float), both)


class _LocalModels:
    """Fits forests and elastic nets to parts of one sample of the rows."""

    def __init__(self, search: Search, rows: Ints) -> None:
        self._width = search.columns
        self._rng = search.rng
        labelling = Labelling(search.problem)
        labels = labelling.of(rows)
        self._classes = labelling.classes
        self._y = labels.argmax(1) if self._classes else labels[:, 0]
        self._targets = labels[:, 1:] if self._classes == 2 else labels

        x = features(search.problem, rows, search.problem.encoded(search.problem.usable), "F")
        self._for_trees = x
        # Trees grow faster on a sparse matrix, once it holds fewer cells than they would try.
        if np.count_nonzero(x) < SETTINGS.split_share * x.size:
            self._for_trees = _sparse_for_trees(x)
        self._x = _standardise(x)

    def forest_importances(self, is_seen: np.ndarray, net: Ints) -> Floats:
        """One pass over every column, and a second over its best and the net's."""
        first = self._importances(is_seen, slice(None))
        shortlist = np.union1d(top(first, self._width), np.flatnonzero(net < self._width / 2))
        # The first pass only orders the columns that the second does not use.
        values = first / len(first)
        values[shortlist] += self._importances(is_seen, shortlist)
        return values

    def refined_ranks(self, values: Floats, net: Ints) -> Ints:
        """The ranks after a last pass, on every row, over the better half of a context's columns."""
        shortlist = top(values, max(1, self._width // 2))
        values[shortlist] += self._importances(np.ones(len(self._y), bool), shortlist)
        return _ranks_with_ties_by(values, net)

    def net_ranks(self, is_seen: np.ndarray) -> list[Ints]:
        """For each net, by the size of the coefficients, and then by correlation with the labels."""
        y = np.zeros(self._targets.shape, np.float32)
        y[is_seen] = _standardise(self._targets[is_seen])
        correlation = np.linalg.norm(self._x.T @ y, axis=1) / np.count_nonzero(is_seen)
        shortlist = top(correlation, max(SETTINGS.net_columns, self._width))
        # Without the squashing, a word that occurs twice would count as much as a common one.
        x = _standardise(np.arcsinh(self._x.T.take(shortlist, 0).compress(is_seen, 1)).T)
        found = []
        for l1_ratio in SETTINGS.l1_ratios:
            sizes = np.zeros(len(correlation))
            if correlation.any():
                sizes[shortlist] = self._path_sum(x, y[is_seen], float(correlation.max()), l1_ratio)
            found.append(_ranks_with_ties_by(sizes, ranks(correlation)))
        return found

    def _importances(self, is_seen: np.ndarray, columns: Ints | slice) -> Floats:
        x = self._for_trees[:, columns]
        weights = is_seen.astype(float)
        tried = min(int(SETTINGS.split_share * x.shape[1]), self._width)
        options = {
            "splitter": "random",
            "max_features": max(isqrt(x.shape[1]), tried),
            # Smaller nodes take most of the time, and tell little.
            "min_samples_split": max(2, isqrt(np.count_nonzero(is_seen))),
        }

        def grow(rng: np.random.Generator) -> GrownTree:
            return GrownTree(x, self._y, self._classes, weights, rng, **options)

        return importances(on_every_core(grow, self._rng.spawn(SETTINGS.ranking_trees)))

    def _path_sum(self, x: np.ndarray, y: np.ndarray, penalty: float, l1_ratio: float) -> Floats:
        """Coefficients' sizes, summed as the penalty falls until more are in than a context holds."""
        least_penalty = penalty / np.sqrt(len(x))  # about the correlation of pure noise
        x, y = _condensed(x, y)
        options = {"max_iter": SETTINGS.net_passes, "precompute": False, "check_input": False}
        total = np.zeros(x.shape[1])
        fitted = None
        with rough_fit(), config_context(skip_parameter_validation=True):
            while penalty >= least_penalty and np.count_nonzero(total) <= min(self._width, len(total) - 1):
                path = enet_path(x, y, l1_ratio=l1_ratio, alphas=[penalty / l1_ratio], coef_init=fitted, **options)[1]
                fitted = np.asfortranarray(path[..., 0])
                total += np.linalg.norm(fitted.reshape(-1, len(total)), axis=0)
                penalty /= np.sqrt(2)
        return total


def _sparse_for_trees(x: np.ndarray) -> csc_matrix:
    """Each column's cells other than 0, moved away from it so that random cuts often part them."""
    cells = csr_matrix(x.T).T
    largest = np.repeat(np.maximum(x.max(0), -x.min(0)), np.diff(cells.indptr))
    cells.data = np.sign(cells.data) + cells.data / largest
    return cells


def _ranks_with_ties_by(values: Floats, other_ranks: Ints) -> Ints:
    return np.argsort(np.lexsort((other_ranks, -values)))


def _condensed(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A net for many classes is slow on a tall table. This shorter one gives the same fit."""
    count = x.shape[1] + y.shape[1]
    if y.shape[1] > 1 and len(x) > count:
        root = qr(np.hstack([x, y]), mode="r", check_finite=False)[0][:count]
        x, y = np.hsplit(root * np.float32(np.sqrt(count / len(x))), [x.shape[1]])
    return np.asfortranarray(x), np.asfortranarray(y[:, 0] if y.shape[1] == 1 else y)


def _standardise(x: np.ndarray) -> np.ndarray:
    """In place. A constant column becomes exactly 0, and a huge one does not overflow."""
    tiny = np.finfo(np.float32).tiny
    low = x.min(0)
    high = x.max(0)
    x -= low / 2 + high / 2
    x /= np.where(high > low, high / 2 - low / 2 + tiny, np.inf)
    x -= x.mean(0)
    x /= np.sqrt(np.einsum("ij,ij->j", x, x) / len(x)) + tiny
    return x
