"""How new rows become the columns that were chosen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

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
        cuts = columns.searchsorted([problem.original_columns, problem.first_logit])
        own, projected, logits = np.split(columns, cuts)
        projection = problem.projection if len(projected) else None
        boosted = problem.boosted if len(logits) else None

        inputs = own
        for maker in (projection, boosted):
            if maker:
                inputs = np.union1d(inputs, np.array(maker.sources, np.int64))
        # Learned columns come from the encodings, and a context that has them holds no plain codes of those.
        is_encoded = set(problem.encodings) - set(sent.tolist())
        return cls(
            inputs=[problem.encodings[at].column if at in is_encoded else problem.columns[at] for at in inputs],
            projection=projection.only(projected - problem.original_columns, inputs) if projection else None,
            boosted=boosted.only(logits - problem.first_logit, inputs) if boosted else None,
        )


def hash_rows(x: np.ndarray) -> np.ndarray:
    """Equal for rows with the same cells, in single precision."""
    cells = np.nan_to_num(x, nan=np.inf).astype(np.float32)
    return pd.util.hash_pandas_object(pd.DataFrame(cells), index=False).to_numpy()


def hashes_of_inputs(problem: Problem, inputs: list[Column]) -> np.ndarray | None:
    """Where a result holds what all the labels taught, a hash of each row's `inputs` as a new row's.

    A later search knows by them which rows are no fair test of this result.
    """
    if not problem.has_learned_columns and not any(column.encoding for column in inputs):
        return None
    positions = {column.name: at for at, column in enumerate(problem.columns[: problem.width])}
    x = np.empty((problem.original_rows, len(inputs)), np.float32, order="F")
    for at, column in enumerate(inputs):
        cells = problem.x[:, positions[column.name]]
        if column.encoding:
            _, codes = problem.whole_column(positions[column.name])
            cells = np.take(column.encoding, np.nan_to_num(codes, nan=-1).astype(np.int64))
        x[:, at] = cells[: problem.original_rows]
    return hash_rows(x)
