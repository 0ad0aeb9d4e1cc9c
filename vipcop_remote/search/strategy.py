"""`Strategy`: the contract between a way of choosing contexts and the code that runs it."""

from collections.abc import AsyncGenerator
from typing import Protocol, runtime_checkable

from vipcop_remote.search.plan import Cost, Plan
from vipcop_remote.search.state import Search


@runtime_checkable
class Strategy(Protocol):
    """A way to choose a context. Any object with these three members is one.

    A strategy holds only options, since one object may serve many searches at once. If it is a
    dataclass, its fields are recorded in the run folder, and a resume with others is refused.

    Its lifecycle:

    1. The table is typed and split, the backend is opened, and a `Search` is sized for the budget.
       If the whole table fits the context, it is used as it is, and `search` is never called.
    2. `cost` is called by dry runs, and by comparisons, which share out one budget.
    3. `search` runs. It asks the model through `Search.ask`, `ask_each` or `score`, a round at a
       time, and yields its best plan so far as often as it has one.
    4. It ends by returning, or by raising `Stopped("", "plateau")`. Or it is ended: the round that
       it awaits raises `Stopped` at the end of the budget, and Ctrl-C or a deadline cancels it.
       It need not catch either. The last plan that it yielded counts, or else a balanced context.
    5. The final check tries that plan and the baselines, with calls that were held back for it.
       A baseline that is better on the validation rows is delivered instead, unless the strategy
       has a true `is_baseline` attribute.

    A context that the model failed on gets None or NaN, never a bad score. Leave it out.

    A resumed run calls `search` again from the start, and the journal answers what was already
    paid for. So the same answers must lead to the same requests: take all randomness from
    `search.rng`, and decide nothing by the clock or by the calls that were really paid for.

    Example:
        >>> import numpy as np
        >>> from sklearn.datasets import load_breast_cancer
        >>> from vipcop_remote import Context, optimize
        >>> class BestOfFour:
        ...     name = "best of four"
        ...
        ...     def cost(self, search):
        ...         return Cost(calls=4)
        ...
        ...     async def search(self, search):
        ...         train, columns = search.problem.train, search.problem.usable
        ...         draws = [search.rng.permutation(train)[: search.rows] for _ in range(4)]
        ...         contexts = [Context(rows, columns) for rows in draws]
        ...         scores = await search.score(contexts)
        ...         yield Plan([contexts[np.nanargmax(scores)]])
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> len(optimize(X, y, strategy=BestOfFour(), max_rows=50).rows)
        50
    """

    @property
    def name(self) -> str:
        """What reports and run folders call it."""

    def cost(self, search: Search) -> Cost:
        """The most that it can cost on this search. It must not call the model."""

    def search(self, search: Search) -> AsyncGenerator[Plan, None]:
        """Yield ever better plans."""
