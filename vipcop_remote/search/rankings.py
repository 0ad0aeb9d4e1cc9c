"""Free rankings of a wide table's columns. No one of them suits every table, so the model is asked to choose."""

import warnings
from functools import cache

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import enet_path

from vipcop_remote.context import Floats, Ints
from vipcop_remote.search.base import Search
from vipcop_remote.search.labels import Labelling, features
from vipcop_remote.search.sampling import rank_within, stratified, top

FOLDS = 3
MOST_ROWS, MOST_CELLS = 4500, 30_000_000
TREES = 20  # for each fold, and for each second look
LINEAR_COLUMNS = 1500  # the linear models look at this many, by their correlation with the labels


class Rankings:
    """A positive value for each usable column, of each kind, from every row or from those outside one fold.

    Columns that were picked for fitting some rows look good on those rows, so a fold tests only its own rankings.
    """

    def __init__(self, search: Search, labelling: Labelling) -> None:
        problem, self._wanted = search.problem, search.columns
        own, count = problem.own_train, min(MOST_ROWS, max(1000, MOST_CELLS // len(problem.usable)))
        rows = search.rng.permutation(stratified(own, count, problem.strata, search.rng, floor=50))
        self.rows, self.fold = rows, (rank_within(problem.strata[rows]) + problem.strata[rows]) % FOLDS
        self._x, self._seed = features(problem, rows, problem.usable), int(search.rng.integers(2**31))
        self._y = labelling.of(rows)[:, 1:] if labelling.classes == 2 else labelling.of(rows)
        tried = int(max(np.sqrt(len(problem.usable)), min(0.1 * len(problem.usable), 150)))
        self._first_look = [self._forest(self.fold != fold, slice(None), tried, TREES, fold) for fold in range(FOLDS)]
        self._earlier = np.isin(problem.usable, search.earlier.columns if search.earlier else [])
        self.without = cache(self._without)

    def _without(self, fold: int | None) -> dict[str, Floats]:
        rows = self.fold != fold
        sparse, dense = _linear(self._x[rows], self._y[rows], self._wanted)
        first = np.mean(self._first_look, axis=0) if fold is None else self._first_look[fold]
        short = np.union1d(top(first, round(1.2 * self._wanted)), top(dense, round(0.3 * self._wanted)))
        second = self._forest(rows, short, max(1, len(short) // 4), TREES * (3 if fold is None else 1), FOLDS)
        forest = 1e-3 * first + 1e-9 * dense
        forest[short] += second
        both = _by_rank(forest) + _by_rank(sparse)
        return {"forest": forest, "both": both, "sparse": sparse, "dense": dense} | (
            {"earlier": both + self._earlier} if self._earlier.any() else {}
        )

    def _forest(self, rows: np.ndarray, columns: Ints | slice, tried: int, trees: int, draw: int) -> Floats:
        if not rows.any():
            return np.zeros(self._x[:0, columns].shape[1])
        forest = ExtraTreesRegressor(
            trees, min_samples_leaf=3, max_features=tried, random_state=self._seed + draw, n_jobs=-1
        )
        y = self._y[rows]
        return forest.fit(self._x[:, columns][rows], y[:, 0] if y.shape[1] == 1 else y).feature_importances_


def _linear(x: np.ndarray, y: Floats, wanted: int) -> list[Floats]:
    """Sizes of coefficients, summed along the path of a sparse elastic net, and of a dense one."""
    y = ((y - y.mean(0)) / (y.std(0) + 1e-9)).astype(np.float32)
    x = (x - x.mean(0)) * (np.ptp(x, axis=0) > 0)  # rounding leaves a constant column a little off zero
    x /= np.abs(x).max(0) + 1e-30
    x /= x.std(0) + 1e-30
    correlation = np.linalg.norm(x.T @ y, axis=1) / len(y)
    short = top(correlation, max(LINEAR_COLUMNS, 4 * wanted))
    x = np.clip(x[:, short], -5, 5)  # a word that occurs twice would otherwise count as much as a common one
    x = np.asfortranarray((x - x.mean(0)) / (x.std(0) + 1e-9))
    values = []
    for l1_ratio in (0.9, 0.2):
        total, fitted, alpha = 1e-6 * (correlation + 1e-9), None, float(correlation.max() + 1e-9) / l1_ratio
        for _ in range(16):
            alpha *= 0.7
            with warnings.catch_warnings(action="ignore"):  # a rough fit ranks as well as a converged one
                path = enet_path(
                    x, y.squeeze(), l1_ratio=l1_ratio, alphas=[alpha], coef_init=fitted, tol=1e-2, max_iter=50
                )
            fitted = np.asfortranarray(path[1][..., 0])
            sizes = np.linalg.norm(fitted.reshape(-1, len(short)), axis=0)
            total[short] += sizes
            if np.count_nonzero(sizes) >= min(1.5 * wanted, 0.9 * len(short)):
                break
        values.append(total.astype(float))
    return values


def _by_rank(values: Floats) -> Floats:
    return 1 / (10 + np.argsort(np.argsort(-values, kind="stable")))
