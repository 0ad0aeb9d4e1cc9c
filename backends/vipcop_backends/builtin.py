"""`builtin`: kernel ridge regression in closed form. It needs no download, and it is not a foundation model."""

from typing import Any

import numpy as np
from scipy.linalg import solve

from vipcop_remote.backend import Backend, Limits, Request
from vipcop_remote.context import Floats
from vipcop_remote.schema import fill_gaps
from vipcop_remote.threads import off_loop

RIDGE = 0.1
MOST_LEVELS = 32  # rarer categories of a column share one indicator
BLOCK_CELLS = 4_000_000


class Builtin(Backend):
    """Like a foundation model, it knows nothing but the context that it is handed."""

    name = "builtin (kernel ridge, not a foundation model)"
    identity = "builtin 1"
    limits = Limits(rows=10_000)

    @property
    def recipe(self) -> dict[str, Any]:
        return {"backend": "builtin"}

    async def predict(self, request: Request) -> Floats:
        return await off_loop(kernel_ridge, request)


def kernel_ridge(request: Request) -> Floats:
    x, queries = _coordinates(request)
    classify = request.task == "classification"
    labels = np.eye(request.y.max() + 1)[request.y] if classify else request.y[:, None]
    distances = _distances(x, x)
    np.fill_diagonal(distances, 0)
    length = distances.mean() + 1e-6
    gram = np.exp(np.divide(distances, -length, out=distances), out=distances)
    gram[np.diag_indices(len(x))] += RIDGE
    centre, scale = labels.mean(0), labels.std() or 1
    weights = solve(
        gram, ((labels - centre) / scale).astype(np.float32), assume_a="pos", overwrite_a=True, check_finite=False
    )
    blocks = np.array_split(queries, 1 + len(queries) * len(x) // BLOCK_CELLS)
    answer = centre + scale * np.vstack([np.exp(_distances(block, x) / -length) @ weights for block in blocks])
    if not classify:
        return answer[:, 0]
    answer = np.maximum(answer, 1e-4)
    return answer / answer.sum(1, keepdims=True)


def _coordinates(request: Request) -> list[np.ndarray]:
    """Numbers standardised by the context and clipped, and categories as indicators."""
    numeric = np.setdiff1d(np.arange(request.x.shape[1]), request.categorical)
    tables = fill_gaps(request.x[:, numeric], request.queries[:, numeric])
    centre, scale = tables[0].mean(0), tables[0].std(0)
    parts = [[np.clip((table - centre) / np.where(scale > 0, scale, np.inf), -5, 5)] for table in tables]
    for column in request.categorical:
        levels, counts = np.unique(request.x[:, column], return_counts=True)
        common = levels[np.argsort(-counts, kind="stable")[:MOST_LEVELS]]
        for own, table in zip(parts, (request.x, request.queries), strict=True):
            own.append(table[:, [column]] == common)
    return [np.hstack(own, dtype=np.float32) for own in parts]


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    squares = a @ (-2 * b.T)
    squares += (a * a).sum(1)[:, None]
    squares += (b * b).sum(1)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
