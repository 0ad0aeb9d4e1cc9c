"""`builtin`: kernel ridge regression. It needs no download, and is not a foundation model."""

import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from threadpoolctl import ThreadpoolController

from vipcop_backends.local.fitted import FITTED
from vipcop_backends.local.ridge.fitting import fit
from vipcop_backends.local.ridge.model import KernelRidge
from vipcop_remote.backend import Backend, Call, Card, Limits, Request
from vipcop_remote.core.context import Floats, Task
from vipcop_remote.core.threads import off_loop

THREADED_ROWS = 4000  # from here on, several BLAS threads are faster than one

_LOCK = threading.Lock()  # a thread limit applies to the whole process
_THREAD_POOLS = ThreadpoolController()


class Builtin(Backend):
    """A small model that, like a foundation model, knows only the context that it is handed.

    Example:
        >>> import asyncio
        >>> import numpy as np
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

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        with FITTED.keeping(self):
            yield self

    async def predict(self, request: Request) -> Floats:
        return await off_loop(self._fit_and_predict, request)

    def fitted(self, request: Request) -> KernelRidge:
        """The very model that would answer this request, for an export. It blocks."""
        with _with_thread_limit(request):
            return fit(request)

    def _fit_and_predict(self, request: Request) -> Floats:
        fitted = FITTED.use(
            self,
            request.context_key,
            fit=partial(fit, request),
            size_of=lambda model: model.factor.nbytes + model.weights.nbytes,
        )
        with _with_thread_limit(request), fitted as model:
            return model.predict(request.queries)


@contextmanager
def _with_thread_limit(request: Request) -> Iterator[None]:
    """Small products gain nothing from BLAS threads, and on a busy machine they lose much."""
    threads = 1 if len(request.x) < THREADED_ROWS else None
    with _LOCK, _THREAD_POOLS.limit(limits=threads, user_api="blas"):
        yield


def kernel_ridge(request: Request) -> Floats:
    """Class probabilities, or numbers, for the request's queries."""
    return fit(request).predict(request.queries)
