"""The search for one context's rows: race some starts, and then swap rows by their values.

The values that a result reports are about a uniformly drawn context. Near a good context they no
longer hold, since neighbours repeat each other. So the rows to swap are valued by the same shared
terms, around the best context's own answers.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.data.splitting import lateness
from vipcop_remote.search.sampling import gumbel_keys, top, top_covering
from vipcop_remote.search.settings import SETTINGS
from vipcop_remote.search.vip.fairness import FairQueries
from vipcop_remote.search.vip.influence import Influence, SharedTerms
from vipcop_remote.search.vip.pool import CandidatePool
from vipcop_remote.search.vip.queries import QueryBatch

# How much each start favours clean rows, and rows near a boundary.
STARTS = ((1, 0), (3, 1), (2, 0.5), (5, 1.5))
HEAD_START = 100  # a log weight that no draw overcomes, so an earlier context's rows all get in
SWAP_STEPS = 4  # a swap is made in steps, and the answers are predicted anew after each
SHORTLIST = 8  # times the rows to add: only these are valued again between the steps


class Candidate(NamedTuple):
    """A context, while it is being searched for."""

    rows: Ints
    """Positions in the pool."""
    columns: Ints
    """The most important first."""


class Measured(NamedTuple):
    """What the best context answered in its own round."""

    batch: QueryBatch
    answer: Floats
    """In the form of labels."""
    influence: Influence
    loss: float
    error: float


class RowSearch:
    """Each round, `propose` gives some contexts and their queries, and `learn` keeps the best.

    Args:
        terms: The shared terms, which it goes on fitting.
        pool: The rows to choose from and to ask about.
        size: The rows in a context.
        columns: The context's columns, the most important first.
        validation: Ascending rows of the pool that every round asks about, after the fresh ones.
        query_count: The most rows to ask about in one call.
        earlier: The rows of a context to start from.
        class_floors: Whether each class keeps a share of the context, and not just one row.
    """

    def __init__(
        self,
        terms: SharedTerms,
        pool: CandidatePool,
        size: int,
        columns: Ints,
        validation: Ints,
        query_count: int,
        rng: np.random.Generator,
        *,
        earlier: Ints | None = None,
        class_floors: bool = True,
    ) -> None:
        self.terms = terms
        self.pool = pool
        self.size = size
        self._problem = terms.problem
        self._validation = np.flatnonzero(np.isin(pool.rows, validation))
        self._query_count = query_count
        self._rng = rng
        self._open = np.flatnonzero(np.isfinite(pool.favour))
        most_kept_back = query_count if pool.askable.any() else 0
        self._fair = FairQueries(self._problem, pool.rows, np.isfinite(pool.favour), size, most_kept_back)

        classes = terms.labelling.classes if class_floors else None
        # A metric that weighs rows equally needs little of a rare class.
        evenness = 0.1 + 0.9 * self._problem.metric.balance**2
        self._floor = max(1, int(SETTINGS.class_floor * evenness * size / classes)) if classes else 1
        class_sizes = np.bincount(pool.strata[self._open], minlength=pool.strata.max() + 1)
        self._is_rare = class_sizes[pool.strata] <= (self._floor if classes else 0)

        self._has_start = earlier is not None
        head_start = 0 if earlier is None else HEAD_START * np.isin(pool.rows, earlier)
        self.best = Candidate(self.start(*STARTS[0], head_start), columns)
        self.measured: Measured | None = None
        self.rounds = 0
        self._losses: list[float] = []
        self._caution = 1.0
        self._values = np.zeros(len(pool.rows))
        """Each row's effect on the loss, mostly in the last few rounds, in deviations."""
        self._latest = self._values
        self.own_values = self._values
        """What else is known of each row's value, in the same deviations."""

    def context(self, candidate: Candidate | None = None) -> Context:
        rows, columns = candidate or self.best
        in_place = np.argsort(self._problem.sources(columns))
        return Context(np.sort(self.pool.rows[rows]), columns[in_place])

    def start(self, clean: float, hard: float, extra: np.ndarray | float = 0) -> Ints:
        """A draw that favours clean rows and hard rows by these powers."""
        pool = self.pool
        log_weights = pool.favour + np.log(pool.weights) + clean * pool.clean + hard * pool.hard
        keys = (gumbel_keys(log_weights, self._rng) + extra)[self._open]
        return self._open[top_covering(keys, self.size, pool.strata[self._open], self._floor)]

    def use_columns(self, columns: Ints) -> None:
        if not np.array_equal(self.best.columns, columns):
            self.best = self.best._replace(columns=columns)
            self._losses.clear()

    def start_again(self, clean: Floats) -> None:
        """Race new starts, now that more is known of which rows to prefer."""
        self.pool = replace(self.pool, clean=clean)
        self.measured = None
        self._has_start = True  # the best so far is raced too
        self._values = np.zeros(len(clean))
        self._losses.clear()

    def forget_losses(self) -> None:
        """Another model answers from now on, and its losses cannot be compared with the last one's."""
        self._losses.clear()

    @property
    def evidence(self) -> tuple[Ints, Floats] | None:
        """Validation rows, and the best context's answers for them."""
        if not self.measured or not self._losses:
            return None
        batch = self.measured.batch
        is_validation = np.isin(batch.queries, self._problem.validation)
        return batch.queries[is_validation], self.terms.labelling.plain(self.measured.answer)[is_validation]

    @property
    def has_choice(self) -> bool:
        return len(self._open) > self.size

    @property
    def is_spent(self) -> bool:
        """Whether the later half of the rounds has gained too little, even allowing for noise."""
        if not self.has_choice:
            return True
        count = len(self._losses)
        if count < 2 * SETTINGS.rounds:
            return False
        before = np.array(self._losses[count // 4 : count // 2])
        lately = np.array(self._losses[count // 2 :])
        noise = np.diff(lately).std() * np.sqrt((1 / len(before) + 1 / len(lately)) / 2)
        worthwhile = SETTINGS.plateau * len(lately) * (lately.mean() + 0.1)  # a tiny loss has little to give
        return bool(before.mean() - lately.mean() + noise < worthwhile)

    def propose(self, count: int) -> list[Candidate]:
        """The starts at first, and later `count` sizes of swap, the largest first."""
        rows = self._swaps(self.measured, count) if self.measured else self._starts(count)
        return [Candidate(each, self.best.columns) for each in rows]

    def queries_for(self, candidates: list[Candidate], calls: int = 1) -> QueryBatch:
        """Rows to fill so many calls: from outside these contexts, but for classes too rare for that."""
        count = calls * self._query_count - len(self._validation)
        available = self.fresh_rows(np.concatenate([each.rows for each in candidates]))
        return QueryBatch(self._problem, self.pool, count, available, self._is_rare, self._validation, self._rng)

    def fresh_rows(self, held: Ints) -> np.ndarray:
        """Marks what may be asked about, besides the validation rows of every round, if contexts hold these."""
        outside = np.ones(len(self.pool.rows), bool)
        outside[held] = False
        available = self.pool.askable & (outside | self._is_rare) & self._fair.of(held)
        available[self._validation] = False
        return available

    def learn(self, candidates: list[Candidate], batch: QueryBatch, answers: list[Floats | None]) -> None:
        """Move to the best of these, unless it is clearly worse than the last round's."""
        answered = {at: self.terms.labelling.matrix(each) for at, each in enumerate(answers) if each is not None}
        # Narrower contexts are judged against one of full width, so they cannot win alone.
        if not any(len(candidates[at].columns) >= len(self.best.columns) for at in answered):
            return
        self.rounds += 1
        losses = {at: batch.losses(answer) for at, answer in answered.items()}
        winner = self._winner(candidates, batch, answered, losses)
        loss = float(losses[winner].sum())
        error = float(np.linalg.norm(losses[winner] - loss * batch.weights))
        if self._did_harm(loss, error):
            self._caution *= 2
            return
        self._losses.append(loss)

        self.best = candidates[winner]
        held = self.terms.tally(self.pool.rows[self.best.rows])
        influence = Influence(self.terms, batch.queries, answered[winner], held)
        alike = [at for at in answered if np.array_equal(candidates[at].columns, self.best.columns)]
        if len(alike) > 1:
            rows = [self.pool.rows[candidates[at].rows] for at in alike]
            self.terms.update(influence, rows, [answered[at] for at in alike])

        self.measured = Measured(batch, answered[winner], influence, loss, error)
        (self._latest,) = influence.effects(self.pool.rows, [batch.slopes(answered[winner])])
        self._values = SETTINGS.memory * self._values + self._latest / (self._latest.std() + 1e-30)

    def _winner(
        self, candidates: list[Candidate], batch: QueryBatch, answered: dict[int, Floats], losses: dict[int, Floats]
    ) -> int:
        """The lowest loss, or the best by a user's metric. Columns are dropped only on clear evidence."""
        width = len(self.best.columns)
        reference = losses[min(losses)]  # the first context that was answered
        eligible = []
        for at in answered:
            saved = reference - losses[at]
            is_clear = saved.sum() > SETTINGS.evidence * np.linalg.norm(saved - saved.mean())
            if is_clear or len(candidates[at].columns) >= width:
                eligible.append(at)

        problem = self._problem
        is_validation = np.isin(batch.queries, problem.validation)

        def rank(at: int) -> tuple[float, float]:
            value = None
            # In regression the answers are corrected later, so a raw one's bias says nothing.
            if problem.metric.custom and problem.classes is not None and len(eligible) > 1:
                answer = self.terms.labelling.plain(answered[at])
                value = problem.measure(batch.queries[is_validation], answer[is_validation])
            return np.inf if value is None else -problem.metric.sign * value, losses[at].sum()

        return min(eligible, key=rank)

    def _did_harm(self, loss: float, error: float) -> bool:
        """The allowance grows each time, in case it was the last round's queries that were lucky."""
        if not self.measured or not self._losses:
            return False
        allowed = 2 * SETTINGS.evidence * self._caution * np.hypot(error, self.measured.error)
        return bool(loss - self.measured.loss > allowed)

    def _starts(self, count: int) -> list[Ints]:
        starts = [self.best.rows] if self._has_start else []
        times = self._problem.times
        kept_back = self._fair.kept_back(self.rounds)
        if times is not None:
            # A context is judged on later rows, so it leans on recent ones more than the forest does.
            starts.append(self.start(0, 0, kept_back + SETTINGS.recency**2 * lateness(times[self.pool.rows])))
        while len(starts) < max(count, 1):
            clean, hard = STARTS[len(starts) % len(STARTS)]
            starts.append(self.start(clean, hard, kept_back))
        return starts[:count]

    def _swaps(self, measured: Measured, count: int) -> list[Ints]:
        """The context after each of the last `count` steps of one swap.

        Neighbours have much the same value, and changing them all at once would overshoot.
        """
        pool = self.pool
        steps = max(count, SWAP_STEPS)
        spare = len(self._open) - self.size
        share = SETTINGS.first_swap / (1 + (self.rounds - 1) / 2) / self._caution
        step_size = max(1, int(share * min(self.size, spare) / steps))

        luck = gumbel_keys(pool.favour + self._fair.kept_back(self.rounds) + SETTINGS.greed * pool.clean, self._rng)
        keys = _draw_keys(self._values + self.own_values, luck)
        keys[self.best.rows] = -np.inf
        shortlist = np.concatenate([self.best.rows, top(keys, min(SHORTLIST * steps * step_size, spare))])
        rows = pool.rows[shortlist]
        scale = self._latest.std() + 1e-30
        earlier = (self._values + self.own_values - self._latest / scale)[shortlist]

        inside = np.arange(len(shortlist)) < len(self.best.rows)
        answer = measured.answer
        influence = measured.influence
        contexts = []
        for _ in range(steps):
            influence.move_to(answer)
            values = earlier + influence.effects(rows, [measured.batch.slopes(answer)])[0] / scale
            after = self._step(inside, values, luck[shortlist], pool.strata[shortlist], step_size)
            moved = after != inside
            answer = answer + influence.change(self.terms.tally(rows[moved], 2.0 * after[moved] - 1))
            inside = after
            contexts.append(np.sort(shortlist[inside]))
        picked = np.linspace(steps, 0, count, endpoint=False).round().astype(int)
        return [contexts[step - 1] for step in picked]

    def _step(self, inside: np.ndarray, values: Floats, luck: Floats, strata: Ints, count: int) -> np.ndarray:
        """Which rows are inside once `count` are drawn by value, in place of the least valued."""
        outside = np.flatnonzero(~inside)
        added = outside[top(_draw_keys(values, luck)[outside], count)]
        offered = np.concatenate([np.flatnonzero(inside), added])
        priority = np.concatenate([values[inside], np.full(len(added), values.max() + 1)])
        after = np.zeros(len(inside), bool)
        after[offered[top_covering(priority, self.size, strata[offered], self._floor)]] = True
        return after


def _draw_keys(values: Floats, luck: Floats) -> Floats:
    """Keys whose largest are a draw by a power of the values. A harmful row is all but never drawn."""
    return SETTINGS.greed * np.log(np.maximum(values, 1e-6)) + luck
