"""What a user might do in place of any context: untuned gradient boosting on the whole table."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import cast

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import ThreadpoolController

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.metrics import Metric
from vipcop_remote.data.encoding import with_encodings
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.f_scores import explained_variance
from vipcop_remote.search.sampling import stratified, top

MOST_COLUMNS = 150  # of a wide table, by their F-scores; each one more costs as much as the first
MOST_WORK = 5_000_000  # rows times columns times trees in a round, which is a second or two
MOST_TOTAL_WORK = 350_000_000  # over all rounds; a large table takes fewer and longer steps
MOST_TREES = 150  # a round grows a tree for each class, so several classes get fewer rounds
USEFUL_ROUNDS = 15  # with fewer, boosting is no fair rival, so many classes get more trees
TREES_OF_MANY_CLASSES = 1500
FEWEST_ROUNDS = 3
STOPPING_ROWS = 200  # with fewer, none can be spared to tell when to stop
PROBED_ROWS = 200
LEARNING_RATE = 0.15  # for `MOST_TREES` rounds
MOST_LEARNING_RATE = 0.45  # a third of the rounds at this rate lose 0.001 of AUROC
MOST_BINS = 255  # scikit-learn's limit; a map's coordinates need them all

_THREAD_POOLS = ThreadpoolController()


def _on_one_thread() -> AbstractContextManager[object]:
    """OpenMP's threads spin while they wait. On a busy machine, a second of work takes a minute."""
    return cast(AbstractContextManager[object], _THREAD_POOLS.limit(limits=1, user_api="openmp"))


class Booster:
    """scikit-learn's histogram boosting on the table's own columns, with many categories target-encoded.

    Its work is bounded, so it sees a sample of a very large table.

    Args:
        problem: The split table.
        rows: The rows to learn from.
        seed: For the sample and for the rows that tell it when to stop.

    Attributes:
        rows: Those that it was given, or the sample of them.
        columns: The positions of the columns that it sees.
        quantile: The one that it predicts, where the metric wants that and not the mean.
        model: The fitted estimator.
    """

    def __init__(self, problem: Problem, rows: Ints, seed: int) -> None:
        rng = np.random.default_rng(seed)
        if not problem.encodings:  # a search with synthetic items has none, and its rival must not be the weaker
            problem = with_encodings(problem.without_synthetic(), rng.spawn(1)[0])
        self.problem = problem
        original = replace(problem.without_synthetic(), train=rows)
        columns = problem.encoded(original.usable)
        if len(columns) > MOST_COLUMNS:
            columns = columns[top(explained_variance(original, columns, rng), MOST_COLUMNS)]

        classes = 0 if problem.classes is None else len(problem.classes)
        trees_a_round = classes if classes > 2 else 1
        most_rows = max(MOST_WORK // (len(columns) * trees_a_round), 10 * trees_a_round)
        if len(rows) > most_rows:
            rows = stratified(rows, most_rows, problem.strata, rng, floor=2)
        self.rows = rows
        x = problem.cells(rows, columns)
        has_values = ~np.isnan(x).all(0)
        self.columns = columns[has_values]

        y = problem.y[rows]
        can_stop = len(rows) >= max(STOPPING_ROWS, 10 * classes)
        if classes:
            sizes = np.bincount(y)
            can_stop &= bool(sizes[sizes > 0].min() >= 2)  # its split is stratified
        kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
        rounds = _rounds(trees_a_round, x.size)
        self.quantile = None if classes else wanted_quantile(problem.metric, y)
        loss = {} if self.quantile is None else {"loss": "quantile", "quantile": self.quantile}
        self.model = kind(
            **loss,
            learning_rate=min(LEARNING_RATE * MOST_TREES / rounds, MOST_LEARNING_RATE),
            max_iter=rounds,
            max_bins=int(np.clip(len(rows) // 40, 16, MOST_BINS)),  # on few rows, finer bins only cost time
            min_samples_leaf=int(np.clip(len(rows) // 10, 1, 20)),
            l2_regularization=1,
            early_stopping=can_stop,
            random_state=seed,
        )
        with _on_one_thread():
            self.model.fit(x[:, has_values], y)

    def answer(self, rows: Ints) -> Floats:
        """A probability for each of the problem's classes, or a number, for each of these rows."""
        x = self.problem.cells(rows, self.columns)
        with _on_one_thread():
            if self.problem.classes is None:
                return self.model.predict(x)
            answer = np.zeros((len(rows), len(self.problem.classes)))
            answer[:, self.model.classes_] = self.model.predict_proba(x)
        return answer

    @property
    def classes(self) -> Ints | None:
        """The codes of the classes that it has seen."""
        return None if self.problem.classes is None else self.model.classes_

    def logits(self, rows: Ints, classes: Ints | None) -> Floats:
        """Its raw scores: a column for each of more than two `classes`, and otherwise one column."""
        if classes is None:
            return self.answer(rows)[:, None]
        if np.array_equal(classes, self.model.classes_):
            x = self.problem.cells(rows, self.columns)
            with _on_one_thread():
                return self.model.decision_function(x).reshape(len(rows), -1)
        logs = np.log(self.answer(rows)[:, classes] + 1 / len(self.rows))  # it never saw a rare class
        return logs - logs.mean(1, keepdims=True)


def _rounds(trees_a_round: int, cells: int) -> int:
    """Few enough that boosting takes less time than the rest of a search's own work."""
    for_many_classes = min(USEFUL_ROUNDS, TREES_OF_MANY_CLASSES // trees_a_round)
    wanted = max(MOST_TREES // trees_a_round, for_many_classes)
    return max(FEWEST_ROUNDS, min(wanted, MOST_TOTAL_WORK // (cells * trees_a_round)))


def wanted_quantile(metric: Metric, y: Floats) -> float | None:
    """For a metric that grows in step with the errors, such as a pinball loss, its best quantile.

    A metric is known only by calling it. This one gives an error twice the size, on half of the
    rows, the same value. What too low an answer costs, against too high a one, is then the level.
    """
    sample = y[:: 1 + len(y) // PROBED_ROWS]
    truth = np.tile(sample, 2)
    step = np.abs(sample - sample.mean()).mean()
    errors = (0, step, -step, np.repeat([0, 2 * step], len(sample)))
    with np.errstate(all="ignore"):
        exact, *values = (metric(truth, truth + error) for error in errors)
        too_high, too_low, uneven = metric.sign * (exact - np.array(values))
    if not (too_high > 0 and too_low > 0 and np.isclose(uneven, too_high, rtol=0.01, atol=0)):
        return None
    return float(np.clip(too_low / (too_low + too_high), 0.01, 0.99))
