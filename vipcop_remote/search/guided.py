"""`guided`: start from a forest's advice, then learn from every prediction that a call returns."""

import itertools
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from vipcop_remote.context import Context, Floats, Ints
from vipcop_remote.search.base import Cost, Plan, Search
from vipcop_remote.search.guide import Guide
from vipcop_remote.search.sampling import noisy, top, top_covering
from vipcop_remote.threads import off_loop

STARTS = ((0, 0), (1, 0), (3, 0.5), (3, 1))  # how much a start favours clean rows, and rows near a boundary
STEPS = (0.035, 0.07, 0.14, 0.28)  # the share of the context that a round's candidates swap


@dataclass(frozen=True)
class Guided:
    """Race the number of columns, then four kinds of start, then four sizes of swap in every round."""

    name: ClassVar[str] = "guided"

    def cost(self, search: Search) -> Cost:
        return Cost(len(STEPS) if search.all_rows_fit else None)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        state = await off_loop(_State, search)
        yield state.plan()
        if not search.all_columns_fit:
            counts = sorted({max(1, search.columns // part) for part in (1, 2, 4, 8)}, reverse=True)
            if len(counts) > 1:
                await state.race([(state.rows, count) for count in counts])
                yield state.plan()
        if search.all_rows_fit:
            return
        await state.race([(state.start(*weights), state.width) for weights in STARTS])
        yield state.plan()
        for step in itertools.count():
            await state.race(await off_loop(state.swaps, step))
            yield state.plan()


class _State:
    """The current context, as positions in the guide's pool and a number of its best columns."""

    def __init__(self, search: Search) -> None:
        self._search, self._guide = search, Guide(search)
        self._agreement = self._guide.agreement()
        self._floor = max(1, search.rows // (10 * len(np.unique(self._guide.strata))))
        if search.problem.classes is None:
            self._floor = 1
        self._value = np.zeros(len(self._guide.pool))
        self._asked: tuple[Ints, Floats] | None = None
        self._evidence: tuple[Ints, Floats] | None = None
        self.rows, self.width = self.start(1, 0), search.columns

    def plan(self) -> Plan:
        guide, learned = self._guide, np.zeros(len(self._agreement))
        learned[guide.pool] = 0.1 * np.tanh(self._value)
        contexts, values = [self._context(self.rows, self.width)], self._agreement + learned
        return Plan(
            contexts, values, guide.column_values, candidates=guide.pool, learned=learned, evidence=self._evidence
        )

    def start(self, clean: float, hard: float) -> Ints:
        guide = self._guide
        keys = noisy(np.log(guide.weights) + clean * guide.clean + hard * guide.hard, self._search.rng)
        return top_covering(keys, self._search.rows, guide.strata, self._floor)

    async def race(self, candidates: list[tuple[Ints, int]]) -> None:
        """Ask every candidate the same fresh questions, and move to the one that answers best."""
        search, guide, metric = self._search, self._guide, self._search.problem.metric
        outside = guide.pool < search.problem.own_rows  # a made row is no test of anything
        for rows, _ in candidates:
            outside[rows] = False
        validation = search.rng.permutation(search.validation)[: search.queries // (2 if metric.custom else 9) or 1]
        probes = np.sort(search.rng.permutation(np.flatnonzero(outside))[: search.queries - len(validation)])
        if len(probes) + len(validation) < search.queries:
            validation = search.validation[: search.queries - len(probes)]
        labels = guide.as_labels(validation)
        target = np.vstack([guide.target[probes], labels])
        weights = np.ones(len(target))
        if search.problem.classes is not None:
            weights = np.concatenate([guide.weights[probes], labels @ guide.class_weights])

        def loss(answer: Floats) -> float:
            if metric.custom and search.problem.can_measure(validation):
                return -metric.sign * metric(search.problem.y[validation], answer[len(probes) :])
            return weights @ ((guide.as_answer(answer) - target) ** 2).sum(1)

        contexts = [self._context(*candidate) for candidate in candidates]
        answers = await search.ask(contexts, np.concatenate([guide.pool[probes], validation]))
        losses = np.array([np.nan if answer is None else loss(answer) for answer in answers])
        if np.isnan(losses).all():
            return
        best = int(np.nanargmin(losses))
        answer = answers[best]
        assert answer is not None
        self.rows, self.width = candidates[best]
        self._asked, self._evidence = (
            (probes, guide.as_answer(answer[: len(probes)])),
            (validation, answer[len(probes) :]),
        )

    def swaps(self, step: int) -> list[tuple[Ints, int]]:
        """Candidates that swap the least valued rows of the context for well valued rows outside it."""
        search, guide = self._search, self._guide
        if self._asked:
            gain = self._gain(*self._asked)
            self._value, self._asked = 0.3 * self._value + gain / (gain.std() + 1e-12), None
        wanted = 2 * np.log(np.maximum(self._value, 1e-6)) + 3 * guide.clean
        wanted[self.rows] = -np.inf
        room = min(len(wanted) - len(self.rows), len(self.rows))
        candidates = []
        for share in STEPS:
            count = int(np.clip(search.rows * share / np.sqrt(1 + step / 4), 1, room))
            added = top(noisy(wanted, search.rng), count)
            rows = np.concatenate([self.rows, added])
            keys = np.concatenate([self._value[self.rows], np.full(count, np.inf)])
            candidates.append(
                (np.sort(rows[top_covering(keys, search.rows, guide.strata[rows], self._floor)]), self.width)
            )
        return candidates

    def _gain(self, probes: Ints, answer: Floats) -> Floats:
        """How far each row's label would pull the answers for its neighbours the right way.

        The pull of a row on a query is residual . (label - answer), shared with the context's rows in the same leaf.
        """
        guide = self._guide
        residual = (guide.target[probes] - answer) * guide.weights[probes, None]
        asked, crowd = guide.leaves[probes].T, guide.leaves[self.rows].sum(0) + 1
        sums = asked @ np.column_stack([residual, (residual * answer).sum(1)]) / crowd[:, None]
        near = guide.leaves @ sums
        return (near[:, :-1] * guide.labels).sum(1) - near[:, -1]

    def _context(self, rows: Ints, width: int) -> Context:
        return Context(self._guide.pool[rows], np.sort(self._guide.ranking[:width]))
