"""Projections of a table's columns, kept so that new rows get the same ones."""

from dataclasses import dataclass, replace

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.columns import FLOAT32_MAX, fill_missing


@dataclass(frozen=True)
class Projection:
    """Each synthetic column is a weighted sum of the standardised `sources`.

    A missing value counts as its column's mean.
    """

    sources: list[int]
    centre: list[float]
    scale: list[float]
    weights: list[list[float]]
    """A list for each synthetic column."""

    @classmethod
    def draw(
        cls,
        x: Floats,
        rows: Ints,
        sources: Ints,
        count: int,
        rng: np.random.Generator,
    ) -> "Projection":
        """Draw `count` projections of the `sources`, standardised as in these `rows` of `x`."""
        weights = rng.normal(scale=count**-0.5, size=(count, len(sources)))
        return replace(cls.standardising(x[np.ix_(rows, sources)], sources), weights=weights.tolist())

    @classmethod
    def standardising(cls, cells: Floats, sources: Ints) -> "Projection":
        """One with no weights yet, whose centre and scale are those of these cells of the `sources`."""
        (known,) = fill_missing(cells)
        scale = known.std(0)
        return cls(sources.tolist(), known.mean(0).tolist(), np.where(scale > 0, scale, 1).tolist(), [])

    def apply(self, x: Floats) -> Floats:
        standard = np.nan_to_num((x[:, self.sources] - self.centre) / self.scale)
        return np.clip(standard @ np.array(self.weights).T, -FLOAT32_MAX, FLOAT32_MAX)

    def only(self, synthetic: Ints, columns: Ints) -> "Projection":
        """Just these synthetic columns, for a table of only the ascending `columns`."""
        sources = np.searchsorted(columns, self.sources).tolist()
        return replace(self, sources=sources, weights=[self.weights[at] for at in synthetic])
