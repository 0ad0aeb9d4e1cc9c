"""Free rankings of a wide table's columns. No one of them suits every table, so the model is asked to choose."""

import numpy as np
from scipy.linalg import qr
from scipy.sparse import csr_matrix
from sklearn import config_context
from sklearn.linear_model import enet_path

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.search.labels import Labelling, features
from vipcop_remote.search.quiet import rough_fit
from vipcop_remote.search.sampling import rank_within, ranks, stratified, top
from vipcop_remote.search.state import Search
from vipcop_remote.search.trees import GrownTree, importances, on_every_core

FOLDS = 3
MOST_ROWS, MOST_CELLS = 4500, 30_000_000
TREES = 20  # for each of a fold's two looks
SPARSE = 0.1  # trees grow faster on a sparse matrix where fewer of the cells than this are other than 0
LINEAR_COLUMNS = 1500  # the linear models look at this many, by their correlation with the labels


class Rankings:
    """A positive value for each usable column, of each kind, `without` the rows of one fold or of None.

    Columns that were picked for fitting some rows look good on those rows, so a fold tests only its own rankings.
    """

    def __init__(self, search: Search, labelling: Labelling) -> None:
        problem = search.problem
        own, count = problem.original_train, min(MOST_ROWS, max(1000, MOST_CELLS // len(problem.usable)))
        rows = search.rng.permutation(stratified(own, count, problem.strata, search.rng, floor=50))
        self.rows, self.fold = rows, (rank_within(problem.strata[rows]) + problem.strata[rows]) % FOLDS
        x = features(problem, rows, problem.usable, "F")
        sample = _Sample(x, labelling.of(rows), labelling.classes, search.columns)
        earlier = np.isin(problem.usable, search.earlier.columns if search.earlier else [])
        self.without: dict[int | None, dict[str, Floats]] = {}
        for fold in (*range(FOLDS), None):
            sparse, dense = sample.by_nets(self.fold != fold)
            if fold is None:
                forest = sample.refined(np.mean([kinds["forest"] for kinds in self.without.values()], 0), search.rng)
            else:
                forest = sample.by_forest(self.fold != fold, dense, search.rng)
            both = 1 / (10 + ranks(forest)) + 1 / (10 + ranks(sparse))
            self.without[fold] = {"forest": forest, "both": both, "sparse": sparse, "dense": dense}
            if earlier.any():
                self.without[fold]["earlier"] = both + earlier


class _Sample:
    """Some rows, on which local models value the columns, of which a context takes `wanted`. It changes `x`."""

    def __init__(self, x: np.ndarray, labels: Floats, classes: int | None, wanted: int) -> None:
        self._for_trees, self._classes, self._wanted = x, classes, wanted
        if np.count_nonzero(x) < SPARSE * x.size:
            cells = self._for_trees = csr_matrix(x.T).T
            cells.data = np.sign(cells.data) * np.abs(cells.data) ** 0.1  # most random cuts then part 0 from the rest
        self._x, self._y = _standardise(x), labels.argmax(1) if classes else labels[:, 0]
        self._targets = labels[:, 1:] if classes == 2 else labels

    def by_forest(self, rows: np.ndarray, dense: Floats, rng: np.random.Generator) -> Floats:
        """A first look at every column, and a second at its best and at the `dense` net's."""
        width, wanted = self._x.shape[1], self._wanted
        if not rows.any():
            return 1e-9 * dense
        trees = int(TREES * np.clip(width / (5 * wanted), 0.25, 1))  # fewer where it has few columns to rule out
        first = self._look(rows, slice(None), trees, int(max(np.sqrt(width), min(0.1 * width, 150))), rng)
        short = np.union1d(top(first, round(1.2 * wanted)), top(dense, round(0.3 * wanted)))
        values = 1e-3 * first + 1e-9 * dense
        values[short] += self._look(rows, short, TREES, max(1, len(short) // 4), rng)
        return values

    def refined(self, values: Floats, rng: np.random.Generator) -> Floats:
        """After a last look, on every row, at the best columns."""
        short = top(values, max(1, self._wanted // 2))
        values[short] += self._look(np.ones(len(self._y), bool), short, TREES, max(1, len(short) // 4), rng)
        return values

    def _look(
        self, rows: np.ndarray, columns: Ints | slice, trees: int, tried: int, rng: np.random.Generator
    ) -> Floats:
        x, weights = self._for_trees[:, columns], rows.astype(float)
        split = int(np.clip(weights.sum() // 35, 2, 25))  # smaller nodes take most of the time, and tell little
        options = {"splitter": "random", "min_samples_leaf": 3, "min_samples_split": split, "max_features": tried}
        return importances(
            on_every_core(lambda rng: GrownTree(x, self._y, self._classes, weights, rng, **options), rng.spawn(trees))
        )

    def by_nets(self, rows: np.ndarray) -> list[Floats]:
        """By a sparse elastic net, and by a dense one."""
        if not rows.any():
            return [np.ones(self._x.shape[1])] * 2
        y = np.zeros(self._targets.shape, np.float32)
        y[rows] = _standardise(self._targets[rows])
        correlation = np.linalg.norm(self._x.T @ y, axis=1) / np.count_nonzero(rows)
        short = top(correlation, max(LINEAR_COLUMNS, 4 * self._wanted))
        # Unclipped, a word that occurs twice would count as much as a common one.
        x = _standardise(np.clip(self._x.T.take(short, 0).compress(rows, 1), -5, 5).T)
        x, y = _condensed(x, y[rows])
        values = []
        for l1_ratio in (0.9, 0.2):
            total = 1e-6 * (correlation + 1e-9)
            total[short] += _path_sum(x, y, l1_ratio, float(correlation.max() + 1e-9), 1.5 * self._wanted)
            values.append(total.astype(float))
        return values


def _condensed(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A net for many classes is slow on a tall table. This shorter one has the same mean products, and so fit."""
    if y.shape[1] > 2 and len(x) > 2 * (count := x.shape[1] + y.shape[1]):
        root = qr(np.hstack([x, y]), mode="r", check_finite=False)[0][:count] * np.float32(np.sqrt(count / len(x)))
        x, y = np.hsplit(root, [x.shape[1]])
    return np.asfortranarray(x), np.asfortranarray(y[:, 0] if y.shape[1] == 1 else y)


def _path_sum(x: np.ndarray, y: np.ndarray, l1_ratio: float, strongest: float, enough: float) -> Floats:
    """Sizes of coefficients, summed as the penalty falls from the `strongest` correlation until `enough` are in."""
    options = {"l1_ratio": l1_ratio, "tol": 1e-2, "max_iter": 15, "precompute": False, "check_input": False}
    total, fitted = np.zeros(x.shape[1]), None
    # A rough fit ranks as well as a converged one.
    with rough_fit(), config_context(skip_parameter_validation=True):
        for alpha in strongest / l1_ratio * 0.7 ** np.arange(1, 17):
            fitted = np.asfortranarray(enet_path(x, y, alphas=[alpha], coef_init=fitted, **options)[1][..., 0])
            total += (sizes := np.linalg.norm(fitted.reshape(-1, len(total)), axis=0))
            if np.count_nonzero(sizes) >= min(enough, 0.9 * len(total)):
                break
    return total


def _standardise(x: np.ndarray) -> np.ndarray:
    """In place. A constant column becomes exactly 0, and a huge one does not overflow."""
    low, high = x.min(0), x.max(0)
    x -= low / 2 + high / 2
    x /= np.where(high > low, high / 2 - low / 2 + 1e-30, np.inf)
    x -= x.mean(0)
    x /= np.sqrt(np.einsum("ij,ij->j", x, x) / len(x)) + 1e-30
    return x
