"""The VIP regression: what each row and column adds to the metric, from every query of every call.

The paper regresses one score a call on the items that the context held:

    score[t] = base + sum of value[i] over the items i of context t + noise

With n items, that takes several times n calls. But a call answers thousands of queries, and a row
matters mostly to those near it. So take each query's part of the metric as an observation:

    score[t, j] = base[j] + sum of effect[j, i] over the rows i of context t + noise
    value[i]    = sum of effect[j, i] over the queries j

Summing the first line over j gives the paper's regression back, so the values mean the same: what
a row adds to a uniformly drawn context. The gain is in how much is known of `effect` beforehand:

    effect[j, i] = slope[j] . residual[i] * sum over r of coefficient[r] * near[r, j, i] + own[j, i]

`slope[j]` is how query j's score rises with its answer (`QueryScores`), `residual[i]` is row i's
label less the model's answer where it lies, and `near` is nearness at a few reaches r.

1. The coefficients are shared by all rows (`SharedTerms`). One round settles them, and they value
   rows that no context has held. Taking differences within a round removes `base`.
2. Slopes and residuals need the answers of a typical uniform context. Each call estimates those,
   once the predicted effect of its own luck of the draw is subtracted: a control variate.
3. What the shared terms leave is regressed on each row's own membership (`OwnTerms`). That is
   shrunk to nothing at first, and corrects the shared terms as the calls add up.

A value's standard error has the sampling error of the queries, and what is not yet known of the
row's own term. Columns have no nearness, and `ColumnEffects` values them from the same scores.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.labels import Labelling
from vipcop_remote.search.vip.column_effects import ColumnEffects
from vipcop_remote.search.vip.influence import Influence, SharedTerms, Tally, memberships
from vipcop_remote.search.vip.neighbourhoods import Neighbourhoods
from vipcop_remote.search.vip.query_scores import QueryScores

# A chosen context is far from a typical one, so its answers count only until a typical one is met.
CHOSEN_WEIGHT = 0.01
SLOPE_WIDTH = 3**0.5  # an even spread over this many deviations each way has the same variance
SIGN_FLIPS = 4  # random signs on the queries, from which the sampling error is estimated


@dataclass(frozen=True, eq=False)
class Values:
    """An estimate and its standard error for every row, or every column, of a problem."""

    values: Floats
    errors: Floats


class OwnTerms:
    """For each row, a regression of some leftover score on whether the context held the row."""

    def __init__(self, rows: int) -> None:
        self._member_squares = np.zeros(rows)
        self._products = np.zeros(rows)
        self._score_squares = np.zeros(rows)
        self._degrees = 0

    def update(self, members: Floats, scores: Floats) -> None:
        """Both are contexts by rows, less their means over the contexts."""
        self._member_squares += np.square(members).sum(0)
        self._products += (members * scores).sum(0)
        self._score_squares += np.square(scores).sum(0)
        self._degrees += len(members) - 1

    def estimate(self) -> tuple[Floats, Floats]:
        """Empirical Bayes: the slopes, shrunk by how much more they vary than noise would, and their variance."""
        seen = (self._member_squares > 0) & (self._score_squares > 0)
        if seen.sum() < 2:
            return np.zeros(len(seen)), np.zeros(len(seen))
        scatter = self._score_squares / self._degrees
        precision = self._member_squares[seen]
        slopes = self._products[seen] / precision

        # A row's term is expected to be as large as the scatter around it, times this ratio.
        excess = slopes**2 * precision / scatter[seen] - 1
        doubt = np.sqrt(2 / min(seen.sum(), self._degrees))  # neighbours share their noise
        ratio = max(0.0, excess.mean() - doubt) / precision.mean()
        shrunk = ratio / (1 + ratio * self._member_squares)
        return shrunk * self._products, shrunk * scatter


class VipRegression:
    """Values for the rows and columns of a problem, updated after every round.

    Args:
        problem: The table and its metric.
        candidates: The rows that a context may hold, ascending.
        validation: The queries whose metric the values are about, ascending.
        size: The rows in a context.
        neighbourhoods: Makes those of the candidates and the validation rows, when first needed.
        columns: The part that values the columns.
    """

    def __init__(
        self,
        problem: Problem,
        candidates: Ints,
        validation: Ints,
        size: int,
        neighbourhoods: Callable[[], Neighbourhoods],
        columns: ColumnEffects,
        rng: np.random.Generator,
    ) -> None:
        self.columns = columns
        self._problem = problem
        self._labelling = Labelling(problem)
        self._candidates = candidates
        self._validation = validation
        self._share = min(1.0, size / len(candidates))
        self._neighbourhoods = neighbourhoods
        self._seed = int(rng.integers(2**31))
        self._weights = np.zeros(len(validation))
        self._typical_sum = np.zeros((len(validation), self._labelling.classes or 1))
        self._variance_sum = 0.0
        self._variance_weight = 0.0
        self._nearby = OwnTerms(len(candidates))
        self._far = OwnTerms(len(candidates))

    @cached_property
    def terms(self) -> SharedTerms:
        return SharedTerms(self._problem, self._neighbourhoods())

    def outlive_search(self) -> None:
        """Make the neighbourhoods now, so that the search's local models and answers can be freed."""
        near = self.terms.near
        self._neighbourhoods = lambda: near

    @property
    def has_answers(self) -> bool:
        return bool(self._weights.any())

    def update(
        self, contexts: list[Context], queries: Ints, answers: list[Floats], *, uniform: bool, columns: bool = True
    ) -> None:
        """Learn from contexts that were drawn alike, and asked about the same queries.

        Args:
            uniform: Whether their rows were drawn uniformly.
            columns: Whether to learn from the differences between their columns too.
        """
        asked = np.flatnonzero(np.isin(queries, self._validation))
        if not contexts or not len(asked):
            return
        queries = queries[asked]
        matrices = np.array([self._labelling.matrix(answer[asked]) for answer in answers])
        mean = matrices.mean(0)
        terms = self.terms
        held = [context.rows[terms.near.holds(context.rows)] for context in contexts]
        rows, members = memberships(held)
        # A context may hold rows beyond the candidates, and those that are known stand for them.
        mean_context = terms.tally(rows, members.mean(0) * len(contexts[0].rows) / max(1, len(held[0])))
        influence = Influence(terms, queries, mean, mean_context)

        weight = 1.0 if uniform else CHOSEN_WEIGHT
        if len(contexts) > 1:
            variance = float(matrices.var(0, ddof=1).mean())
            if uniform:
                self._variance_sum += (len(matrices) - 1) * variance
                self._variance_weight += len(matrices) - 1
            scoring = QueryScores(self._problem, queries, mean, SLOPE_WIDTH * np.sqrt(variance))
            scores = np.array([scoring.scores(answer) for answer in matrices])
            slopes = scoring.slopes(mean)
            explained = [(change * slopes).sum(1) for change in terms.update(influence, held, list(matrices))]
            left = scores - scores.mean(0) - np.array(explained)
            if columns:
                self.columns.update(
                    [self._problem.sources(each.columns) for each in contexts], queries, left, slopes, mean
                )
            if uniform:
                self._update_own_terms(influence, contexts, held, left)

        at = np.searchsorted(self._validation, queries)
        typical = mean + influence.change(self._typical_context - mean_context)
        self._typical_sum[at] += weight * len(matrices) * typical
        self._weights[at] += weight * len(matrices)

    def row_values(self) -> Values:
        """Rows that are no candidates have 0, and an error of NaN, as all have before any answer."""
        values = np.zeros(len(self._problem.y))
        errors = np.full(len(values), np.nan)
        answered = self._weights > 0
        if not answered.any():
            return Values(values, errors)

        queries = self._validation[answered]
        typical = self._typical_sum[answered] / self._weights[answered, None]
        influence = Influence(self.terms, queries, typical, self._typical_context)
        rng = np.random.default_rng(self._seed)
        spread = SLOPE_WIDTH * self._deviation(influence, rng)
        slopes = QueryScores(self._problem, queries, typical, spread).slopes(typical)
        flips = rng.choice([-1.0, 1.0], (SIGN_FLIPS, len(queries), 1))
        shared, *flipped = influence.effects(self._candidates, [slopes, *(flips * slopes)])
        sampling = np.mean(np.square(flipped), 0)
        misfit = self.terms.unexplained * (shared**2 + np.mean(shared**2)) / 2
        nearby, nearby_variance = self._nearby.estimate()
        far, far_variance = self._far.estimate()
        values[self._candidates] = shared + nearby + far
        errors[self._candidates] = np.sqrt(sampling + np.maximum(misfit, nearby_variance + far_variance))
        return Values(values, errors)

    def column_values(self) -> Values:
        return Values(*self.columns.estimate())

    @cached_property
    def _typical_context(self) -> Tally:
        return self.terms.tally(self._candidates, self._share)

    def own_values(self) -> Floats:
        """For each candidate, the part of its value that only its own membership shows."""
        return self._nearby.estimate()[0] + self._far.estimate()[0]

    def _update_own_terms(self, influence: Influence, contexts: list[Context], held: list[Ints], left: Floats) -> None:
        members = np.zeros((len(held), len(self._candidates)))
        for member, rows in zip(members, held, strict=True):
            member[np.isin(self._candidates, rows, kind="table")] = 1
        members -= members.mean(0)
        if len({context.columns.tobytes() for context in contexts}) > 1:
            by_columns = np.array(
                [self.column_values().values[self._problem.sources(each.columns)].sum() for each in contexts]
            )
            left = left - (by_columns - by_columns.mean())[:, None] / left.shape[1]
        nearby = influence.around(self._candidates, left.T).T
        self._nearby.update(members, nearby)
        self._far.update(members, left.sum(1)[:, None] - nearby)

    def _deviation(self, influence: Influence, rng: np.random.Generator) -> float:
        """How far uniform contexts' answers lie apart. Until two have been seen, one is simulated."""
        if self._variance_weight:
            return float(np.sqrt(self._variance_sum / self._variance_weight))
        drawn = self._candidates[rng.random(len(self._candidates)) < self._share]
        luck = influence.change(self.terms.tally(drawn) - self._typical_context)
        return float(np.sqrt(np.mean(luck**2) / (1 - min(self.terms.unexplained, 0.5))))
