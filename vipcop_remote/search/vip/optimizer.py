"""`VipOptimizer`: the search, a round at a time, for a loop of your own or for one of ours."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.errors import InputError, whole_number
from vipcop_remote.scoring.scorer import Score, Scorer
from vipcop_remote.search.labels import Labelling, features
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.sampling import top_covering
from vipcop_remote.search.settings import SETTINGS
from vipcop_remote.search.vip.column_effects import ColumnEffects
from vipcop_remote.search.vip.column_sampler import ColumnSampler
from vipcop_remote.search.vip.influence import Influence
from vipcop_remote.search.vip.neighbourhoods import Neighbourhoods, Trees, random_trees
from vipcop_remote.search.vip.pool import CandidatePool, choose_candidates
from vipcop_remote.search.vip.queries import QueryBatch
from vipcop_remote.search.vip.regression import Values, VipRegression
from vipcop_remote.search.vip.rows import Candidate, RowSearch

GREEDY_CONTEXTS = 2  # of each round; the fewest that can be raced
HISTORY_AT_ONCE = 8  # contexts; as many as in a round, so that a long history takes no more memory


class VipOptimizer:
    """Proposes contexts, and learns the values of rows and columns from their scores.

    It is Algorithm 1 of the paper on the per-query regression, with two temperatures. Two contexts
    of each round are cold: they swap rows of the best context by value. The others are hot, which
    is uniform, and measure the values. It fits no local model, and makes no call itself.

    Args:
        scorer: Its table, metric and validation rows are the ones optimised for.
        max_rows: The rows in a context.
        max_columns: The most columns in a context.
        seed: The same seed and scores give the same contexts.

    Raises:
        VipcopError: A size is not a whole number, or is too small for the classes.

    Example:
        >>> import asyncio
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> async def main():
        ...     async with Scorer(X[:400], y[:400], validation=(X[400:], y[400:])) as scorer:
        ...         optimizer = VipOptimizer(scorer, max_rows=20)
        ...         for _ in range(3):
        ...             contexts = optimizer.ask(8)
        ...             optimizer.tell(contexts, await scorer.score(contexts))
        ...     return optimizer
        >>> optimizer = asyncio.run(main())
        >>> optimizer.best, optimizer.row_values.shape
        (Context(20 rows, 30 columns), (400,))
    """

    def __init__(
        self, scorer: Scorer, *, max_rows: int = 1000, max_columns: int = 100, seed: int | np.random.Generator = 0
    ) -> None:
        problem = scorer.problem
        whole_number("max_rows", max_rows, least=2 if len(problem.train) > 1 else 1)
        whole_number("max_columns", max_columns)
        if not isinstance(seed, np.random.Generator):
            whole_number("seed", seed, least=0)
        self.problem = problem
        self.queries: Ints = scorer.validation
        """The rows that the latest contexts should be asked about."""
        self._validation = scorer.validation
        self._size = min(max_rows, len(problem.train))
        self._width = min(max_columns, len(problem.usable))
        self._rng = np.random.default_rng(seed)
        classes = 0 if problem.classes is None else len(np.unique(problem.y[problem.train]))
        if classes > self._size:
            raise InputError(f"A context of {self._size:,} rows cannot hold all {classes:,} classes.")

        self.candidates = choose_candidates(problem, self._size, self._rng)
        """The rows that a context may hold."""
        self.regression = VipRegression(
            problem,
            self.candidates,
            self._validation,
            self._size,
            self._neighbourhoods,
            ColumnEffects(problem, self._rng.spawn(1)[0]),
            self._rng,
        )
        self._tree_rng = self._rng.spawn(1)[0]
        self._earlier: Context | None = None
        self._raced: dict[Context, Candidate] = {}
        self._batch: QueryBatch | None = None
        self._chosen: set[int] = set()
        """The hash of every context that was raced."""
        self._row_values: Values | None = None
        self._knows_history = False

    @property
    def best(self) -> Context:
        """The best context so far."""
        return self.rows.context()

    @property
    def row_values(self) -> Floats:
        """For each row of X, what it adds to the metric of a random context. More is better."""
        return self._rows_of_x(self._estimate().values)

    @property
    def row_errors(self) -> Floats:
        """The standard errors of `row_values`, or NaN where there is no estimate."""
        return self._rows_of_x(self._estimate().errors)

    @property
    def column_values(self) -> Floats:
        """For each column of X, what it adds to the metric. More is better."""
        return self.regression.column_values().values

    @property
    def column_errors(self) -> Floats:
        """The standard errors of `column_values`, or NaN where there is no estimate."""
        return self.regression.column_values().errors

    def start_from(self, context: Context) -> None:
        """Race this context's rows in the first round. Call it before `ask`."""
        if "rows" in vars(self):
            raise InputError("start_from must come before the first use of ask, tell or best.")
        self._earlier = context

    @property
    def is_ready_for_history(self) -> bool:
        return not self._knows_history

    def learn_from_history(self, history: Sequence[Score]) -> None:
        """Learn from another search's scores. Unlike `tell`, it does not take them for random draws."""
        self._knows_history = True
        self._row_values = None
        same_size = [score for score in history if len(score.context.rows) == self._size]
        for _, alike in itertools.groupby(same_size, key=lambda score: score.queries.tobytes()):
            scores = list(alike)
            for start in range(0, len(scores), HISTORY_AT_ONCE):
                self._update_regression(scores[start : start + HISTORY_AT_ONCE], uniform=False)

    def ask(self, count: int) -> list[Context]:
        """Propose `count` contexts, to be scored together."""
        whole_number("count", count)
        raced = min(GREEDY_CONTEXTS, (count + 1) // 2) if self.rows.has_choice else 0
        contexts = self._race(self.rows.propose(raced)) if raced else []
        return contexts + [Context(self._uniform_rows(), each) for each in self._columns_to_try(count - raced)]

    def tell(self, contexts: Sequence[Context], scores: Sequence[Score]) -> None:
        """Learn from the scores of the latest `ask`. Failed ones are left out.

        Contexts of your own count too. They are taken for uniform draws, so chosen ones bias the values.

        Raises:
            VipcopError: It is only a part of a round, an earlier round, or about other queries.
        """
        if len(contexts) != len(scores) or not all(isinstance(score, Score) for score in scores):
            raise InputError("tell takes the contexts and the Score that the scorer gave for each.")
        if any(score.context != context for context, score in zip(contexts, scores, strict=True)):
            raise InputError("The scores are not those of these contexts, in this order.")
        self._check_round(scores)
        self._row_values = None
        self._learn(list(scores))

    def plan(self) -> Plan:
        """The best context, with what the final check and the report need."""
        return Plan([self.best], candidates=self.candidates, evidence=self.rows.evidence, regression=self.regression)

    @cached_property
    def rows(self) -> RowSearch:
        """The search for the best context's rows."""
        return RowSearch(
            self.regression.terms,
            CandidatePool.without_prior(self.problem, self.candidates, self._validation),
            self._size,
            self._best_columns(),
            self._validation,
            len(self._validation),
            self._rng,
            earlier=None if self._earlier is None else self._earlier.rows,
        )

    @cached_property
    def _columns(self) -> ColumnSampler:
        return ColumnSampler(self.problem, self.regression.columns, self._width, self._rng)

    def _check_round(self, scores: Sequence[Score]) -> None:
        """A round's contexts are compared with each other, so a part of one would mislead."""
        if self._batch is None or not any(hash(score.context) in self._chosen for score in scores):
            return
        queries = self._batch.queries
        told = {score.context for score in scores if np.array_equal(score.queries, queries)}
        if not told >= self._raced.keys():
            raise InputError(
                "tell takes all the contexts of the latest ask together, failed ones too, "
                "scored on the optimizer's queries."
            )

    def _learn(self, scores: list[Score]) -> None:
        self._finish_race(scores)
        if self.rows.measured and self.rows.rounds == 1:
            self._prefer_rows_near_queries(self.rows.measured.influence)
        # The race has learned from its own contexts. Any others are taken for random draws.
        answered = [score for score in scores if score.answer is not None]
        drawn = [score for score in answered if hash(score.context) not in self._chosen]
        by_queries = defaultdict(list)
        for score in drawn or answered:
            by_queries[score.queries.tobytes()].append(score)
        for group in by_queries.values():
            self._update_regression(group, uniform=bool(drawn))
        self.rows.use_columns(self._best_columns())
        self._pass_on_own_values()

    def _pass_on_own_values(self) -> None:
        """Where rows differ in ways that nearness does not explain, the swaps follow that too."""
        own = self.regression.own_values()
        if own.any():
            shared = self._estimate().values[self.candidates] - own
            # Even where the shared terms explain nothing, these reach only 20 deviations.
            scaled = own / (shared.std() + own.std() / 20)
            self.rows.own_values = np.pad(scaled, (0, len(self._validation)))

    def _prefer_rows_near_queries(self, influence: Influence) -> None:
        """A row that is far from every query has an effect of about 0, and would never be swapped out."""
        reach = influence.reach(self.rows.pool.rows, self.regression.terms.tally(self.candidates))
        # The quarter of the rows that reach most are all as good as each other.
        enough = np.quantile(reach[: len(self.candidates)], 0.75)
        # With fewer queries than the context has rows, most gaps between them are chance.
        power = SETTINGS.reach_power * min(1, len(self._validation) / self._size)
        self.rows.start_again(power * np.log(np.minimum(reach / enough, 1)))

    def _update_regression(self, scores: list[Score], uniform: bool, columns: bool = True) -> None:
        contexts = [score.context for score in scores]
        answers = [score.answer for score in scores if score.answer is not None]
        self.regression.update(contexts, scores[0].queries, answers, uniform=uniform, columns=columns)

    def _best_columns(self) -> Ints:
        return self.problem.usable if self._width == len(self.problem.usable) else self._columns.best()

    def _columns_to_try(self, count: int) -> list[Ints]:
        """As in the paper, columns that all fit are not searched."""
        if self._width == len(self.problem.usable) or not count:
            return [self.problem.usable] * count
        return self._columns.explore(count)

    def _race(self, candidates: list[Candidate], calls: int = 1) -> list[Context]:
        contexts = [self.rows.context(candidate) for candidate in candidates]
        self._raced = dict(zip(contexts, candidates, strict=True))
        self._chosen.update(map(hash, contexts))
        self._batch = self.rows.queries_for(candidates, calls)
        self.queries = self._batch.queries
        return contexts

    def _finish_race(self, scores: list[Score]) -> None:
        batch = self._batch
        if batch is None:
            return
        answers = {score.context: score.answer for score in scores if np.array_equal(score.queries, batch.queries)}
        self.rows.learn(list(self._raced.values()), batch, [answers.get(context) for context in self._raced])
        self._batch = None

    def _uniform_rows(self) -> Ints:
        keys = self._rng.random(len(self.candidates))
        return self.candidates[top_covering(keys, self._size, self.problem.strata[self.candidates])]

    def _neighbourhoods(self) -> Neighbourhoods:
        rows = np.concatenate([self.candidates, self._validation])
        return Neighbourhoods(rows, [self._random_trees(rows, self._best_columns())])

    def _random_trees(self, rows: Ints, columns: Ints) -> Trees:
        classes = Labelling(self.problem).classes or 1
        return random_trees(features(self.problem, rows, columns), self._size, classes, self._tree_rng)

    def _estimate(self) -> Values:
        self._row_values = self._row_values or self.regression.row_values()
        return self._row_values

    def _rows_of_x(self, by_row: Floats) -> Floats:
        return by_row[: self.problem.original_rows + self.problem.synthetic_rows]
