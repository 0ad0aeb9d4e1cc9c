"""A model in a form that runs without this package. An export asks the backends for it."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray

from vipcop_remote.core.context import Floats


class Fitted(Protocol):
    def __call__(self, queries: Floats, /) -> Floats:
        """A row of probabilities for each query, or one number."""


class StandaloneModel(Protocol):
    """A dataclass of plain data. The export copies its source, and whatever that uses."""

    def fit(self, x: Floats, y: NDArray[Any], categorical: tuple[int, ...]) -> Fitted:
        """The arguments are those of a `Request`."""


@dataclass(frozen=True)
class Standalone:
    """What an export needs to know of its model.

    Attributes:
        models: One for each context.
        packages: The distributions that they import, besides NumPy and pandas.
        notes: What else whoever runs it must have or know.
    """

    models: list[StandaloneModel]
    packages: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
