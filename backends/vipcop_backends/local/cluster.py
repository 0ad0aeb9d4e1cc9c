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

CONNECT_TIMEOUT = 10  # seconds for the scheduler to answer
WORKERS_TIMEOUT = 120  # seconds for a first worker, which an adaptive cluster may have to start
CACHED_QUERY_SETS = 8  # on the cluster; enough for the rounds that are in flight at once
CACHED_MODELS = 4  # on each worker; enough for a comparison, without filling a GPU
CALLS_PER_THREAD = 2  # one runs while the next arrives, so that a worker never waits for data

_CLUSTER_KINDS = "a scheduler's address, a Dask cluster or a Client"
# What the opened model says of itself holds for the cluster too.
_TRAITS = ("limits", "card", "query_rows", "has_quantiles", "has_drafts", "reads_names", "roomy")


class Cluster(Backend):
    """A local backend on Dask workers. `connect(backend, cluster=...)` builds it.

    The answers are the backend's own, and so is the identity.

    Args:
        backend: A local backend that can be pickled.
        cluster: A scheduler's address, a cluster or a `Client`.

    Raises:
        InputError: The `dask` extra is missing, or an argument is of the wrong kind.

    Example:
        >>> from vipcop_backends.local.builtin import Builtin
        >>> Cluster(Builtin(), "tcp://scheduler:8786").host  # nothing is sent yet
        'tcp://scheduler:8786'
    """

    def __init__(self, backend: Backend, cluster: Any) -> None:
        if find_spec("distributed") is None:
            raise missing_extra("dask", "A cluster")
        if backend.host:
            raise InputError(f"{backend.name} is remote already. A cluster runs local models.")
        self.host = _scheduler_address(cluster)
        if not self.host:
            raise InputError(
                f"cluster must be {_CLUSTER_KINDS}, not {cluster!r}.",
            )
        self._security = getattr(cluster, "security", None)
        self._backend = backend
        self._pickled = _pickled(backend)
        self._name = backend.name
        self._identity = backend.identity

        # These are set on the copy that `open` gives.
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
        recipe = self._backend.recipe
        return {**recipe, "cluster": self.host} if recipe else None

    def without_secrets(self) -> dict[str, Any] | None:
        arguments = self._backend.without_secrets()
        return {**arguments, "cluster": self.host} if arguments else None

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        from distributed import Client

        opened = copy.copy(self)
        opened._pickled = _pickled(self._backend)  # it may have been edited since it was connected
        opened._busy = Counter()
        opened._queries = OrderedDict()
        async with AsyncExitStack() as stack:
            try:
                client = Client(
                    self.host,
                    asynchronous=True,
                    security=self._security,
                    timeout=CONNECT_TIMEOUT,
                    set_as_default=False,
                )
                await stack.enter_async_context(client)
                await client.wait_for_workers(1, WORKERS_TIMEOUT)
            except (OSError, ValueError) as error:
                message = f"The cluster at {self.host} has no worker to reach: {error}"
                raise Fatal(message, billed=False) from error
            opened._client = client
            model = await client.submit(_describe, opened._pickled, task, pure=False)
            opened._name = model["name"]
            opened._identity = model["identity"]
            for name in _TRAITS:
                setattr(opened, name, model[name])
            threads = await client.nthreads()
            opened.concurrency = CALLS_PER_THREAD * sum(threads.values())
            yield opened

    async def predict(self, request: Request) -> Floats:
        from distributed import KilledWorker

        try:
            return await self._predict_on_least_busy(request)
        except KilledWorker as error:
            raise ModelFailed("Every worker that tried this context died.") from error
        except (OSError, asyncio.CancelledError) as error:
            # Dask reports a lost task as a cancellation. One of our own task must pass through.
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            message = f"The cluster at {self.host} lost the call: {error}"
            raise Transient(message, billed=False) from error

    async def _predict_on_least_busy(self, request: Request) -> Floats:
        """Left to itself, the scheduler would send every call to the worker with the queries."""
        threads = await self._client.nthreads()
        worker = min(threads, key=lambda each: self._busy[each] / threads[each], default="")
        without_queries = replace(request, queries=request.queries[:0].copy())
        self._busy[worker] += 1
        try:
            return await self._client.submit(
                _predict,
                self._pickled,
                _Opaque(without_queries),
                self._shared_queries(request),
                workers=worker or None,
                allow_other_workers=bool(worker),
                key=f"predict-{uuid4()}",
            )
        finally:
            self._busy[worker] -= 1

    def _shared_queries(self, request: Request) -> Any:
        """A future for the queries. They are sent once, as a task that outlives a lost worker."""
        key = request.queries_key or uuid4().hex
        if key not in self._queries:
            future = self._client.submit(np.asarray, request.queries, key=f"queries-{uuid4()}")
            self._queries[key] = future
            if len(self._queries) > CACHED_QUERY_SETS:
                self._queries.popitem(last=False)
        return self._queries[key]


def _scheduler_address(cluster: Any) -> str | None:
    if isinstance(cluster, str):
        return cluster
    if hasattr(cluster, "scheduler_address"):  # a cluster
        return cluster.scheduler_address
    return getattr(getattr(cluster, "scheduler", None), "address", None)  # a Client


def _pickled(backend: Backend) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(backend)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"{backend.name} cannot be sent to a cluster: {error}.") from error


class _Opaque:
    """Hides a request from Dask, which would take a dataclass apart in search of futures."""

    def __init__(self, request: Request) -> None:
        self.request = request


class _HeldOpen:
    """A backend that stays open until `holder` is cancelled, as every task is when a worker ends."""

    def __init__(self, pickled: bytes, task: Task) -> None:
        self.model: asyncio.Future[Backend] = asyncio.get_running_loop().create_future()
        self.holder = asyncio.create_task(self._hold(pickled, task))

    async def _hold(self, pickled: bytes, task: Task) -> None:
        async with AsyncExitStack() as stack:
            try:
                opening = pickle.loads(pickled).open(task, cast(Call, None))
                self.model.set_result(await stack.enter_async_context(opening))
            except Exception as error:
                self.model.set_exception(error)
                return
            await asyncio.Event().wait()

    def close(self) -> None:
        """A model that is still loading first reaches those who wait for it."""
        self.model.add_done_callback(lambda _: self.holder.cancel())


async def _on_worker(pickled: bytes, task: Task) -> Backend:
    """The opened backend. Each worker keeps its last few, so it loads a model once."""
    from distributed import get_worker

    models = get_worker().__dict__.setdefault("vipcop_models", {})
    key = digest(np.frombuffer(pickled, np.uint8), task)
    held = models.pop(key, None) or _HeldOpen(pickled, task)
    models[key] = held  # the latest to be used comes last
    if len(models) > CACHED_MODELS:
        models.pop(next(iter(models))).close()
    try:
        return await asyncio.shield(held.model)
    except Exception:
        models.pop(key, None)
        raise


async def _describe(pickled: bytes, task: Task) -> dict[str, Any]:
    model = await _on_worker(pickled, task)
    # A worker knows nothing but the pickle, so that stands for the connection.
    note_connection(model, digest(np.frombuffer(pickled, np.uint8)))
    return {name: getattr(model, name) for name in ("name", "identity", *_TRAITS)}


async def _predict(pickled: bytes, wrapped: _Opaque, queries: Floats) -> Any:
    model = await _on_worker(pickled, wrapped.request.task)
    return await model.predict(replace(wrapped.request, queries=queries.copy()))
