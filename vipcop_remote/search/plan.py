"""What a strategy gives back."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vipcop_remote.core.context import Context, Floats, Ints
from vipcop_remote.core.routing import Router

if TYPE_CHECKING:  # predicting reads these records, and should not wait for SciPy
    from vipcop_remote.search.vip.regression import VipRegression


@dataclass(frozen=True)
class Size:
    """A number of rows, its best context's metric on validation rows, and a call's price in tokens, or 0."""

    rows: int
    value: float
    tokens: int


@dataclass(frozen=True, eq=False)
class Plan:
    """A strategy's best so far: one context, an average of several, or a router over several."""

    contexts: list[Context]
    row_values: Floats | None = None
    column_values: Floats | None = None
    router: Router | None = None
    candidates: Ints | None = None
    """The rows that could have been chosen, if not all the training rows."""
    class_weights: list[Floats | None] | None = None
    """For each context, class weights that put its answers on the same footing as the others'."""
    sizes: list[Size] | None = None
    """The sizes that were tried, where the size was the search's to choose."""
    forest: Floats | None = None
    """The guide's answers to the final check's questions, which show how much one context leaves unused."""
    evidence: tuple[Ints, Floats] | None = None
    """Validation rows and this plan's answers for them, to calibrate on if the final check is never made."""
    row_errors: Floats | None = None
    column_errors: Floats | None = None
    """The standard errors of the values, or NaN where an item has no estimate."""
    label_quality: Floats | None = None
    """For each row, how likely its label is, from 0 to 1."""
    regression: "VipRegression | None" = None
    """Where the values come from, if not yet worked out. The final check adds its answers to it."""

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

    @property
    def rows(self) -> Ints:
        """The rows of every context, with repeats."""
        return np.concatenate([context.rows for context in self.contexts])


class Cost(NamedTuple):
    """The most that a strategy can cost, for dry runs and for sharing a budget."""

    calls: int | None
    """Those of the search itself. None is as many as it is given."""
    contexts: int = 1
    rows: int | None = None
    """The size of a context, if not the search's."""


@dataclass(frozen=True)
class Step:
    """The best score of one round, on the validation rows that it asked about, and the calls made up to then."""

    calls: int
    value: float
