"""Asking a fitted estimator for predictions, and turning its failures into ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from vipcop_backends.local.http_errors import raise_as_ours
from vipcop_remote.backend import Request
from vipcop_remote.core.context import Floats
from vipcop_remote.errors import TooLarge


def predictions(model: Any, request: Request, queries: Floats) -> Floats:
    """The answer to a request, with the probability columns in ascending order of class."""
    if request.quantiles:
        mean_and_quantiles = _QUANTILES_BY_PACKAGE[_package(model)]
        return mean_and_quantiles(model, queries, list(request.quantiles))
    if request.task == "regression":
        return model.predict(queries)
    probabilities = np.asarray(model.predict_proba(queries))
    order = np.argsort(getattr(model, "classes_", np.unique(request.y)))
    if probabilities.shape[1:] != order.shape:
        return probabilities  # the runtime refuses it, and names the shape
    return probabilities[:, order]


def has_quantiles(model: Any) -> bool:
    """Whether it is a regressor whose own quantiles `predictions` can ask for."""
    return _package(model) in _QUANTILES_BY_PACKAGE and is_regressor(model)


@contextmanager
def our_errors(model_name: str, request: Request) -> Iterator[None]:
    """A block in which running out of memory, or an HTTP failure, raises a `BackendError`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__:
            rows, queries, _ = request.shape
            size = f"{rows:,} rows and {queries:,} queries"
            # Fewer queries can help only while they are the larger part.
            message = f"{model_name} ran out of memory on {size}."
            raise TooLarge(message, part="queries" if queries > rows else None) from error
        raise_as_ours(error, model_name)


def _tabpfn_quantiles(model: Any, queries: Floats, levels: list[float]) -> Floats:
    outputs = model.predict(queries, output_type="main", quantiles=levels)
    return np.column_stack([outputs["mean"], *outputs["quantiles"]])


def _tabicl_quantiles(model: Any, queries: Floats, levels: list[float]) -> Floats:
    outputs = model.predict(queries, output_type=["mean", "quantiles"], alphas=levels)
    return np.column_stack([outputs["mean"], outputs["quantiles"]])


_QUANTILES_BY_PACKAGE: dict[str, Callable[[Any, Floats, list[float]], Floats]] = {
    "tabpfn": _tabpfn_quantiles,
    "tabicl": _tabicl_quantiles,
}


def _package(model: Any) -> str:
    return type(model).__module__.partition(".")[0]
