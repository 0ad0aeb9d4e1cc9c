"""What a strategy gives back."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.core.routing import Router

if TYPE_CHECKING:  # predicting reads these records, and should not wait for SciPy
    from vipcop_remote.data.problem import Problem
    from vipcop_remote.search.vip.regression import VipRegression


@dataclass(frozen=True)
class Size:
    """A size that was tried, its best validation metric, and a call's price in tokens, or 0."""

    rows: int
    value: float
    tokens: int


@dataclass(frozen=True, eq=False)
class Plan:
    """A strategy's best so far: one context, an average of several, or a router over several.

    A strategy of your own needs only `contexts`.

    Args:
        contexts: With no `router`, their answers are averaged.
        row_values: A value for each row of the problem. More is better.
        column_values: The same for each column.
        router: Sends each query to one of the contexts.
        candidates: The rows that could have been chosen, if not all the training rows.
        class_weights: For each context, weights that make its answers comparable with the others'.
        sizes: The sizes that were tried, where the size was the search's to choose.
        forest: The local forest's answers for the final check's queries. They show how much of the
            table one context leaves unused.
        evidence: Validation rows and this plan's answers for them, to calibrate on if the final
            check is never made.
        row_errors: The standard errors of `row_values`, or NaN where a row has no estimate.
        column_errors: The same for `column_values`.
        label_quality: For each row, how likely its label is, from 0 to 1.
        regression: Gives the values and their errors, once the final check's answers are added.

    Example:
        >>> plan = Plan([Context(rows=[0, 1], columns=[0]), Context(rows=[1, 5], columns=[0])])
        >>> plan.rows.tolist()
        [0, 1, 1, 5]
    """

    contexts: list[Context]
    row_values: Floats | None = None
    column_values: Floats | None = None
    router: Router | None = None
    candidates: Ints | None = None
    class_weights: list[Floats | None] | None = None
    sizes: list[Size] | None = None
    forest: Floats | None = None
    evidence: tuple[Ints, Floats] | None = None
    row_errors: Floats | None = None
    column_errors: Floats | None = None
    label_quality: Floats | None = None
    regression: "VipRegression | None" = None

    def with_values(self) -> "Plan":
        """The same plan with its regression's latest estimates. It blocks."""
        regression = self.regression
        if regression is None:
            return self
        if self.evidence and not regression.has_answers and len(self.contexts) == 1:
            queries, answer = self.evidence
            regression.update(self.contexts, queries, [answer], uniform=False)
        rows = regression.row_values()
        columns = regression.column_values()
        return replace(
            self,
            row_values=rows.values,
            row_errors=rows.errors,
            column_values=columns.values,
            column_errors=columns.errors,
            regression=None,
        )

    def in_place(self, problem: "Problem") -> tuple["Plan", Ints]:
        """The plan as a result numbers it, where a target encoding has its source column's position.

        Returns:
            That plan, and the columns that this one really uses, in the order of their sources.
        """
        users = [*self.contexts, self.router]
        sent = np.unique(np.concatenate([user.columns for user in users if user]))
        router = self.router
        if router:
            nodes = np.array(router.column)
            router = replace(router, column=np.where(nodes < 0, -1, problem.sources(nodes)).tolist())
        plan = replace(
            self,
            contexts=[Context(each.rows, problem.sources(each.columns)) for each in self.contexts],
            router=router,
            column_values=None if self.column_values is None else self.column_values[: problem.width],
            column_errors=None if self.column_errors is None else self.column_errors[: problem.width],
        )
        return plan, sent[np.argsort(problem.sources(sent))]

    @property
    def rows(self) -> Ints:
        """The rows of every context, with repeats."""
        return np.concatenate([context.rows for context in self.contexts])


class Cost(NamedTuple):
    """The most that a strategy can cost, for dry runs and for sharing a budget.

    Args:
        calls: Those of the search itself, without the final check. None is as many as it is given.
        contexts: How many its plan holds, and so the calls for each batch that is predicted.
        rows: The size of a context, if not the search's.

    Example:
        >>> Cost(calls=4)
        Cost(calls=4, contexts=1, rows=None)
    """

    calls: int | None
    contexts: int = 1
    rows: int | None = None


@dataclass(frozen=True)
class Step:
    """The calls made up to one round, and its best metric on the validation rows that it asked."""

    calls: int
    value: float
