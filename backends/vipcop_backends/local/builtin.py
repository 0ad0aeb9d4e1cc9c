"""`builtin`: kernel ridge regression. It needs no download, and is not a foundation model.

The kernel is exp(-distance), on standardised numbers and one-hot categories. Distances are
divided by their mean, so there is no length scale to tune. Classes are fitted as one-hot targets.
"""

import threading
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from threadpoolctl import ThreadpoolController

from vipcop_remote.backend import Backend, Card, Limits, Request
from vipcop_remote.core.context import Floats
from vipcop_remote.core.schema.columns import fill_missing
from vipcop_remote.core.threads import off_loop

RIDGE = 0.1  # against a kernel whose diagonal is 1
MAX_CATEGORIES = 32  # for each column; the rarer ones are all encoded as zeros
MAX_Z_SCORE = 5  # so that one outlier does not set the length scale
MIN_PROBABILITY = 1e-4  # a ridge fit can go below zero, and log loss must stay finite
SCALE_SAMPLE_ROWS = 200  # enough to estimate the mean distance
BLOCK_CELLS = 130_000  # a block of the kernel stays in the processor's cache
MIN_BLOCK_ROWS = 16
FLOAT64_ROWS = 200  # up to here, double precision costs next to nothing
THREADED_ROWS = 4000  # from here on, several BLAS threads are faster than one

_LOCK = threading.Lock()  # a thread limit applies to the whole process
_THREAD_POOLS = ThreadpoolController()


class Builtin(Backend):
    """A small model that, like a foundation model, knows only the context that it is handed.

    Example:
        >>> import asyncio
        >>> x = np.array([[0.0], [1.0]])
        >>> request = Request("classification", x, np.array([0, 1]), queries=x)
        >>> asyncio.run(Builtin().predict(request)).argmax(axis=1).tolist()
        [0, 1]
    """

    name = "builtin (kernel ridge, not a foundation model)"
    identity = "builtin 1"
    is_local = True
    card = Card("1", 1, "no weights")
    limits = Limits(rows=10_000)

    @property
    def recipe(self) -> dict[str, Any]:
        return {"backend": "builtin"}

    async def predict(self, request: Request) -> Floats:
        return await off_loop(_predict_with_thread_limit, request)


def _predict_with_thread_limit(request: Request) -> Floats:
    """Small products gain nothing from BLAS threads, and on a busy machine they lose much."""
    threads = 1 if len(request.x) < THREADED_ROWS else None
    with _LOCK, _THREAD_POOLS.limit(limits=threads, user_api="blas"):
        return kernel_ridge(request)


def kernel_ridge(request: Request) -> Floats:
    """Class probabilities, or numbers, for the request's queries."""
    x, queries = _features(request)
    is_classification = request.task == "classification"
    targets = np.eye(request.y.max() + 1)[request.y] if is_classification else request.y[:, None]

    sample = x[:: 1 + len(x) // SCALE_SAMPLE_ROWS]
    length_scale = _distances(sample, _distance_factor(sample)).mean() + 1e-6  # never zero
    x = x / length_scale
    queries = queries / length_scale

    factor = _distance_factor(x)
    gram_rows = chain.from_iterable(_kernel_blocks(x, factor))
    gram = np.fromiter(gram_rows, (x.dtype, len(x)), len(x))
    np.fill_diagonal(gram, 1 + RIDGE)
    cholesky = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)

    mean = targets.mean(0)
    scale = targets.std() or 1
    weights = cho_solve(cholesky, ((targets - mean) / scale).astype(x.dtype), check_finite=False)
    blocks = [block @ weights for block in _kernel_blocks(queries, factor)]
    predictions = mean + scale * np.vstack(blocks)
    if not is_classification:
        return predictions[:, 0]
    predictions = np.maximum(predictions, MIN_PROBABILITY)
    return predictions / predictions.sum(1, keepdims=True)


def _features(request: Request) -> tuple[np.ndarray, np.ndarray]:
    """The context and the queries, with numbers standardised and categories one-hot encoded."""
    numeric = np.setdiff1d(np.arange(request.x.shape[1]), request.categorical)
    x, queries = fill_missing(request.x[:, numeric], request.queries[:, numeric])
    mean = x.mean(0)
    scale = x.std(0)
    scale = np.where(scale > 0, scale, np.inf)  # a constant column becomes zero
    x_parts = [np.clip((x - mean) / scale, -MAX_Z_SCORE, MAX_Z_SCORE)]
    query_parts = [np.clip((queries - mean) / scale, -MAX_Z_SCORE, MAX_Z_SCORE)]
    for column in request.categorical:
        categories, counts = np.unique(request.x[:, column], return_counts=True)
        commonest = categories[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]]
        x_parts.append(request.x[:, [column]] == commonest)
        query_parts.append(request.queries[:, [column]] == commonest)
    dtype = float if len(request.x) <= FLOAT64_ROWS else np.float32
    return np.hstack(x_parts, dtype=dtype), np.hstack(query_parts, dtype=dtype)


def _kernel_blocks(rows: np.ndarray, factor: np.ndarray) -> Iterator[np.ndarray]:
    """exp(-distance) between these rows and the context's, a block of rows at a time."""
    step = max(MIN_BLOCK_ROWS, BLOCK_CELLS // factor.shape[1])
    for start in range(0, len(rows), step):
        block = _distances(rows[start : start + step], factor)
        np.negative(block, out=block)
        yield np.exp(block, out=block)


def _distance_factor(x: np.ndarray) -> np.ndarray:
    """The right-hand side of |a - b|^2 = [a, |a|^2, 1] @ [-2b, 1, |b|^2], for each row b of x."""
    return np.vstack([-2 * x.T, np.ones(len(x), np.float32), (x * x).sum(1)])


def _distances(rows: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Euclidean distances from `rows` to the rows of which `factor` was made."""
    left = np.column_stack([rows, (rows * rows).sum(1), np.ones(len(rows), np.float32)])
    squares = left @ factor
    np.abs(squares, out=squares)  # rounding can leave a tiny negative number
    return np.sqrt(squares, out=squares)
