"""The rows that one context is chosen from and tested on."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy import sparse

from vipcop_remote.core.context import Floats, Ints


@dataclass(frozen=True, eq=False)
class CandidatePool:
    """Each array has an entry for each of `rows`."""

    rows: Ints
    strata: Ints
    labels: Floats
    weights: Floats
    """How much a row matters to the metric."""
    clean: Floats
    """The log of how well its label agrees with the forest. 0 is the best."""
    hard: Floats
    """The log of how unsure the forest is."""
    target: Floats
    """What a good answer would be."""
    regions: sparse.csr_array
    """Rows that share a region sway each other's answers."""
    favour: Floats
    """A log weight for choosing the row, and minus infinity if it cannot be chosen."""
    askable: np.ndarray

    def only(self, positions: Ints) -> "CandidatePool":
        return CandidatePool(*(getattr(self, each.name)[positions] for each in fields(self)))

    @cached_property
    def interest(self) -> Floats:
        """How much a row is worth asking about: more in a rare class, and near a boundary between classes."""
        return self.weights**0.7 * np.exp(self.hard * (self.labels.shape[1] > 1))

    def agreement(self, pulls: Floats) -> Floats:
        """For each row, its label times the sum of its regions' `pulls`, less the last column of those."""
        if self.labels.shape[1] > 1:
            return self._by_class @ (pulls[:, :-1] - pulls[:, -1:]).astype(np.float32).ravel()
        near = self.regions @ pulls.astype(np.float32)
        return near[:, 0] * self.labels[:, 0] - near[:, 1]

    @cached_property
    def _by_class(self) -> sparse.csr_array:
        """`regions` with a column for each region and class, so that more classes take no more time."""
        regions, classes = self.regions, self.labels.shape[1]
        cells = regions.indices.reshape(len(self.rows), -1) * classes + self.strata[:, None].astype(np.int32)
        return sparse.csr_array((regions.data, cells.ravel(), regions.indptr), (len(cells), regions.shape[1] * classes))
