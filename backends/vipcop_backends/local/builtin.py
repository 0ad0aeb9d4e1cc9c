"""`builtin`: kernel ridge regression in closed form. It needs no download, and it is not a foundation model."""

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

RIDGE = 0.1
MOST_LEVELS = 32  # rarer categories of a column share one indicator
BLOCK_CELLS = 130_000  # a block of the kernel stays in the processor's cache
EXACT_ROWS = 200  # up to here, double precision costs next to nothing
THREADED_ROWS = 4000
_TURN, _THREADS = threading.Lock(), ThreadpoolController()


class Builtin(Backend):
    """Like a foundation model, it knows nothing but the context that it is handed."""

    name = "builtin (kernel ridge, not a foundation model)"
    identity = "builtin 1"
    is_local = True
    card = Card("1", 1, "no weights")
    limits = Limits(rows=10_000)

    @property
    def recipe(self) -> dict[str, Any]:
        return {"backend": "builtin"}

    async def predict(self, request: Request) -> Floats:
        return await off_loop(_in_turn, request)


def _in_turn(request: Request) -> Floats:
    """Small products gain nothing from BLAS threads, which spin while they wait and so crawl on a busy machine."""
    with _TURN, _THREADS.limit(limits=1 if len(request.x) < THREADED_ROWS else None, user_api="blas"):
        return kernel_ridge(request)


def kernel_ridge(request: Request) -> Floats:
    x, queries = _coordinates(request)
    classify = request.task == "classification"
    labels = np.eye(request.y.max() + 1)[request.y] if classify else request.y[:, None]
    sample = x[:: 1 + len(x) // 200]
    length = _distances(sample, _opposite(sample)).mean() + 1e-6
    x, queries = x / length, queries / length
    opposite = _opposite(x)
    gram = np.fromiter(chain.from_iterable(_kernel(x, opposite)), (x.dtype, len(x)), len(x))
    np.fill_diagonal(gram, 1 + RIDGE)
    centre, scale = labels.mean(0), labels.std() or 1
    factor = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
    weights = cho_solve(factor, ((labels - centre) / scale).astype(x.dtype), check_finite=False)
    answer = centre + scale * np.vstack([block @ weights for block in _kernel(queries, opposite)])
    if not classify:
        return answer[:, 0]
    answer = np.maximum(answer, 1e-4)
    return answer / answer.sum(1, keepdims=True)


def _coordinates(request: Request) -> list[np.ndarray]:
    """Numbers standardised by the context and clipped, and categories as indicators."""
    numeric = np.setdiff1d(np.arange(request.x.shape[1]), request.categorical)
    tables = fill_missing(request.x[:, numeric], request.queries[:, numeric])
    centre, scale = tables[0].mean(0), tables[0].std(0)
    parts = [[np.clip((table - centre) / np.where(scale > 0, scale, np.inf), -5, 5)] for table in tables]
    for column in request.categorical:
        levels, counts = np.unique(request.x[:, column], return_counts=True)
        common = levels[np.argsort(-counts, kind="stable")[:MOST_LEVELS]]
        for own, table in zip(parts, (request.x, request.queries), strict=True):
            own.append(table[:, [column]] == common)
    return [np.hstack(own, dtype=float if len(request.x) <= EXACT_ROWS else np.float32) for own in parts]


def _kernel(rows: np.ndarray, opposite: np.ndarray) -> Iterator[np.ndarray]:
    """exp(-distance) between these rows and the context's, a block of rows at a time."""
    step = max(16, BLOCK_CELLS // opposite.shape[1])
    for start in range(0, len(rows), step):
        block = _distances(rows[start : start + step], opposite)
        yield np.exp(np.negative(block, out=block), out=block)


def _opposite(x: np.ndarray) -> np.ndarray:
    """The right-hand factor that gives squared distances to the rows of `x` in one matrix product."""
    return np.vstack([-2 * x.T, np.ones(len(x), np.float32), (x * x).sum(1)])


def _distances(rows: np.ndarray, opposite: np.ndarray) -> np.ndarray:
    squares = np.column_stack([rows, (rows * rows).sum(1), np.ones(len(rows), np.float32)]) @ opposite
    return np.sqrt(np.abs(squares, out=squares), out=squares)
