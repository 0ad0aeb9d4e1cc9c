"""The search for a wide table's columns: first which ranking and how many, then which columns near the cut."""

from itertools import product
from typing import NamedTuple

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.search.labels import Labelling, features
from vipcop_remote.search.sampling import gumbel_keys, ranks, standardised, stratified, top_covering
from vipcop_remote.search.state import Search
from vipcop_remote.strategies.guided.priors.rankings import FOLDS, Rankings

BATCH = 4
FIRST = (("both", 0), ("sparse", 3), ("forest", 2), ("forest", 6))  # a ranking, and the width's steps below the limit
WIDTHS = 9  # each is 0.71 of the one before
CONTESTED = 3  # times the width
JITTER, PULL = 0.8, 0.3
FEWEST_ROUNDS = FOLDS + 4


class Round(NamedTuple):
    contexts: list[Context]
    queries: Ints
    members: Floats
    """For each context, its entry in the regression."""


class ColumnSearch:
    """Scores are regressed on the columns that each context held, as in Algorithm 1, but exactly and from a prior.

    Every round holds out another fold of the rows, and asks about those and the validation rows. The first rounds
    compare recipes, each a ranking and a width. The later ones swap columns, at the winning width.
    """

    def __init__(self, search: Search) -> None:
        self._search, problem = search, search.problem
        self._labelling = Labelling(problem)
        self._class_weights = self._labelling.class_weights(problem.train)
        self._rankings = Rankings(search, self._labelling)
        self._pick = search.top_columns
        least = max(1, len(problem.kept))
        self._widths = [max(least, round(search.columns / 2 ** (step / 2))) for step in range(WIDTHS)]
        first = [(kind, self._widths[step]) for kind, step in FIRST]
        if search.earlier and len(search.earlier.columns):
            first = [("earlier", int(np.clip(len(search.earlier.columns), least, search.columns))), *first[:-1]]
        self._recipes = list(dict.fromkeys([*product(self._rankings.without[None], self._widths), *first]))
        held = [self._pick(self._rankings.without[None][kind], width) for kind, width in self._recipes]
        anywhere = np.unique(np.concatenate(held))
        self._members = np.array([np.isin(anywhere, each) / np.sqrt(len(each)) for each in held])
        self._next = list(dict.fromkeys(map(self._recipes.index, first)))
        self._seen: list[tuple[Floats, Floats, float]] = []
        """Each round's members, its scores less their mean, and their variance from the choice of queries."""
        self._picks: list[Ints] = []
        self._settle(self._next[0])

    @property
    def rounds(self) -> int:
        return len(self._picks)

    @property
    def best(self) -> Ints:
        return self._search.problem.usable[self._pick(self._values, self._width)]

    @property
    def shortlist(self) -> Ints:
        """The best columns and some runners-up."""
        return self._search.problem.usable[self._pick(self._values, min(2 * self._width, self._search.columns))]

    @property
    def values(self) -> Floats:
        """For every column of the problem. The chosen ones are above 0, and the unusable ones the lowest."""
        values, own = np.empty(len(self._search.problem.columns)), self._values - np.sort(self._values)[-self._width]
        values[:], values[self._search.problem.usable] = own.min(), own + 1e-9
        return values

    @property
    def is_spent(self) -> bool:
        """Whether the later half of the rounds has changed next to nothing."""
        if self.rounds < FEWEST_ROUNDS:
            return False
        return all(np.isin(each, self._picks[-1]).mean() > 0.95 for each in self._picks[self.rounds // 2 :])

    def propose(self) -> Round:
        search, problem, rankings = self._search, self._search.problem, self._rankings
        if self.rounds < FOLDS:
            fold = self.rounds if problem.groups is None else None
            recipes = (self._recipes[at] for at in self._next)
            picks = [self._pick(rankings.without[fold][kind], width) for kind, width in recipes]
            members, out = self._members[self._next], rankings.rows[rankings.fold == fold]
        else:
            jitter = np.zeros((BATCH, len(self._values)))
            jitter[:, self._contested] = JITTER * search.rng.normal(size=(BATCH, len(self._contested)))
            picks = [self._pick(self._values + each, self._width) for each in jitter]
            members, own = np.array([np.isin(self._contested, each) for each in picks], float), problem.original_train
            count = min(len(own) // FOLDS, search.queries) if problem.groups is None else 0
            out = search.rng.choice(own, count, replace=False)
        strata = problem.strata[problem.train]
        out = out[np.bincount(strata)[problem.strata[out]] > 2 * FOLDS]  # so that every context holds every class
        out = out[: max(search.queries // 2, search.queries - len(search.validation))]
        validation = stratified(search.validation, search.queries - len(out), problem.strata, search.rng)
        rows = self.some_rows(np.setdiff1d(problem.train, out, assume_unique=True))
        contexts = [Context(rows, np.sort(problem.usable[each])) for each in picks]
        return Round(contexts, np.concatenate([out, validation]), members)

    def some_rows(self, rows: Ints) -> Ints:
        """A context's worth of these rows, with the class shares that suit the metric."""
        keys = gumbel_keys(np.log(self._labelling.weights(rows, self._class_weights)), self._search.rng)
        return rows[top_covering(keys, self._search.rows, self._search.problem.strata[rows])]

    def learn(self, asked: Round, answers: list[Floats | None]) -> Floats | None:
        """Returns the mean answer of the round, in the form of labels."""
        answered = [at for at, answer in enumerate(answers) if answer is not None]
        said = np.array([self._labelling.matrix(answer) for answer in answers if answer is not None])
        if answered:
            weights = self._labelling.weights(asked.queries, self._class_weights)
            misses, weights = self._labelling.of(asked.queries) - said, weights / weights.sum()
            losses = (misses**2).sum(2)
            losses -= losses.mean(0)
            scores, members = -losses @ weights, asked.members[answered]
            noise = float((((losses + scores[:, None]) * weights) ** 2).sum(1).mean())
            self._seen.append((members - members.mean(0), scores, noise))
            if self.rounds < FOLDS:
                self._choose_recipes()
            else:
                self._revalue(asked.queries, misses.mean(0) * weights[:, None])
        self._picks.append(self.best)
        if self.rounds == FOLDS:
            self._seen.clear()
        return said.mean(0) if answered else None

    def _observations(self) -> tuple[Floats, Floats, Floats]:
        members, scores, noises = zip(*self._seen, strict=True)
        return np.vstack(members), np.concatenate(scores), np.repeat(noises, [len(each) for each in scores]) + 1e-15

    def _choose_recipes(self) -> None:
        """The best recipe goes on to the next round, with the rivals likeliest to beat it."""
        members, scores, noise = self._observations()
        spread = max(2 * scores.var(), noise.mean())
        reach = spread * self._members @ members.T
        solved = np.linalg.solve(spread * members @ members.T + np.diag(1.5 * noise), reach.T).T
        means, doubt = solved @ scores, spread * self._members @ self._members.T - solved @ reach.T
        self._next = [best := int(means.argmax()) if means.any() else self._next[0]]
        for _ in range(min(BATCH, len(means)) - 1):
            hopes = means + np.sqrt(np.maximum(doubt.diagonal() + doubt[best, best] - 2 * doubt[best], 0))
            hopes[self._next] = -np.inf
            self._next.append(rival := int(hopes.argmax()))
            doubt = doubt - np.outer(doubt[rival], doubt[rival]) / (doubt[rival, rival] + noise.mean())
        self._settle(best)

    def _settle(self, recipe: int) -> None:
        """Start the values from a recipe's ranking: by rank, but keeping a wide gap in the ranking as a gap."""
        kind, self._width = self._recipes[recipe]
        ranked = self._rankings.without[None][kind]
        place = ranks(ranked)
        self._contested, edge = np.flatnonzero(place < CONTESTED * self._width), ranked[place == self._width - 1]
        self._prior = -1.3 * np.log(place + self._width / 4)
        if kind == "forest":
            self._prior = self._prior / 2 + 2 * np.log(ranked + 0.01 * edge)
        self._values, self._pull = self._prior.copy(), np.zeros((len(self._contested), self._labelling.classes or 1))

    def _revalue(self, queries: Ints, misses: Floats) -> None:
        """A column also gains value as far as it follows what the model got wrong."""
        problem, (members, scores, _) = self._search.problem, self._observations()
        x = features(problem, queries, problem.usable[self._contested]).astype(float)
        self._pull = 0.7 * self._pull + np.clip((x - x.mean(0)) / (x.std(0) + 1e-30), -5, 5).T @ misses
        changed = (members**2).sum(1).mean() + 1e-9
        scaled = scores / np.sqrt(scores.var() / 2 / changed + 1e-30)
        fitted = members.T @ np.linalg.solve(members @ members.T + changed * np.eye(len(scores)), scaled)
        pull = PULL * standardised(np.linalg.norm(self._pull, axis=1))
        self._values[self._contested] = self._prior[self._contested] + fitted + pull
