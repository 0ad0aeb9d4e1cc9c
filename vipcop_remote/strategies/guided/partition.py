"""One router and its contexts, for `routed` to measure and improve."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.routing import Router, combine, reweighted, share_out
from vipcop_remote.core.threads import off_loop
from vipcop_remote.search.calibration import calibrated_score
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.sampling import top
from vipcop_remote.search.settings import SETTINGS
from vipcop_remote.search.state import Search
from vipcop_remote.search.vip.rows import Candidate, RowSearch
from vipcop_remote.strategies.guided.optimizer import GuidedOptimizer

START = (2, 1)  # how much a leaf's first context favours clean rows, and rows near a boundary


@dataclass(eq=False)
class _Leaf:
    rows: RowSearch
    class_weights: Floats | None
    asked: Ints
    """Its positions in the validation rows."""
    can_improve: bool
    answer: Floats | None = None


class Partition:
    """At most `count` leaves, cut along these columns. By default, the optimizer's one context.

    Attributes:
        loss: That of its calibrated answers for the validation rows, once they are measured.
    """

    def __init__(self, search: Search, optimizer: GuidedOptimizer, count: int = 1, columns: Ints | None = None) -> None:
        self.loss = np.inf
        self.router_columns = optimizer.rows.best.columns if columns is None else columns
        self._search = search
        self._optimizer = optimizer
        self._labelling = optimizer.prior.labelling
        self._router: Router | None = None
        self._evidence: tuple[Ints, Floats] | None = None
        self._leaves = [_Leaf(optimizer.rows, None, np.arange(len(search.validation)), can_improve=False)]
        if count > 1:
            self._router = self._grow(count)
            x = search.problem.x
            routes = self._router.route(x, optimizer.rows.pool.rows)
            asked = share_out(self._router, self._router.column.count(-1), x, search.validation)
            self._leaves = [self._leaf(routes == at, queries) for at, queries in enumerate(asked)]

    @property
    def count(self) -> int:
        return len(self._leaves)

    def plan(self) -> Plan:
        plan = self._optimizer.plan_of([leaf.rows.context() for leaf in self._leaves], self._evidence)
        return replace(plan, router=self._router, class_weights=[leaf.class_weights for leaf in self._leaves])

    async def measure(self) -> None:
        """Ask each context about its own validation rows. If a few fail, they are drawn again, once."""
        leaves = [leaf for leaf in self._leaves if len(leaf.asked)]
        await self._ask(leaves)
        failed = [leaf for leaf in leaves if leaf.answer is None]
        if 0 < len(failed) <= len(leaves) / 4:
            for leaf in failed:
                leaf.rows.best = leaf.rows.best._replace(rows=leaf.rows.start(*START))
            await self._ask(failed)
        await off_loop(self._judge)

    async def improve(self) -> bool:
        """One swap in each leaf that has rows to spare. False if none has."""
        leaves = [leaf for leaf in self._leaves if leaf.can_improve]
        if not leaves:
            return False
        # A leaf's first such round only measures its context, so that there is something to swap by.
        candidates = await off_loop(
            lambda: [leaf.rows.propose(1)[0] if leaf.rows.measured else leaf.rows.best for leaf in leaves]
        )
        rounds = list(zip(leaves, candidates, strict=True))
        batches = await off_loop(lambda: [leaf.rows.queries_for([candidate]) for leaf, candidate in rounds])
        contexts = [leaf.rows.context(candidate) for leaf, candidate in rounds]
        answers = await self._search.ask_each(list(zip(contexts, [each.queries for each in batches], strict=True)))

        for (leaf, candidate), batch, answer in zip(rounds, batches, answers, strict=True):
            if answer is None:
                continue
            answer = reweighted(answer, leaf.class_weights)
            await off_loop(leaf.rows.learn, [candidate], batch, [answer])
            if leaf.rows.best is candidate:
                leaf.answer = answer[batch.fresh_count :]
        await off_loop(self._judge)
        return True

    async def _ask(self, leaves: list[_Leaf]) -> None:
        validation = self._search.validation
        answers = await self._search.ask_each([(leaf.rows.context(), validation[leaf.asked]) for leaf in leaves])
        for leaf, answer in zip(leaves, answers, strict=True):
            leaf.answer = None if answer is None else reweighted(answer, leaf.class_weights)

    def _grow(self, count: int) -> Router:
        search = self._search
        pool = self._optimizer.rows.pool
        columns = np.sort(self.router_columns)
        is_candidate = np.isfinite(pool.favour)
        rows = pool.rows[is_candidate]
        tree = DecisionTreeRegressor(
            max_leaf_nodes=count,
            min_weight_fraction_leaf=0.5 / count,  # no leaf under half of an even share
            min_samples_leaf=max(1, search.rows // 4),
            random_state=int(search.rng.integers(2**31)),
        )
        tree.fit(search.problem.cells(rows, columns), self._labelling.of(rows), pool.weights[is_candidate])
        return Router.of(tree.tree_, columns)

    def _leaf(self, inside: np.ndarray, asked: Ints) -> _Leaf:
        """A leaf's context is drawn from its own rows, and from their nearest neighbours."""
        search = self._search
        whole = self._optimizer.rows
        regions = whole.terms.near.matrix(whole.pool.rows)
        share_inside = regions.T @ inside.astype(np.float32) / (regions.sum(0) + 1e-9)
        nearness = regions @ share_inside / whole.terms.near.trees
        favour = whole.pool.favour + np.where(inside, 0, np.log(SETTINGS.neighbour_weight * nearness + 1e-9))
        members = inside & np.isfinite(favour)

        wanted = max(members.sum() + search.rows // 2, 2 * search.rows)
        nearest = top(favour, min(wanted, len(self._optimizer.candidates)))
        validation = search.validation[asked]
        kept = np.union1d(nearest, np.flatnonzero(np.isin(whole.pool.rows, validation)))
        pool = replace(whole.pool, favour=favour, askable=whole.pool.askable & inside).only(kept)
        columns = whole.best.columns
        rows = RowSearch(
            whole.terms, pool, search.rows, columns, validation, search.queries, search.rng, class_floors=False
        )
        rows.best = Candidate(rows.start(*START), columns)

        class_weights = self._class_weights(whole.pool.rows[members], rows.context().rows)
        has_room = pool.askable.sum() >= 2 * search.rows and len(asked) <= search.queries // 2
        return _Leaf(rows, class_weights, asked, can_improve=bool(has_room))

    def _class_weights(self, members: Ints, held: Ints) -> Floats | None:
        """What moves a context's answers from its own class shares towards those of its leaf."""
        if not self._labelling.classes:
            return None
        wanted = (self._labelling.of(members).sum(0) + 0.5) * self._optimizer.prior.class_weights
        ratio = wanted / wanted.sum() * len(held) / (self._labelling.of(held).sum(0) + 1)
        return ratio**SETTINGS.prior_shift

    def _judge(self) -> None:
        """The loss is the squared error, with classes weighed as the metric weighs them."""
        labelling = self._labelling
        rows = self._search.validation
        leaves = [leaf for leaf in self._leaves if len(leaf.asked)]
        answers = [leaf.answer for leaf in leaves if leaf.answer is not None]
        if len(answers) < len(leaves):
            return
        self._evidence = rows, combine([leaf.asked for leaf in leaves], answers, len(rows))
        held = np.concatenate([leaf.rows.context().rows for leaf in self._leaves])
        calibrated, value = calibrated_score(self._search.problem, held, self._evidence)

        class_weights = labelling.class_weights(rows)
        misses = labelling.reweighed(labelling.matrix(calibrated), class_weights) - labelling.of(rows)
        self.loss = float(np.average((misses**2).sum(1), weights=labelling.weights(rows, class_weights)))
        if value is not None:
            self._search.record(value)
