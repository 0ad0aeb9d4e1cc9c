"""How new rows become the columns that were chosen."""

from dataclasses import dataclass

import numpy as np

from vipcop_remote.core.context import Ints
from vipcop_remote.core.schema.columns import Column
from vipcop_remote.data.boosted_trees import BoostedTrees
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.projection import Projection


@dataclass(frozen=True)
class ColumnRecipe:
    """The user's columns that new rows must have, and what computes the made ones from those."""

    inputs: list[Column]
    projection: Projection | None
    boosted: BoostedTrees | None

    @classmethod
    def of(cls, problem: Problem, sent: Ints) -> "ColumnRecipe":
        """`sent` are positions in the problem: of own columns or their twins, and of made ones."""
        columns = problem.sources(sent)
        first_boosted = problem.width - (len(problem.boosted.roots) if problem.boosted else 0)
        own, projected, logits = np.split(columns, columns.searchsorted([problem.original_columns, first_boosted]))
        projection = problem.projection if len(projected) else None
        boosted = problem.boosted if len(logits) else None

        inputs = own
        for maker in filter(None, (projection, boosted)):
            inputs = np.union1d(inputs, np.array(maker.sources, np.int64))
        # Learned columns come from the encodings, so a search that has them sends no plain codes.
        is_encoded = set(problem.encodings) - set(sent.tolist())
        return cls(
            inputs=[problem.encodings[at].column if at in is_encoded else problem.columns[at] for at in inputs],
            projection=projection.only(projected - problem.original_columns, inputs) if projection else None,
            boosted=boosted.only(logits - first_boosted, inputs) if boosted else None,
        )
