"""What a user might do in place of any context: untuned gradient boosting on the whole table."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem


def boosted_answers(problem: Problem, queries: Ints, seed: int) -> Floats:
    """Classes are weighted where the metric judges labels and weighs classes equally."""
    own = problem.without_synthetic()
    x, y, asked = own.cells(own.train, own.usable), own.y[own.train], own.cells(queries, own.usable)
    filled = ~np.isnan(x).all(0)
    x, asked = x[:, filled], asked[:, filled]
    bins = int(np.clip(len(x) // 40, 16, 255))  # on a short, wide table, finer bins only cost time
    options = {
        "max_bins": bins,
        "min_samples_leaf": int(np.clip(len(x) // 10, 1, 20)),
        "l2_regularization": 1,
        "early_stopping": False,
        "random_state": seed,
    }
    if own.classes is None:
        return HistGradientBoostingRegressor(**options).fit(x, y).predict(asked)
    weights = own.class_shares(own.train)[y] ** -(own.metric.balance * own.metric.on_labels)
    # Even equal weights would make the binning take several times as long as the fit.
    model = HistGradientBoostingClassifier(**options).fit(x, y, weights / weights.mean() if np.ptp(weights) else None)
    answer = np.zeros((len(queries), len(own.classes)))
    answer[:, model.classes_] = model.predict_proba(asked)
    return answer
