"""The search for one context's rows: race some starts, then swap rows by what every prediction says about them."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.data.splitting import lateness
from vipcop_remote.search.sampling import gumbel_keys, top, top_covering
from vipcop_remote.search.state import Search
from vipcop_remote.strategies.guided.priors.forest_prior import ForestPrior
from vipcop_remote.strategies.guided.priors.pool import CandidatePool
from vipcop_remote.strategies.guided.queries import QueryBatch

STARTS = ((1, 0), (3, 1))  # how much a start favours clean rows, and rows near a boundary
RECENT = 8  # a start for a table in time order favours the last row over the first by this log weight
FIRST_SWAP = 0.3  # the largest share of the context that is swapped; later rounds swap less and less
MOST_CUT = 0.1  # columns are tried without only while they hold less than this share of the forest's importance
ROWS_TO_CUT = 2000  # and only with this many rows to judge on
HARM = 2.5  # standard errors by which a round must be worse than the last to be undone
FLOORS: dict[float, int] = {1: 2, 0.5: 5, 0: 20}
"""By how far the metric evens the classes out: each keeps an equal share divided by this, if it has the rows."""
MEMORY = 0.6
FEWEST_ROUNDS = 16
WORTH_A_ROUND = 2e-4  # the share of the loss that a round must remove


class Candidate(NamedTuple):
    rows: Ints
    """Positions in the field."""
    columns: Ints
    """The best first."""


class RowSearch:
    """Each round, `propose` gives some contexts and an exam for them, and `learn` moves to the one that did best."""

    def __init__(
        self,
        search: Search,
        guide: ForestPrior,
        field: CandidatePool,
        size: int,
        columns: Ints,
        validation: Ints,
        *,
        floors: bool = True,
    ) -> None:
        self._search, self._guide, self.field, self._validation = search, guide, field, validation
        self.size, metric, classes = size, search.problem.metric, guide.labelling.classes
        self._open = np.flatnonzero(np.isfinite(field.favour))
        self._floor = max(1, size // (classes * FLOORS[metric.balance])) if classes and floors else 1
        self._rare = np.bincount(field.strata)[field.strata] <= (self._floor if classes and floors else 0)
        self.value = np.zeros(len(field.rows))
        """Each row's pull on the answers, mostly in the last few rounds."""
        self._losses: list[float] = []
        self._held: tuple[float, float] | None = None
        """The best context's loss on its own exam, and the standard error of that."""
        self._on_proxy, self._handover = search.on_proxy, 0
        self._cut = 0.25
        """The share of the columns to try without."""
        self._next_cut = 1
        self._earlier = None if search.earlier is None else 20 * np.isin(field.rows, search.earlier.rows)
        self.best = Candidate(self.start(0.5, 0, 0 if self._earlier is None else self._earlier), columns)
        self.evidence: tuple[Ints, Floats] | None = None
        """Validation rows, and the answers that the best context gave for them."""
        self.misses: tuple[Ints, Floats, Floats] | None = None
        """The last exam's rows, how far their answers fell short of the target, and their weights."""

    def context(self, candidate: Candidate | None = None) -> Context:
        rows, columns = candidate or self.best
        return Context(np.sort(self.field.rows[rows]), np.sort(columns))

    def use_columns(self, columns: Ints) -> None:
        if not np.array_equal(self.best.columns, columns):
            self.best, self.evidence, self._held = self.best._replace(columns=columns), None, None

    def start(self, clean: float, hard: float, extra: np.ndarray | float = 0) -> Ints:
        field = self.field
        keys = gumbel_keys(
            field.favour + np.log(field.weights) + clean * field.clean + hard * field.hard, self._search.rng
        )
        return self._open[top_covering((keys + extra)[self._open], self.size, field.strata[self._open], self._floor)]

    @property
    def rounds(self) -> int:
        return len(self._losses)

    @property
    def is_spent(self) -> bool:
        """Whether the later half of the rounds has, even allowing for noise, gained too little on those before."""
        losses = np.array(self._losses[self._handover :] if self._on_proxy == self._search.on_proxy else [])
        count = len(losses)
        if len(self._open) <= self.size or count < FEWEST_ROUNDS:
            return len(self._open) <= self.size
        before, lately = losses[count // 4 : count // 2], losses[count // 2 :]
        noise = np.diff(lately).std() * np.sqrt((1 / len(before) + 1 / len(lately)) / 2)
        return bool(before.mean() - lately.mean() + noise < WORTH_A_ROUND * count / 2 * (lately.mean() + 0.1))

    def propose(self, count: int, *, narrow: bool = False, fresh: bool = True) -> tuple[list[Candidate], QueryBatch]:
        """`count` sizes of swap. The first round races `fresh` starts, or else tests the context as it stands.

        With `narrow`, some rounds try the largest swap with fewer columns too.
        """
        columns = self.best.columns
        if self.rounds:
            shares = FIRST_SWAP / (1 + (self.rounds - 1) / 4) ** 0.8 / np.geomspace(1, count, count)
            slight = int((self._guide.column_values[columns[::-1]].cumsum() < MOST_CUT).sum())
            width = len(columns) - min(slight, max(1, round(self._cut * len(columns))))
            cut = (
                narrow
                and self.field.askable.sum() >= ROWS_TO_CUT
                and self.rounds >= self._next_cut
                and max(2, len(self._search.problem.kept)) <= width < len(columns)
            )
            wanted = self.field.favour + 3 * (np.log(np.maximum(self.value, 1e-6)) + self.field.clean)
            wanted[self.best.rows] = -np.inf
            candidates = [Candidate(self._swap(share, wanted), columns) for share in shares[: max(1, count - cut)]]
            candidates += [Candidate(candidates[0].rows, columns[:width])] if cut else []
        else:
            candidates = [Candidate(rows, columns) for rows in self._starts()] if fresh else [self.best]
        inside = np.concatenate([each.rows for each in candidates])
        return candidates, QueryBatch(self._search, self._guide, self.field, inside, self._rare, self._validation)

    def learn(self, candidates: list[Candidate], exam: QueryBatch, answers: list[Floats | None]) -> None:
        labelling, problem = self._guide.labelling, self._search.problem
        said = {at: labelling.matrix(answer) for at, answer in enumerate(answers) if answer is not None}
        losses = {at: exam.losses(answer) for at, answer in said.items()}
        last = len(candidates) - 1
        if len(candidates[last].columns) < len(self.best.columns):  # a column is dropped only on clear evidence
            saved = losses[0] - losses[last] if {0, last} <= losses.keys() else np.zeros(1)
            if saved.sum() <= 1.5 * np.linalg.norm(saved - saved.mean()):
                losses.pop(last, None)
                self._cut, self._next_cut = self._cut / 2, 2 * self.rounds + 1
        if not losses:
            return
        rows, metric = exam.queries[exam.judged], problem.metric

        def loss(at: int) -> tuple[float, float]:
            own = None
            if metric.custom and len(losses) > 1:
                own = problem.measure(rows, labelling.plain(said[at])[exam.judged])
            return np.inf if own is None else -metric.sign * own, losses[at].sum()

        if self._on_proxy != self._search.on_proxy:  # one model's losses say nothing of another's
            self._on_proxy, self._held, self._handover = False, None, self.rounds

        won = min(losses, key=loss)
        self._losses.append(float(losses[won].sum()))
        doubt = float(np.linalg.norm(losses[won] - self._losses[-1] * exam.weights))
        if self._held and self._losses[-1] - self._held[0] > HARM * np.hypot(doubt, self._held[1]):
            self._blame(candidates)
            self._held = self._held[0], 2 * self._held[1]  # in case it was the last exam that was lucky
            return
        self.best, self._held, answer = candidates[won], (self._losses[-1], doubt), said[won]
        gain = exam.gains(self.best.rows, answer)
        self.value = MEMORY * self.value + gain / (gain.std() + 1e-30)
        self._guide.update(exam.queries[exam.unseen], answer[exam.unseen])
        self.evidence = rows, labelling.plain(answer)[exam.judged]
        self.misses = exam.queries, exam.target - answer, exam.weights

    def _blame(self, candidates: list[Candidate]) -> None:
        """Every swap did harm, so the rows that they all brought in are not offered next time."""
        added = reduce(np.intersect1d, (np.setdiff1d(each.rows, self.best.rows) for each in candidates))
        self.value[added] = np.minimum(self.value[added], 0) - 1

    def _starts(self) -> list[Ints]:
        starts, times = [self.start(*weights) for weights in STARTS], self._search.problem.times
        if times is not None:
            starts.append(self.start(0, 0, RECENT * lateness(times[self.field.rows])))
        return starts if self._earlier is None else [*starts, self.best.rows]

    def _swap(self, share: float, wanted: Floats) -> Ints:
        """Swap the least valued rows of the context for others, drawn by the log weights in `wanted`."""
        field, rows, rng = self.field, self.best.rows, self._search.rng
        count = max(1, int(share * min(self.size, len(self._open) - self.size)))
        keys = gumbel_keys(wanted, rng)
        offered = top(keys, min(3 * count, len(self._open) - self.size))
        added = offered[self._spread_out(offered, keys[offered] / 3, count) > -np.inf]
        own = self.value[rows]
        unwanted = self._spread_out(rows, -own / (own.std() + 1e-30), min(2 * count, len(rows)))
        both, keys = np.concatenate([rows, added]), np.concatenate([-unwanted, np.full(count, np.inf)])
        return np.sort(both[top_covering(np.minimum(keys, 1e9), self.size, field.strata[both], self._floor)])

    def _spread_out(self, rows: Ints, keys: Floats, count: int) -> Floats:
        """Pick `count` of these rows, a few at a time, and after each pick lower the keys of its neighbours.

        Neighbours have much the same value, and changing them all at once overshoots. The result is each row's key
        when it was picked, or minus infinity.
        """
        regions, keys, picked = self.field.regions[rows], keys.copy(), np.full(len(rows), -np.inf)
        each = regions.indices.reshape(len(rows), -1)
        for part in np.array_split(np.arange(count), min(count, 12)):
            now = top(keys, len(part))
            picked[now], keys[now] = keys[now], -np.inf
            near = np.zeros(regions.shape[1], np.float32)
            np.add.at(near, each[now].ravel(), np.float32(1 / each.shape[1]))
            keys -= regions @ near
        return picked
