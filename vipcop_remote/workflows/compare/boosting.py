"""What a user might do in place of any context: untuned gradient boosting on the whole table."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem


def boosted_answers(problem: Problem, queries: Ints, seed: int) -> Floats:
    """Classes are weighted where the metric judges labels and weighs classes equally."""
    problem = problem.without_synthetic()
    x = problem.cells(problem.train, problem.usable)
    y = problem.y[problem.train]
    has_values = ~np.isnan(x).all(0)
    x = x[:, has_values]
    query_cells = problem.cells(queries, problem.usable)[:, has_values]
    options = {
        "max_bins": int(np.clip(len(x) // 40, 16, 255)),  # on few rows, finer bins only cost time
        "min_samples_leaf": int(np.clip(len(x) // 10, 1, 20)),
        "l2_regularization": 1,
        "early_stopping": False,
        "random_state": seed,
    }
    if problem.classes is None:
        return HistGradientBoostingRegressor(**options).fit(x, y).predict(query_cells)

    weights = problem.metric.class_weights(problem.class_shares(problem.train))[y] ** problem.metric.on_labels
    # Even equal weights would make the binning take several times as long as the fit.
    sample_weight = weights / weights.mean() if np.ptp(weights) else None
    model = HistGradientBoostingClassifier(**options).fit(x, y, sample_weight)
    answer = np.zeros((len(queries), len(problem.classes)))
    answer[:, model.classes_] = model.predict_proba(query_cells)
    return answer
