"""`tree`: the paper's O2."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from vipcop_remote.core.context import Context
from vipcop_remote.core.routing import Router
from vipcop_remote.core.threads import off_loop
from vipcop_remote.search.baselines import random_context
from vipcop_remote.search.plan import Cost, Plan
from vipcop_remote.search.state import Search


@dataclass(frozen=True)
class Tree:
    """A decision tree whose leaves can each fill a context. A query is answered from its leaf."""

    name: ClassVar[str] = "tree"
    is_baseline: ClassVar[bool] = True

    def cost(self, search: Search) -> Cost:
        return Cost(calls=0, contexts=len(search.problem.train) // search.rows)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        yield await off_loop(_grow, search)


def _grow(search: Search) -> Plan:
    problem = search.problem
    columns = random_context(search, search.rng).columns
    kind = DecisionTreeRegressor if problem.classes is None else DecisionTreeClassifier
    tree = kind(min_samples_leaf=search.rows, random_state=int(search.rng.integers(2**31)))
    tree.fit(problem.cells(problem.train, columns, np.float32), problem.y[problem.train])
    router = Router.of(tree.tree_, columns)

    rows = search.rng.permutation(problem.train)
    leaves = router.route(problem.x, rows)
    drawn = [rows[leaves == leaf][: search.rows] for leaf in range(tree.get_n_leaves())]
    return Plan([Context(np.sort(each), columns) for each in drawn], router=router)
