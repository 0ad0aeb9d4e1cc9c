"""`guided`: start from a forest's advice, then learn from every prediction that a call returns."""

import itertools
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from vipcop_remote.context import Context, Floats, Ints
from vipcop_remote.errors import whole_number
from vipcop_remote.search.base import Cost, Plan, Search
from vipcop_remote.search.exam import Exam
from vipcop_remote.search.guide import Guide
from vipcop_remote.search.sampling import noisy, stratified, top, top_covering
from vipcop_remote.threads import off_loop

WIDTHS = (1, 2, 4, 8)  # the column race divides the limit by these
STARTS = ((0, 0), (1, 0), (3, 0.5), (3, 1))  # how much a start favours clean rows, and rows near a boundary
FIRST_SWAP = 0.3  # the largest share of the context that is swapped; later rounds swap less and less
MEMORY = 0.3

Candidate = tuple[Ints, int]
"""Positions in the guide's pool, and how many of its best columns."""


@dataclass(frozen=True)
class Guided:
    """Race the number of columns, then four kinds of start, then `batch` sizes of swap in every round.

    A larger `batch` makes more calls at once and so ends sooner, but it learns a little less from each call.
    """

    name: ClassVar[str] = "guided"
    batch: int = 2

    def __post_init__(self) -> None:
        whole_number("batch", self.batch)

    def cost(self, search: Search) -> Cost:
        return Cost(len(WIDTHS) if search.all_rows_fit else None)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        state = await off_loop(_State, search)
        yield state.plan()
        widths = sorted({max(1, search.columns // part) for part in WIDTHS}, reverse=True)
        if (not search.all_columns_fit or search.problem.projection) and len(widths) > 1:
            await state.race([(state.rows, width) for width in widths])
            yield state.plan()
        if search.all_rows_fit:
            return
        await state.race([(state.start(*weights), state.width) for weights in STARTS])
        yield state.plan()
        for step in itertools.count():
            shares = FIRST_SWAP / (1 + step / 4) / np.geomspace(1, self.batch, self.batch)
            await state.race(await off_loop(state.swaps, shares))
            yield state.plan()


class _State:
    def __init__(self, search: Search) -> None:
        self._search, self._guide, problem = search, Guide(search), search.problem
        self._agreement = self._guide.agreement()
        self._floor = 1
        if problem.classes is not None:  # a class keeps this part of an equal share, so a rare one is not swapped out
            self._floor = max(1, search.rows // (len(problem.classes) * (4 if problem.metric.balance == 1 else 20)))
        count = max(
            2, search.queries // (2 if problem.metric.custom else 9), search.queries - self._guide.real + search.rows
        )
        self._validation = stratified(search.validation, min(count, search.queries), problem.strata, search.rng)
        self._value = np.zeros(len(self._guide.pool))
        self._evidence: tuple[Ints, Floats] | None = None
        self.rows, self.width = self.start(1, 0), search.columns

    def plan(self) -> Plan:
        guide, learned = self._guide, np.zeros(len(self._agreement))
        learned[guide.pool] = 0.05 * np.arcsinh(self._value)
        contexts, values = [self._context(self.rows, self.width)], self._agreement + learned
        values[contexts[0].rows] += 0.25  # a row pulls less once it is in, though it has won its place
        return Plan(
            contexts, values, guide.column_values, candidates=guide.pool, learned=learned, evidence=self._evidence
        )

    def start(self, clean: float, hard: float) -> Ints:
        guide = self._guide
        keys = noisy(np.log(guide.weights) + clean * guide.clean + hard * guide.hard, self._search.rng)
        return top_covering(keys, self._search.rows, guide.strata, self._floor)

    async def race(self, candidates: list[Candidate]) -> None:
        """Set every candidate the same fresh exam, move to the one that does best, and learn from its answers."""
        exam = Exam(self._search, self._guide, np.concatenate([rows for rows, _ in candidates]), self._validation)
        answers = await self._search.ask([self._context(*candidate) for candidate in candidates], exam.queries)
        await off_loop(self._move, exam, candidates, answers)

    def _move(self, exam: Exam, candidates: list[Candidate], answers: list[Floats | None]) -> None:
        answered = [
            (candidate, answer) for candidate, answer in zip(candidates, answers, strict=True) if answer is not None
        ]
        if answered:
            (self.rows, self.width), answer = min(answered, key=lambda pair: exam.loss(pair[1]))
            gain = exam.gains(self.rows, answer)
            self._value = MEMORY * self._value + gain / (gain.std() + 1e-12)
            self._evidence = self._validation, answer[len(exam.probes) :]

    def swaps(self, shares: Floats) -> list[Candidate]:
        """Candidates that swap the least valued rows of the context for well valued, clean rows outside it."""
        search, guide = self._search, self._guide
        wanted = 3 * (np.log(np.maximum(self._value, 1e-6)) + guide.clean)
        wanted[self.rows] = -np.inf
        candidates = []
        for count in np.clip(search.rows * shares, 1, len(wanted) - search.rows).astype(int):
            rows = np.concatenate([self.rows, top(noisy(wanted, search.rng), count)])
            keys = np.concatenate([self._value[self.rows], np.full(count, np.inf)])
            candidates.append(
                (np.sort(rows[top_covering(keys, search.rows, guide.strata[rows], self._floor)]), self.width)
            )
        return candidates

    def _context(self, rows: Ints, width: int) -> Context:
        return Context(self._guide.pool[rows], np.sort(self._guide.ranking[:width]))
