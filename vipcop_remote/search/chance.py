"""Noticing answers that have the right shape and no meaning, such as swapped columns or shuffled rows.

A poor score alone proves nothing, since the context may hold no signal. So a small local forest is given the very
same context and queries, and the model is blamed only if the forest clearly learns from them.
"""

from dataclasses import dataclass

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.core.metrics import METRICS
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.labels import features
from vipcop_remote.search.trees import GrownTree

MOST_QUERIES = 2000
MOST_CLASSES = 10  # the commonest ones
FEWEST_ROWS = 10  # on each side of a class
MOST_FORESTS = 3  # a table that they cannot learn is not tried again
CLEARLY = 4  # standard errors, since every answer of a search is looked at
CLEAR_SKILL = 0.15  # an AUROC this far from a half
TREES = 20

Answered = tuple[Context, Ints, Floats]
"""A context, the rows that it was asked about, and the model's answer."""


@dataclass(frozen=True)
class _Skill:
    """For each class, its AUROC against the rest less a half, and the standard error of that under pure chance."""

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
        self._has_shown_skill |= best.model.mean > (CLEARLY - 1) * best.model.error
        if not self._has_shown_skill:
            forest = self._forest(best)
            lead = forest.mean - best.model.mean
            if lead > max(CLEAR_SKILL, CLEARLY * best.model.error) and forest.is_clearly(+1).any():
                self._blame("no better than chance", best.model, forest)

    def _forest(self, trial: "_Trial") -> _Skill:
        self._forests += 1
        return trial.forest()

    def _blame(self, how: str, model: _Skill, forest: _Skill) -> None:
        at = (forest.values - model.values).argmax()
        self.finding = (
            f"The model's answers are {how}: an AUROC of {0.5 + model.values[at]:.2f}, where a small local forest "
            f"gets {0.5 + forest.values[at]:.2f} from the same context. Check that the model is trained, that it "
            "answers the queries in their order, and that its probability columns follow the sorted classes."
        )


class _Trial:
    """One answer, on some queries outside its context. A numeric target counts as two classes: high and low."""

    def __init__(self, problem: Problem, context: Context, queries: Ints, answer: Floats) -> None:
        self._problem = problem
        self._context = context
        outside = np.flatnonzero(~np.isin(queries, context.rows))
        outside = outside[:: 1 + len(outside) // MOST_QUERIES]
        self._queries = queries[outside]
        self._labels = self._classes_of(self._queries)

        sizes = np.bincount(self._labels, minlength=2)
        commonest = np.argsort(-sizes, kind="stable")[:MOST_CLASSES]
        self.classes = commonest[np.minimum(sizes, len(outside) - sizes)[commonest] >= FEWEST_ROWS]
        scores = answer[outside]
        self.model = self._skill(scores if scores.ndim == 2 else np.column_stack([-scores, scores]))

    def forest(self) -> _Skill:
        problem = self._problem
        rows = self._context.rows[:: 1 + len(self._context.rows) // MOST_QUERIES]
        x = features(problem, rows, self._context.columns)
        queries = features(problem, self._queries, self._context.columns)
        labels = self._classes_of(rows)
        others = int(self.classes.max()) + 1  # one class stands for those that are not looked at
        labels = np.where(np.isin(labels, self.classes), labels, others)

        rng = np.random.default_rng(0)
        votes = np.zeros((len(queries), others + 1))
        for _ in range(TREES):
            weights = rng.exponential(size=len(rows))
            tree = GrownTree(x, labels, others + 1, weights, rng, min_samples_leaf=2, max_features="sqrt")
            votes += tree.answers[tree.nodes.apply(queries)]
        return self._skill(votes)

    def _classes_of(self, rows: Ints) -> Ints:
        strata = self._problem.strata[rows]
        return strata if self._problem.classes is not None else (strata >= 5).astype(np.int64)

    def _skill(self, scores: Floats) -> _Skill:
        values = []
        errors = []
        for each in self.classes:
            is_member = self._labels == each
            both_sides = np.column_stack([-scores[:, each], scores[:, each]])
            values.append(METRICS["roc_auc"](is_member.astype(np.int64), both_sides) - 0.5)
            errors.append(np.sqrt((1 / is_member.sum() + 1 / (~is_member).sum()) / 12))
        return _Skill(np.array(values), np.array(errors))
