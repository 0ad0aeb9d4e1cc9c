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
from vipcop_remote.search.state import Search
from vipcop_remote.strategies.guided.rows import Candidate, RowSearch
from vipcop_remote.strategies.guided.search import GuidedSearch

START = (2, 1)
NEIGHBOUR = 0.3  # how much a row just outside a leaf is favoured, against one inside
TILT = 0.7  # the power of the class weights, since a model follows its context's class shares only in part


@dataclass(eq=False)
class _Leaf:
    rows: RowSearch
    tilt: Floats | None
    asked: Ints
    """Its positions in the validation rows."""
    can_improve: bool
    answer: Floats | None = None


class Partition:
    """At most `count` leaves, cut along these columns. By default, the course's one context."""

    def __init__(self, search: Search, course: GuidedSearch, count: int = 1, columns: Ints | None = None) -> None:
        self._search, self._course, self.loss = search, course, np.inf
        self.router_columns = course.rows.best.columns if columns is None else columns
        self._router: Router | None = None
        self._evidence: tuple[Ints, Floats] | None = None
        self._leaves = [_Leaf(course.rows, None, np.arange(len(search.validation)), False)]
        if count > 1:
            self._router = self._grow(count)
            routes = self._router.route(search.problem.x, course.rows.field.rows)
            asked = share_out(self._router, self._router.column.count(-1), search.problem.x, search.validation)
            self._leaves = [self._leaf(routes == at, own) for at, own in enumerate(asked)]

    @property
    def count(self) -> int:
        return len(self._leaves)

    def plan(self) -> Plan:
        plan = self._course.plan([leaf.rows.context() for leaf in self._leaves], self._evidence)
        return replace(plan, router=self._router, class_weights=[leaf.tilt for leaf in self._leaves])

    async def measure(self) -> None:
        """Ask each context about its own validation rows. One that the model fails on is drawn again, once."""
        await self._ask(leaves := [leaf for leaf in self._leaves if len(leaf.asked)])
        if 0 < len(failed := [leaf for leaf in leaves if leaf.answer is None]) <= len(leaves) / 4:
            for leaf in failed:
                leaf.rows.best = leaf.rows.best._replace(rows=leaf.rows.start(*START))
            await self._ask(failed)
        await off_loop(self._judge)

    async def _ask(self, leaves: list[_Leaf]) -> None:
        validation = self._search.validation
        answers = await self._search.ask_each([(leaf.rows.context(), validation[leaf.asked]) for leaf in leaves])
        for leaf, answer in zip(leaves, answers, strict=True):
            leaf.answer = None if answer is None else reweighted(answer, leaf.tilt)

    async def improve(self) -> bool:
        """One swap in each leaf with enough rows outside its context to ask about. False if there is none."""
        leaves = [leaf for leaf in self._leaves if leaf.can_improve]
        if not leaves:
            return False
        asks = await off_loop(lambda: [leaf.rows.propose(1, fresh=False) for leaf in leaves])
        pairs = [(leaf.rows.context(each[0]), exam.queries) for leaf, (each, exam) in zip(leaves, asks, strict=True)]
        for leaf, (candidates, exam), answer in zip(leaves, asks, await self._search.ask_each(pairs), strict=True):
            if answer is not None:
                answer = reweighted(answer, leaf.tilt)
                await off_loop(leaf.rows.learn, candidates, exam, [answer])
                if leaf.rows.best is candidates[0]:
                    leaf.answer = answer[len(exam.probes) :]
        await off_loop(self._judge)
        return True

    def _grow(self, count: int) -> Router:
        field, columns = self._course.rows.field, np.sort(self.router_columns)
        own = np.flatnonzero(np.isfinite(field.favour))
        tree = DecisionTreeRegressor(
            max_leaf_nodes=count,
            min_weight_fraction_leaf=0.5 / count,
            min_samples_leaf=max(1, self._search.rows // 4),
            random_state=int(self._search.rng.integers(2**31)),
        )
        tree.fit(self._search.problem.cells(field.rows[own], columns), field.labels[own], field.weights[own])
        return Router.of(tree.tree_, columns)

    def _leaf(self, inside: np.ndarray, asked: Ints) -> _Leaf:
        """A leaf's context is drawn from its own rows, and from those that most often share a region with them."""
        search, guide, whole = self._search, self._course.guide, self._course.rows.field
        regions = whole.regions
        nearness = regions @ (regions.T @ inside.astype(np.float32) / (regions.sum(0) + 1e-9)) / regions[[0]].sum()
        favour = whole.favour + np.where(inside, 0, np.log(NEIGHBOUR * nearness + 1e-9))
        own = inside & np.isfinite(favour)
        near = top(favour, min(max(own.sum() + search.rows // 2, 2 * search.rows), len(guide.candidates)))
        field = replace(whole, favour=favour, askable=whole.askable & inside).only(near)
        columns = self._course.rows.best.columns
        rows = RowSearch(search, guide, field, search.rows, columns, search.validation[asked], floors=False)
        rows.best, tilt = Candidate(rows.start(*START), columns), None
        if guide.labelling.classes:
            wanted = (whole.labels[own].sum(0) + 0.5) * guide.class_weights
            tilt = (wanted / wanted.sum() * search.rows / (field.labels[rows.best.rows].sum(0) + 1)) ** TILT
        roomy = field.askable.sum() >= 2 * search.rows and len(asked) <= search.queries // 2
        return _Leaf(rows, tilt, asked, bool(roomy))

    def _judge(self) -> None:
        """The loss is the squared error of the calibrated answers, with classes weighed as the metric weighs them."""
        search, problem, labelling = self._search, self._search.problem, self._course.guide.labelling
        leaves, rows = [leaf for leaf in self._leaves if len(leaf.asked)], search.validation
        answers = [leaf.answer for leaf in leaves if leaf.answer is not None]
        if len(answers) < len(leaves):
            return
        answer = combine([leaf.asked for leaf in leaves], answers, len(rows))
        self._evidence = rows, answer
        held = np.concatenate([leaf.rows.context().rows for leaf in self._leaves])
        (said, value), class_weights = calibrated_score(problem, held, self._evidence), labelling.class_weights(rows)
        misses = labelling.reweighed(labelling.matrix(said), class_weights) - labelling.of(rows)
        self.loss = float(np.average((misses**2).sum(1), weights=labelling.weights(rows, class_weights)))
        if value is not None:
            search.record(value)
