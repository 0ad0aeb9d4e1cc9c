"""`guided`: start from local models' advice, then learn from every prediction that a call returns."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import Stopped, whole_number
from vipcop_remote.search.plan import Cost, Plan
from vipcop_remote.search.sampling import stratified
from vipcop_remote.search.state import Search
from vipcop_remote.strategies.guided import columns as wide
from vipcop_remote.strategies.guided.columns import ColumnSearch
from vipcop_remote.strategies.guided.priors.forest_prior import ForestPrior
from vipcop_remote.strategies.guided.priors.rankings import FOLDS
from vipcop_remote.strategies.guided.rows import RowSearch

COLUMN_SHARE = 0.4  # of the calls, at most, while there are rows to choose as well
CHOSEN = 1.25  # a row's value is this much higher for having won its place


@dataclass(frozen=True)
class Guided:
    """Search the columns, if they do not all fit, and the rows, with `batch` sizes of swap in every round.

    A larger `batch` makes more calls at once and so ends sooner, but it learns a little less from each call.
    """

    name: ClassVar[str] = "guided"
    batch: int = 2

    def __post_init__(self) -> None:
        whole_number("batch", self.batch)

    def cost(self, search: Search) -> Cost:
        return Cost(None)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        course = GuidedSearch(search, self.batch)
        async for plan in course.begin():
            yield plan
        while True:
            yield await course.step()


class GuidedSearch:
    """The guided search, a round at a time, for the strategies that build on it."""

    guide: ForestPrior
    rows: RowSearch
    _columns: ColumnSearch | None = None

    def __init__(self, search: Search, batch: int = Guided.batch, validation_share: float = 1 / 9) -> None:
        self._search, self._batch = search, batch
        self._validation_share = max(validation_share, 0.5 * bool(search.problem.metric.custom))

    async def begin(self) -> AsyncGenerator[Plan, None]:
        """The guide waits for the first round on columns, since it judges rows far better without useless ones."""
        search, shortlist, heard = self._search, self._search.problem.usable, None
        if len(search.problem.kept) == search.columns:
            shortlist = search.problem.kept
        elif not search.all_columns_fit or search.problem.projection:
            self._columns = columns = await off_loop(ColumnSearch, search)
            yield Plan([Context(columns.some_rows(search.problem.train), columns.best)], None, columns.values)
            heard, shortlist = await self._column_round(columns), columns.shortlist
        self.guide = await off_loop(ForestPrior, search, shortlist)
        if heard:
            self.guide.update(*heard)
        self.rows = await off_loop(self.row_search, search.rows)
        yield await off_loop(self.plan)

    @property
    def has_its_width(self) -> bool:
        return not self._columns or self._columns.rounds >= FOLDS

    def row_search(self, size: int) -> RowSearch:
        """A new search for `size` rows, on the best columns so far."""
        search, guide = self._search, self.guide
        count = max(2, round(search.queries * self._validation_share), search.queries - len(guide.candidates) + size)
        validation = stratified(search.validation, min(count, search.queries), search.problem.strata, search.rng)
        if search.problem.groups is not None:  # the validation rows are then the probes themselves
            validation = validation[:0]
        columns = self._columns.best if self._columns else self._ranking
        return RowSearch(search, guide, guide.field(size), size, columns, validation)

    async def step(self) -> Plan:
        """One round. Once the width is settled, the more of the rows fit, the more of the calls go on columns."""
        columns, rows = self._columns, self.rows
        if columns and not columns.is_spent:
            share = min(COLUMN_SHARE, 2 * rows.size / len(self.guide.candidates))
            due = (1 - share) * wide.BATCH * (columns.rounds - FOLDS + 1) <= share * self._batch * rows.rounds
            if due or rows.is_spent or not self.has_its_width:
                if heard := await self._column_round(columns):
                    self.guide.update(*heard)
                rows.use_columns(columns.best)
                return await off_loop(self.plan)
        if rows.is_spent:
            self._search.leave_proxy()  # what has stopped paying on one model may still pay on the main one
        if rows.is_spent:
            raise Stopped("", "plateau")
        await self.row_round(rows)
        return await off_loop(self.plan)

    async def row_round(self, rows: RowSearch) -> None:
        candidates, exam = await off_loop(rows.propose, self._batch, narrow=not self._columns)
        answers = await self._search.ask([rows.context(each) for each in candidates], exam.queries)
        await off_loop(rows.learn, candidates, exam, answers)

    def plan(self, contexts: list[Context] | None = None, evidence: tuple[Ints, Floats] | None = None) -> Plan:
        """By default, that of the search's own context."""
        if contexts is None:
            contexts, evidence = [self.rows.context()], self.rows.evidence
        values = self.guide.trust.copy()
        learned = np.zeros(len(values))
        learned[self.rows.field.rows] = self.rows.value
        values[np.concatenate([context.rows for context in contexts])] *= CHOSEN
        return Plan(
            contexts,
            values,
            self._columns.values if self._columns else self.guide.column_values,
            candidates=self.guide.candidates,
            learned=learned,
            evidence=evidence,
            forest=self._forest_on_holdout,
        )

    @cached_property
    def _ranking(self) -> Ints:
        problem = self._search.problem
        values = self._search.kept_first(self.guide.column_values[problem.usable])
        return problem.usable[np.argsort(-values, kind="stable")[: self._search.columns]]

    @cached_property
    def _forest_on_holdout(self) -> Floats | None:
        search = self._search
        return self.guide.labelling.plain(self.guide.answer(search.check_queries)) if len(search.holdout) else None

    async def _column_round(self, columns: ColumnSearch) -> tuple[Ints, Floats] | None:
        asked = await off_loop(columns.propose)
        said = await off_loop(columns.learn, asked, await self._search.ask(asked.contexts, asked.queries))
        return None if said is None else (asked.queries, said)
