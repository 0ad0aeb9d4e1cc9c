"""What a local forest knows about the training rows, at no cost in model calls."""

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.splitting import lateness
from vipcop_remote.search.labels import MOST_LABEL_CELLS, Labelling, features
from vipcop_remote.search.sampling import stratified
from vipcop_remote.search.state import Search
from vipcop_remote.strategies.guided.priors.density_ratio import density_ratio
from vipcop_remote.strategies.guided.priors.forest import TREES, Forest
from vipcop_remote.strategies.guided.priors.pool import CandidatePool

MOST_CANDIDATES = 100_000
RECENT = 3  # in time order, the forest sees the last row more often than the first by this log factor
ROWS_A_REGION = 2  # of the context


class ForestPrior:
    """Judges each candidate row's label, ranks some columns, and says which rows are neighbours.

    The forest learns from the user's own rows alone, since made rows would only echo them. Where rows depend on each
    other, by time or by group, a training row is no test of a context, so the validation rows are asked instead.
    """

    def __init__(self, search: Search, columns: Ints) -> None:
        self._search, self._columns, problem = search, columns, search.problem
        self.labelling = labelling = Labelling(problem)
        self._most_rows = min(MOST_CANDIDATES, MOST_LABEL_CELLS // (labelling.classes or 1))
        count, seed = max(self._most_rows, 4 * search.rows), int(search.rng.integers(2**31))
        self.candidates = stratified(problem.train, count, problem.strata, search.rng, floor=search.rows)
        own = self.candidates[self.candidates < problem.original_rows]
        self._rows = self.candidates if problem.groups is None else np.concatenate([self.candidates, search.validation])
        self._own, self._labels = len(own), labelling.of(self._rows)
        self.class_weights = labelling.class_weights(self.candidates)
        x = features(problem, self._rows, columns)
        y = self._labels[: len(own), 0] if problem.classes is None else problem.y[own]
        chances = np.ones(len(own)) if problem.times is None else np.exp(RECENT * lateness(problem.times[own]))
        self._forest = Forest(x[: len(own)], y, labelling.classes, problem.groups_of(own), chances, seed)
        self.column_values = np.zeros(len(problem.columns))
        self.column_values[columns] = self._forest.importances
        self._leaves = self._forest.leaves(x)
        self._votes, spread = self._forest.vote(self._leaves, own=True)
        self._misfit = float(np.mean((self._votes - self._labels) ** 2)) + 1e-12
        self._weights = labelling.weights(self._rows, self.class_weights)
        self._belief = labelling.reweighed(self._votes, self.class_weights)
        self._clean = np.log(self._agreement(self._belief, self._labels) / self._best(self._belief) + 1e-3)
        self._hard = np.log(1.02 - self._belief.max(1) if labelling.classes else spread + 0.01)
        if problem.validation_may_differ:
            given = features(problem, search.validation, columns)
            alike = density_ratio(x[: len(own)], given, self._forest.columns_a_split, seed)
            self._weights[: len(own)] *= alike / alike.mean()
            self._clean[: len(own)] += 0.2 * np.log(alike)
        self._by_forest = self._trust_in_every_row()
        self.trust = self._by_forest.copy()
        """For every row of the problem, how likely its label is, from 0 to 1, by the forest and by the model."""
        self._heard, self._times_heard = np.zeros(len(problem.y), np.float32), np.zeros(len(problem.y), np.float32)

    def field(self, size: int) -> CandidatePool:
        """Every candidate, for a context of `size` rows."""
        problem, at = self._search.problem, np.arange(len(self._rows))
        return CandidatePool(
            self._rows,
            problem.strata[self._rows],
            self._labels,
            self._weights,
            self._clean,
            self._hard,
            self._target(size),
            self._forest.regions(self._leaves, ROWS_A_REGION / size, self.class_weights),
            np.where(at < len(self.candidates), 0, -np.inf),
            at < self._own if problem.groups is None else at >= len(self.candidates),
        )

    def _target(self, size: int) -> Floats:
        """A blend of the forest's belief and the row's own label.

        The forest is trusted as far as it has seen more rows of a class than a context can hold.
        """
        problem = self._search.problem
        if problem.times is not None:  # the forest knows only the past
            return self._labels
        if problem.classes is None:
            return (self._belief + self._labels) / 2
        sharp = self._belief ** (3 if problem.metric.balance or problem.metric.on_labels else 1)
        held = size * self.class_weights / (self._labels[: self._own].sum(0) @ self.class_weights)
        trust = (1 - np.sqrt(np.minimum(held, 1)))[problem.y[self._rows], None]
        return trust * sharp / sharp.sum(1, keepdims=True) + (1 - trust) * self._labels

    def answer(self, rows: Ints, trees: int = TREES // 2) -> Floats:
        """The forest's answer for rows that it has not seen, in the form of labels."""
        return self._forest.vote(self._forest.leaves(features(self._search.problem, rows, self._columns), trees))[0]

    def update(self, rows: Ints, answer: Floats) -> None:
        """Take the model's answers about rows outside its context as a second opinion on their labels."""
        plain = self.labelling.reweighed(answer, 1 / self.class_weights)
        self._heard[rows] += self._agreement(plain, self.labelling.of(rows))
        times = self._times_heard[rows] = self._times_heard[rows] + 1
        say = 0.5 * times / (times + 1)
        self.trust[rows] = (1 - say) * self._by_forest[rows] + say * self._heard[rows] / times

    def starting_values(self) -> Floats:
        """A log weight for every row of the problem: high for clean rows of the classes that the metric favours."""
        own = np.log(self._weights) + self._clean
        values = np.full(len(self.trust), own.min())
        values[self._rows] = own
        return values

    def _trust_in_every_row(self) -> Floats:
        trust = np.full(len(self._search.problem.y), np.nan)
        trust[self._rows] = self._agreement(self._votes, self._labels)
        others = np.flatnonzero(np.isnan(trust))
        for start in range(0, len(others), self._most_rows // 4):
            rows = others[start : start + self._most_rows // 4]
            trust[rows] = self._agreement(self.answer(rows, TREES // 3), self.labelling.of(rows))
        return trust

    def _agreement(self, answer: Floats, labels: Floats) -> Floats:
        if self.labelling.classes:
            return (answer * labels).sum(1)
        return 1 / (1 + ((answer - labels) ** 2)[:, 0] / self._misfit)

    def _best(self, answer: Floats) -> Floats | float:
        return answer.max(1) if self.labelling.classes else 1.0
