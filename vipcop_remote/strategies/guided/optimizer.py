"""`VipOptimizer` with the local models as its prior."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.errors import Stopped
from vipcop_remote.scoring.scorer import Score
from vipcop_remote.search.booster import MOST_COLUMNS
from vipcop_remote.search.f_scores import explained_variance
from vipcop_remote.search.labels import MOST_ANSWER_CELLS
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.sampling import stratified
from vipcop_remote.search.settings import SETTINGS
from vipcop_remote.search.state import Search
from vipcop_remote.search.vip.influence import SharedTerms
from vipcop_remote.search.vip.neighbourhoods import Neighbourhoods
from vipcop_remote.search.vip.optimizer import VipOptimizer
from vipcop_remote.search.vip.rows import Candidate, RowSearch
from vipcop_remote.strategies.guided.columns import ColumnSearch, Round
from vipcop_remote.strategies.guided.priors.forest_prior import ForestPrior
from vipcop_remote.strategies.guided.variants import ColumnVariants

ROWS_TO_DROP_COLUMNS = 2000  # with fewer to judge on, a column may seem useless by chance


class GuidedOptimizer(VipOptimizer):
    """Every context is cold, and each round asks about fresh training rows.

    The forest gives the start, the neighbourhoods and less noisy targets. So no call goes on a
    uniform context: the final check's random ones measure the values that are reported.

    Args:
        validation_share: The least part of each round's queries that are validation rows.
    """

    def __init__(self, search: Search, validation_share: float = 0.1) -> None:
        super().__init__(search.scorer, max_rows=search.rows, max_columns=search.columns, seed=search.rng)
        self._search = search
        # A user's metric picks each round's winner, and can be measured only on true labels.
        picks_winners = self.problem.metric.custom and self.problem.classes is not None
        self._validation_share = 0.5 if picks_winners else validation_share
        self._validation_by_count = {0: self._validation[:0]}
        """Searches of several sizes get the same validation rows, so that they can be compared."""
        self._on_proxy = search.on_proxy
        self._column_round: Round | None = None
        self._variants = ColumnVariants(self.problem, self._size)

        problem = self.problem
        has_choice = len(problem.kept) < search.columns
        is_wide = not search.all_columns_fit or problem.projection is not None
        is_wide &= not problem.has_learned_columns  # they sum the table up, so a few own columns will do
        self._wide = ColumnSearch(search, self.regression.columns) if has_choice and is_wide else None

    @property
    def has_its_width(self) -> bool:
        """Whether the rounds that choose a wide table's ranking and width are over."""
        return not self._wide or self._wide.has_its_width

    @property
    def best(self) -> Context:
        if self._wide and not self._wide.rounds:
            return Context(self._wide.some_rows(self.problem.train), self._variants.as_sent(self._wide.best))
        return self.rows.context()

    @cached_property
    def prior(self) -> ForestPrior:
        """On a wide table it waits for the first round, since useless columns would mislead it."""
        problem = self.problem
        columns = problem.kept if len(problem.kept) == self._width else problem.usable
        if self._wide:
            columns = self._wide.shortlist
        elif problem.has_learned_columns and len(columns) > MOST_COLUMNS:
            relevance = explained_variance(problem, columns, self._rng)
            columns = columns[self._search.top_columns(relevance, MOST_COLUMNS)]
        return ForestPrior(problem, self.candidates, self._validation, columns, self._search.booster, self._rng)

    @cached_property
    def rows(self) -> RowSearch:
        return self.row_search(self._size)

    def row_search(self, size: int) -> RowSearch:
        """A new search for this many rows, on the best columns so far."""
        search = self._search
        prior = self.prior
        fresh_rows = len(self.candidates) - size
        count = max(2, round(search.queries * self._validation_share), search.queries - fresh_rows)
        count = min(count, search.queries)
        if count not in self._validation_by_count:
            drawn = stratified(self._validation, count, self.problem.strata, self._rng)
            self._validation_by_count[count] = drawn
        validation = self._validation_by_count[count]

        terms = SharedTerms(self.problem, Neighbourhoods(prior.rows, [prior.trees(size)]))
        columns = self._variants.as_sent(self._wide.best if self._wide else self._by_importance())
        earlier = search.earlier.rows if search.earlier else None
        return RowSearch(terms, prior.pool(size), size, columns, validation, search.queries, self._rng, earlier=earlier)

    @property
    def is_ready_for_history(self) -> bool:
        """It needs the prior, which on a wide table waits for the first round."""
        return super().is_ready_for_history and (not self._wide or self._wide.rounds > 0)

    def learn_from_history(self, history: Sequence[Score]) -> None:
        prior = self.prior
        for score in history:
            outside = np.isin(score.queries, prior.rows) & ~np.isin(score.queries, score.context.rows)
            if score.answer is not None:
                prior.update(score.queries[outside], prior.labelling.matrix(score.answer[outside]))
        super().learn_from_history(history)

    def ask(self, count: int) -> list[Context]:
        """One round's contexts, to be asked about `queries`.

        Raises:
            Stopped: More calls have stopped paying.
        """
        if self._wide and self._columns_are_due(self._wide):
            self._column_round = self._wide.propose()
            self.queries = self._column_round.queries
            return [Context(each.rows, self._variants.as_sent(each.columns)) for each in self._column_round.contexts]
        if self._opening():
            return self.ask_rows(count)
        if self.rows.is_spent and self._on_proxy:
            self._search.leave_proxy()  # what has stopped paying on one model may pay on the other
            self._note_model()
        if self.rows.is_spent:
            raise Stopped("", "plateau")
        return self.ask_rows(count)

    def ask_rows(self, count: int) -> list[Context]:
        """A round of `rows` in `count` calls. Up to half of its contexts try other columns."""
        calls = self._calls_a_context(count)
        count //= calls
        other_columns = (self._opening() or self._narrower())[: count // 2]
        candidates = self.rows.propose(count - len(other_columns))
        return self._race(candidates + [Candidate(candidates[0].rows, each) for each in other_columns], calls)

    def plan(self) -> Plan:
        if self._wide and not self._wide.rounds:
            return Plan([self.best], regression=self.regression)
        return self.plan_of([self.best], self.rows.evidence)

    def plan_of(self, contexts: list[Context], evidence: tuple[Ints, Floats] | None) -> Plan:
        """These contexts, with what this search has learned."""
        plan = Plan(contexts, candidates=self.candidates, evidence=evidence, regression=self.regression)
        return replace(plan, label_quality=self.prior.label_quality, forest=self._forest_on_holdout)

    def _learn(self, scores: list[Score]) -> None:
        self._note_model()
        answered = [score for score in scores if score.answer is not None]
        if self._wide and self._column_round:
            self._learn_columns(self._wide, self._column_round, scores)
            self._column_round = None
            is_uniform = True
        else:
            self._learn_rows(scores)
            is_uniform = False
        # A few validation rows among many fresh ones would add little to the final check's.
        if answered and np.isin(self._validation, answered[0].queries).mean() >= 0.5:
            self._update_regression(answered, uniform=is_uniform, columns=not self._wide)

    def _learn_columns(self, wide: ColumnSearch, asked: Round, scores: list[Score]) -> None:
        mean_answer = wide.learn(asked, [score.answer for score in scores])
        if mean_answer is not None:
            self.prior.update(asked.queries, mean_answer)
        self.rows.use_columns(self._variants.as_sent(wide.best))

    def _learn_rows(self, scores: list[Score]) -> None:
        rows = self.rows
        before = rows.measured
        self._finish_race(scores)
        self._variants.learn([score.context.columns for score in scores], rows.best.columns)
        if rows.measured and rows.measured is not before:
            queries = rows.measured.batch.queries
            outside = ~np.isin(queries, rows.context().rows)
            self.prior.update(queries[outside], rows.measured.answer[outside])

    def _note_model(self) -> None:
        if self._on_proxy and not self._search.on_proxy:
            self._on_proxy = False
            if "rows" in vars(self):
                self.rows.forget_losses()

    def _columns_are_due(self, wide: ColumnSearch) -> bool:
        """After the race for the width, swapping rows gains more than swapping columns does."""
        return not wide.has_its_width or (self.rows.is_spent and not wide.is_spent and not self._opening())

    def _calls_a_context(self, count: int) -> int:
        """Two where there are rows enough: twice the queries gain more than twice the contexts do."""
        queries = self._search.queries
        has_rows = self.rows.fresh_rows(self.rows.best.rows).sum() >= 2 * queries + self.rows.size
        has_memory = 2 * queries * (self.prior.labelling.classes or 1) <= MOST_ANSWER_CELLS
        has_calls = count >= SETTINGS.batch and count % 2 == 0 and not self._opening()
        return 2 if has_rows and has_memory and has_calls else 1

    def _opening(self) -> list[Ints]:
        return self._variants.opening(self.rows.best.columns)

    def _narrower(self) -> list[Ints]:
        rows = self.rows
        if self._wide or not rows.rounds or rows.pool.askable.sum() < ROWS_TO_DROP_COLUMNS:
            return []
        return self._variants.narrower(rows.best.columns, self.prior.column_importances)

    def _by_importance(self) -> Ints:
        usable = self.problem.usable
        is_learned = usable >= self.problem.original_columns
        keys = self._search.kept_first(self.prior.column_importances[usable] + is_learned)
        return usable[np.argsort(-keys, kind="stable")[: self._width]]

    def _neighbourhoods(self) -> Neighbourhoods:
        """The forest's, and plain nearness too. The coefficients say which the model follows.

        Among a wide table's many columns plain nearness says little, and it is left out.
        """
        prior = self.prior
        families = [prior.trees(self._size)]
        if not self._wide:
            families.append(self._random_trees(prior.rows, self._variants.as_sent(prior.columns)))
            self.regression.columns.use_prior(prior.column_effects(), in_metric_units=True)
        return Neighbourhoods(prior.rows, families)

    @cached_property
    def _forest_on_holdout(self) -> Floats | None:
        if not len(self._search.holdout):
            return None
        return self.prior.labelling.plain(self.prior.answer(self._search.check_queries))
