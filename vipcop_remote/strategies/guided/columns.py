"""The search for a wide table's columns.

The first rounds race recipes, each a ranking and a width. Later rounds swap columns near the
winner's cut, by their effects in the VIP regression. Every round holds some training rows out of
the context, and asks about those and the validation rows.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.search.labels import Labelling
from vipcop_remote.search.sampling import gumbel_keys, ranks, stratified, top_covering
from vipcop_remote.search.settings import SETTINGS
from vipcop_remote.search.state import Search
from vipcop_remote.search.vip.column_effects import ColumnEffects
from vipcop_remote.search.vip.query_scores import QueryScores
from vipcop_remote.strategies.guided.priors.rankings import Rankings

# The first round's rankings, from the widest context to the narrowest. The forest runs twice, as
# columns that matter only together show best with few others.
OPENING = ("both", "forest", "net", "forest")
BATCH = len(OPENING)


class Recipe(NamedTuple):
    """The first `width` columns of one kind of ranking."""

    kind: str
    width: int


class Round(NamedTuple):
    """Contexts that differ only in their columns, and the rows to ask all of them about."""

    contexts: list[Context]
    queries: Ints


class ColumnSearch:
    """Proposes rounds of contexts, and learns from their answers which columns to send.

    Args:
        search: The table and the sizes to fill.
        effects: The regression on columns. It gets the leading ranking as its prior, and every round.

    Attributes:
        rounds: How many rounds it has learned from.
    """

    def __init__(self, search: Search, effects: ColumnEffects) -> None:
        self._search = search
        self._effects = effects
        self._labelling = Labelling(search.problem)
        self._class_weights = self._labelling.class_weights(search.problem.train)
        self._rankings = Rankings(search)
        self._race = self._start_race()
        self._follow_leader()
        self._history: list[Ints] = []
        self.rounds = 0

    @property
    def has_its_width(self) -> bool:
        """Whether the race is over."""
        return self.rounds >= SETTINGS.race_rounds

    @property
    def best(self) -> Ints:
        """The columns to send, ascending."""
        return self._top(-self._ranks, self._width)

    @property
    def shortlist(self) -> Ints:
        """The best columns and as many runners-up, as far as they fit."""
        return self._top(-self._ranks, min(2 * self._width, self._search.columns))

    @property
    def values(self) -> Floats:
        """A score for every column of the problem, in the order of choice. It has no units."""
        problem = self._search.problem
        values = np.full(len(problem.columns), -np.log1p(len(problem.usable)))
        values[problem.usable] = -np.log1p(self._ranks)
        return values

    @property
    def is_spent(self) -> bool:
        """Whether the swaps have had a round for each fold, and their later half changed little."""
        if self.rounds <= SETTINGS.race_rounds + SETTINGS.folds:
            return False
        changes = [len(np.setdiff1d(each, self.best)) for each in self._history[self.rounds // 2 :]]
        return max(changes) ** 2 < self._width

    def propose(self) -> Round:
        """The next round's `BATCH` contexts, or fewer if there are fewer recipes."""
        search = self._search
        problem = search.problem
        fold = self.rounds % SETTINGS.folds if problem.groups is None else None
        if self.has_its_width:
            choices = [self._top(self._swap_keys(explore=True), self._width) for _ in range(BATCH)]
        else:
            ranked = self._rankings.without[fold]
            choices = [self._top(-ranked[kind], width) for kind, width in self._race.entrants]

        held_out = self._rankings.rows[self._rankings.fold == fold]
        class_sizes = np.bincount(problem.strata[problem.train])
        held_out = held_out[class_sizes[problem.strata[held_out]] > SETTINGS.folds]  # no class may vanish
        held_out = held_out[: max(search.queries // 2, search.queries - len(search.validation))]
        validation = stratified(search.validation, search.queries - len(held_out), problem.strata, search.rng)
        rows = self.some_rows(np.setdiff1d(problem.train, held_out, assume_unique=True))
        return Round([Context(rows, columns) for columns in choices], np.concatenate([held_out, validation]))

    def some_rows(self, rows: Ints) -> Ints:
        """A context's worth of these rows, with the class shares that suit the metric."""
        keys = gumbel_keys(np.log(self._labelling.weights(rows, self._class_weights)), self._search.rng)
        return rows[top_covering(keys, self._search.rows, self._search.problem.strata[rows])]

    def learn(self, asked: Round, answers: list[Floats | None]) -> Floats | None:
        """Update the regression, and the choice of columns.

        Args:
            asked: What `propose` last gave.
            answers: For each of its contexts, the model's answer, or None where the call failed.

        Returns:
            The round's mean answer in the form of labels, or None if every call failed.
        """
        answered = [at for at, answer in enumerate(answers) if answer is not None]
        said = np.array([self._labelling.matrix(answer) for answer in answers if answer is not None])
        if answered:
            self._update_effects([asked.contexts[at].columns for at in answered], asked.queries, said)
            if self.has_its_width:
                self._ranks = ranks(self._swap_keys(explore=False))
            else:
                # Squared errors, whatever the metric: they tell recipes apart from fewer queries.
                weights = self._labelling.weights(asked.queries, self._class_weights)
                losses = ((self._labelling.of(asked.queries) - said) ** 2).sum(2)
                self._race.learn(answered, -losses * weights / weights.sum())
                self._follow_leader()
        self._history.append(self.best)
        self.rounds += 1
        return said.mean(0) if answered else None

    def _start_race(self) -> "_Race":
        search = self._search
        least = max(1, len(search.problem.kept))
        widths = [max(least, round(search.columns / np.sqrt(2) ** step)) for step in range(SETTINGS.widths)]
        opening = [Recipe(kind, widths[at * len(widths) // BATCH]) for at, kind in enumerate(OPENING)]
        ranked = self._rankings.without[None]
        if search.earlier and "earlier" in ranked:
            width = int(np.clip(len(search.earlier.columns), least, search.columns))
            opening = [Recipe("earlier", width), *opening[:-1]]
        recipes = [*map(Recipe._make, product(ranked, widths)), *opening]
        return _Race({recipe: self._top(-ranked[recipe.kind], recipe.width) for recipe in recipes}, opening)

    def _follow_leader(self) -> None:
        kind, self._width = self._race.entrants[0]
        self._prior_ranks = self._rankings.without[None][kind]
        self._ranks = self._prior_ranks
        self._effects.use_prior(self.values)

    def _update_effects(self, columns: list[Ints], queries: Ints, said: Floats) -> None:
        usual = said.mean(0)
        metric = QueryScores(self._search.problem, queries, usual, float(said.std(0).mean()))
        scores = np.array([metric.scores(answer) for answer in said])
        self._effects.update(columns, queries, scores, metric.slopes(usual), usual)

    def _swap_keys(self, explore: bool) -> Floats:
        """A runner-up takes a place of the winning recipe only if it leads by a standard error.

        To explore, each effect is drawn from its posterior (Thompson sampling).
        """
        usable = self._search.problem.usable
        values, errors = (each[usable] for each in self._effects.estimate())
        keys = values + errors * (self._prior_ranks < self._width)
        if explore:
            keys += errors * self._search.rng.normal(size=len(keys))
        is_contested = self._prior_ranks < 2 * self._width
        return np.where(is_contested, ranks(-keys), -1 - self._prior_ranks).astype(float)

    def _top(self, keys: Floats | Ints, width: int) -> Ints:
        return self._search.problem.usable[self._search.top_columns(keys.astype(float), width)]


class _Race:
    """A Gaussian process over recipes, in which those that share columns score alike.

    Attributes:
        entrants: The next round's recipes, with the leader first.
    """

    def __init__(self, columns: dict[Recipe, Ints], opening: list[Recipe]) -> None:
        self._recipes = list(columns)
        anywhere = np.unique(np.concatenate(list(columns.values())))
        members = np.array([np.isin(anywhere, each) / np.sqrt(len(each)) for each in columns.values()])
        self._overlaps = members @ members.T
        self._contrasts: list[Floats] = []
        self._scores: list[float] = []
        self._noise: list[float] = []
        self.entrants = list(dict.fromkeys(opening))

    def learn(self, answered: list[int], query_scores: Floats) -> None:
        """Take the scores of these entrants, by queries, and choose the next ones."""
        contrasts = np.eye(len(self._recipes))[[self._recipes.index(self.entrants[at]) for at in answered]]
        query_scores = query_scores - query_scores.mean(0)
        self._contrasts.extend(contrasts - contrasts.mean(0))
        self._scores.extend(query_scores.sum(1))
        self._noise.extend([query_scores.shape[1] * query_scores.var(1).mean()] * len(answered))
        if any(self._scores):
            self._choose_entrants()

    def _choose_entrants(self) -> None:
        """The leader goes on, with the rivals that are likeliest to beat it."""
        contrasts = np.array(self._contrasts)
        noise = float(np.mean(self._noise))
        # The prior's scale is the one that would give contrasts as large as those seen.
        expected = np.trace(contrasts @ self._overlaps @ contrasts.T) / len(contrasts)
        if expected <= 0:
            return
        prior = self._overlaps * max(float(np.var(self._scores)), noise) / expected
        links = prior @ contrasts.T
        gain = links @ np.linalg.pinv(contrasts @ links + np.diag(self._noise), hermitian=True)
        means = gain @ self._scores
        covariance = prior - gain @ links.T

        leader = int(means.argmax())
        chosen = [leader]
        while len(chosen) < min(BATCH, len(means)):
            gap_variances = covariance.diagonal() + covariance[leader, leader] - 2 * covariance[leader]
            upper_bounds = means + np.sqrt(np.maximum(gap_variances, 0))
            upper_bounds[chosen] = -np.inf
            rival = int(upper_bounds.argmax())
            chosen.append(rival)
            # As if the rival had been scored, so that the next one is unlike it.
            variance = covariance[rival, rival] + noise + np.finfo(float).eps
            covariance = covariance - np.outer(covariance[rival], covariance[rival]) / variance
        self.entrants = [self._recipes[at] for at in chosen]
