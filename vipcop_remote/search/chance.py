"""Noticing answers that have the right shape and no meaning: swapped classes, or shuffled rows.

A poor score alone proves nothing, since the context may hold no signal. So a small local forest
is given the very same context and queries, and the model is blamed only if the forest clearly
learns from them.
"""

from dataclasses import dataclass

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.core.metrics import METRICS
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.labels import features
from vipcop_remote.search.trees import GrownTree

# These keep a look at a round, and a forest, to a small part of a search's own time.
MOST_ROWS = 2000  # of the queries, and of the context
MOST_CLASSES = 10  # the commonest ones
TREES = 20
MOST_FORESTS = 3  # a table that they cannot learn is not tried again

FEWEST_ROWS = 10  # inside a class and outside it, or its AUROC says too little
CLEARLY = 4  # standard errors; many, since every answer of a search is looked at
CLEAR_SKILL = 0.15  # an AUROC this far from a half, since many queries make tiny gaps significant
SOME_SKILL = 3  # standard errors that clear a model; it is easier to be cleared than blamed
UPPER_DECILES = 5  # a numeric target's strata are its deciles, and from this one on are "high"

Answered = tuple[Context, Ints, Floats]
"""A context, the rows that it was asked about, and the model's answer."""


@dataclass(frozen=True)
class _Skill:
    """Each class's AUROC against the rest, less a half, and its standard error under chance."""

    values: Floats
    errors: Floats

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def error(self) -> float:
        return float(self.errors.mean())

    def is_clearly(self, sign: int) -> np.ndarray:
        """Which classes are clearly above chance, or for a `sign` of -1, below it."""
        return sign * self.values > np.maximum(CLEAR_SKILL, CLEARLY * self.errors)


class ChanceWatch:
    """Looks at each round's answers. `finding` says what is wrong, once something is."""

    def __init__(self, problem: Problem) -> None:
        self.finding: str | None = None
        self._problem = problem
        self._forests = 0
        self._has_shown_skill = False

    def look(self, answered: list[Answered]) -> None:
        if self.finding or self._forests >= MOST_FORESTS:
            return
        trials = [_Trial(self._problem, *each) for each in answered]
        trials = [trial for trial in trials if len(trial.classes)]
        if not trials:
            return

        worst = min(trials, key=lambda trial: trial.model.values.min())
        inverted = worst.model.is_clearly(-1)
        if inverted.any():
            forest = self._forest(worst)
            if (inverted & forest.is_clearly(+1)).any():
                self._blame("worse than chance", worst.model, forest)
                return

        best = max(trials, key=lambda trial: trial.model.mean)
        self._has_shown_skill |= best.model.mean > SOME_SKILL * best.model.error
        if not self._has_shown_skill:
            forest = self._forest(best)
            lead = forest.mean - best.model.mean
            is_behind = lead > max(CLEAR_SKILL, CLEARLY * best.model.error)
            if is_behind and forest.is_clearly(+1).any():
                self._blame("no better than chance", best.model, forest)

    def _forest(self, trial: "_Trial") -> _Skill:
        self._forests += 1
        return trial.forest()

    def _blame(self, how: str, model: _Skill, forest: _Skill) -> None:
        worst_class = (forest.values - model.values).argmax()
        model_auroc = 0.5 + model.values[worst_class]
        forest_auroc = 0.5 + forest.values[worst_class]
        self.finding = (
            f"The model's answers are {how}: an AUROC of {model_auroc:.2f}, where a small local "
            f"forest gets {forest_auroc:.2f} from the same context. Check that the model is "
            "trained, that it answers the queries in their order, and that its probability "
            "columns follow the sorted classes."
        )


class _Trial:
    """One answer, on some queries outside its context. A numeric target is "high" or "low"."""

    def __init__(self, problem: Problem, context: Context, queries: Ints, answer: Floats) -> None:
        self._problem = problem
        self._context = context
        outside = np.flatnonzero(~np.isin(queries, context.rows))
        outside = outside[:: 1 + len(outside) // MOST_ROWS]
        self._queries = queries[outside]
        self._labels = self._classes_of(self._queries)

        sizes = np.bincount(self._labels, minlength=2)
        commonest = np.argsort(-sizes, kind="stable")[:MOST_CLASSES]
        smaller_side = np.minimum(sizes, len(outside) - sizes)
        self.classes = commonest[smaller_side[commonest] >= FEWEST_ROWS]
        scores = answer[outside]
        self.model = self._skill(scores if scores.ndim == 2 else np.column_stack([-scores, scores]))

    def forest(self) -> _Skill:
        problem = self._problem
        rows = self._context.rows[:: 1 + len(self._context.rows) // MOST_ROWS]
        x = features(problem, rows, self._context.columns)
        queries = features(problem, self._queries, self._context.columns)
        labels = self._classes_of(rows)
        others = int(self.classes.max()) + 1  # one class stands for those that are not looked at
        labels = np.where(np.isin(labels, self.classes), labels, others)

        rng = np.random.default_rng(0)
        votes = np.zeros((len(queries), others + 1))
        options = {"min_samples_leaf": 2, "max_features": "sqrt"}
        for _ in range(TREES):
            weights = rng.exponential(size=len(rows))  # a Bayesian bootstrap
            tree = GrownTree(x, labels, others + 1, weights, rng, **options)
            votes += tree.answers[tree.nodes.apply(queries)]
        return self._skill(votes)

    def _classes_of(self, rows: Ints) -> Ints:
        strata = self._problem.strata[rows]
        if self._problem.classes is None:
            return (strata >= UPPER_DECILES).astype(np.int64)
        return strata

    def _skill(self, scores: Floats) -> _Skill:
        values = []
        errors = []
        for each in self.classes:
            is_member = self._labels == each
            both_sides = np.column_stack([-scores[:, each], scores[:, each]])
            values.append(METRICS["roc_auc"](is_member.astype(np.int64), both_sides) - 0.5)
            # Mann and Whitney's variance, for scores that ignore the labels.
            errors.append(np.sqrt((1 / is_member.sum() + 1 / (~is_member).sum()) / 12))
        return _Skill(np.array(values), np.array(errors))
