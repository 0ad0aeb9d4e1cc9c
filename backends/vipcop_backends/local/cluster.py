"""A local backend on the workers of a Dask cluster."""

import asyncio
import copy
import pickle
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, cast
from uuid import uuid4

import numpy as np

from vipcop_remote.backend import Backend, Call, Request, note_connection
from vipcop_remote.core.context import Floats, Task, digest
from vipcop_remote.errors import Fatal, InputError, ModelFailed, Transient, missing_extra

CONNECT_TIMEOUT = 10
WORKERS_TIMEOUT = 120
KEPT_QUERIES = 8
KEPT_MODELS = 4


class Cluster(Backend):
    """What `connect(backend, cluster=...)` gives. The answers, and so the identity, are the backend's own.

    Args:
        cluster: A scheduler's address, a cluster or a `Client`.
    """

    def __init__(self, backend: Backend, cluster: Any) -> None:
        if find_spec("distributed") is None:
            raise missing_extra("dask", "A cluster")
        if backend.host:
            raise InputError(f"{backend.name} is remote already. A cluster runs local models.")
        scheduler = getattr(cluster, "scheduler", None)
        self.host = cluster if isinstance(cluster, str) else getattr(scheduler, "address", None)
        self.host = getattr(cluster, "scheduler_address", self.host)
        if not self.host:
            raise InputError(f"cluster must be a scheduler's address, a Dask cluster or a Client, not {cluster!r}.")
        self._security, self._backend = getattr(cluster, "security", None), backend
        self._pickled = _pickled(backend)
        self._name, self._identity = backend.name, backend.identity
        self._client: Any
        self._busy: Counter[str]
        self._queries: OrderedDict[str, Any]

    @property
    def name(self) -> str:
        return f"{self._name}, on a Dask cluster"

    @property
    def identity(self) -> str:
        return self._identity

    @property
    def recipe(self) -> dict[str, Any] | None:
        return (recipe := self._backend.recipe) and {**recipe, "cluster": self.host}

    def without_secrets(self) -> dict[str, Any] | None:
        return (arguments := self._backend.without_secrets()) and {**arguments, "cluster": self.host}

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        from distributed import Client

        opened = copy.copy(self)
        opened._pickled = _pickled(self._backend)  # it may have been edited since it was connected
        opened._busy, opened._queries = Counter(), OrderedDict()
        options = {"security": self._security, "timeout": CONNECT_TIMEOUT, "set_as_default": False}
        async with AsyncExitStack() as stack:
            try:
                client = opened._client = await stack.enter_async_context(
                    Client(self.host, asynchronous=True, **options)
                )
                await client.wait_for_workers(1, WORKERS_TIMEOUT)
            except (OSError, ValueError) as error:
                raise Fatal(f"The cluster at {self.host} has no worker to reach: {error}", billed=False) from error
            about = await client.submit(_describe, opened._pickled, task, pure=False)
            opened._name, opened._identity, opened.limits, opened.card, opened.query_rows = about
            opened.concurrency = 2 * sum((await client.nthreads()).values())  # so that a worker never waits for data
            yield opened

    async def predict(self, request: Request) -> Floats:
        from distributed import KilledWorker

        try:
            threads = await self._client.nthreads()
            worker = min(threads, key=lambda each: self._busy[each] / threads[each], default="")
            self._busy[worker] += 1
            try:  # left to itself, the scheduler would send every call to the worker that holds the queries
                where = {"workers": worker or None, "allow_other_workers": bool(worker), "key": f"predict-{uuid4()}"}
                bare = replace(request, queries=request.queries[:0].copy())
                return await self._client.submit(_predict, self._pickled, _Opaque(bare), self._shared(request), **where)
            finally:
                self._busy[worker] -= 1
        except KilledWorker as error:
            raise ModelFailed("Every worker that tried this context died.") from error
        except (OSError, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and asyncio.current_task().cancelling():  # type: ignore[union-attr]
                raise
            raise Transient(f"The cluster at {self.host} lost the call: {error}", billed=False) from error

    def _shared(self, request: Request) -> Any:
        """Queries go to the scheduler once, as a task, which it can run again if a worker dies with them."""
        key = request.queries_key or uuid4().hex
        if key not in self._queries:
            self._queries[key] = self._client.submit(np.asarray, request.queries, key=f"queries-{uuid4()}")
            if len(self._queries) > KEPT_QUERIES:
                self._queries.popitem(last=False)
        return self._queries[key]


def _pickled(backend: Backend) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(backend)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"{backend.name} cannot be sent to a cluster: {error}.") from error


class _Opaque:
    """Dask would take a dataclass apart, in search of futures."""

    def __init__(self, request: Request) -> None:
        self.request = request


async def _on_worker(pickled: bytes, task: Task) -> Backend:
    """The opened backend. Each worker keeps its last few, so it loads a model once."""
    from distributed import get_worker

    async def load() -> tuple[Backend, AsyncExitStack]:
        stack = AsyncExitStack()
        return await stack.enter_async_context(pickle.loads(pickled).open(task, cast(Call, None))), stack

    models, key = get_worker().__dict__.setdefault("vipcop_models", {}), digest(np.frombuffer(pickled, np.uint8), task)
    models[key] = loading = models.pop(key, None) or asyncio.ensure_future(load())
    if len(models) > KEPT_MODELS:
        del models[next(iter(models))]
    try:
        return (await asyncio.shield(loading))[0]
    except Exception:
        models.pop(key, None)
        raise


async def _describe(pickled: bytes, task: Task) -> tuple[Any, ...]:
    model = await _on_worker(pickled, task)
    note_connection(model, digest(np.frombuffer(pickled, np.uint8)))  # a pickle holds all that a worker has
    return model.name, model.identity, model.limits, model.card, model.query_rows


async def _predict(pickled: bytes, bare: _Opaque, queries: Floats) -> Any:
    model = await _on_worker(pickled, bare.request.task)
    return await model.predict(replace(bare.request, queries=queries.copy()))
