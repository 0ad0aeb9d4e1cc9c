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
    """A decision tree with leaves at least as large as a context. Each query is answered from its own leaf's rows."""

    name: ClassVar[str] = "tree"
    is_baseline: ClassVar[bool] = True

    def cost(self, search: Search) -> Cost:
        return Cost(0, len(search.problem.train) // search.rows)

    async def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        yield await off_loop(_grow, search)


def _grow(search: Search) -> Plan:
    problem, columns = search.problem, random_context(search, search.rng).columns
    kind = DecisionTreeRegressor if problem.classes is None else DecisionTreeClassifier
    tree = kind(min_samples_leaf=search.rows, random_state=int(search.rng.integers(2**31)))
    tree.fit(problem.cells(problem.train, columns, np.float32), problem.y[problem.train])
    router, rows = Router.of(tree.tree_, columns), search.rng.permutation(problem.train)
    leaves = router.route(problem.x, rows)
    return Plan(
        [Context(np.sort(rows[leaves == leaf][: search.rows]), columns) for leaf in range(tree.get_n_leaves())],
        router=router,
    )
