"""A backend as the service behind `vipcop serve`, with the runtime's limits, retries and checks."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from importlib.metadata import entry_points

import numpy as np

from vipcop_remote.backend import Backend, Request
from vipcop_remote.core.context import Floats, Task
from vipcop_remote.errors import InputError, TooLarge, VipcopError, missing_extra
from vipcop_remote.scoring.budget import Budget
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.pending import PendingRequest
from vipcop_remote.scoring.session import open_backend, open_session


class Service:
    """Opens the backend for each task when it is first needed. It records no request."""

    def __init__(self, connection: Connection, stack: AsyncExitStack) -> None:
        self._connection = connection
        self._stack = stack
        self._open: dict[Task, Backend] = {}
        self._opening = asyncio.Lock()

    async def model(self, task: Task) -> Backend:
        async with self._opening:
            if task not in self._open:
                opening = open_backend(self._connection, task)
                self._open[task] = await self._stack.enter_async_context(opening)
        return self._open[task]

    async def answer(self, request: Request) -> Floats:
        backend = await self.model(request.task)
        shape = request.shape
        classes = len(np.unique(request.y)) if request.task == "classification" else None
        try:
            backend.require_fit(shape.rows, shape.columns)
        except InputError as error:
            raise TooLarge(str(error)) from error
        if request.quantiles and not backend.has_quantiles:
            raise InputError(f"{backend.name} has no quantiles, so output_type must be mean.")
        pending = PendingRequest(
            key="",
            shape=shape,
            y=request.y,
            n_classes=classes,
            categorical=request.categorical,
            tables=lambda: (request.x, request.queries),
            # A service's uploads would be deleted with the session, which ends with this request.
            context_key="" if backend.host else request.context_key,
            quantiles=request.quantiles,
        )
        with closing(Journal()) as journal:
            async with open_session(self._connection, backend, journal, Budget()) as session:
                (outcome,) = await session.answer([pending])
        if isinstance(outcome, VipcopError):
            raise outcome
        return outcome


async def serve(
    connection: Connection,
    host: str,
    port: int,
    token: str | None,
    max_bytes: int,
    queue: int,
    ready: Callable[[str], None],
) -> None:
    """Serve until interrupted. `ready` is given a line that names the model and the URL."""
    try:
        run_server = entry_points(group="vipcop_remote.servers")["predict"].load()
    except ImportError as error:
        raise missing_extra("serve", "vipcop serve") from error
    async with AsyncExitStack() as stack:
        service = Service(connection, stack)
        try:
            model = await service.model("classification")
        except VipcopError as first:
            try:
                model = await service.model("regression")
            except VipcopError:
                raise first from None

        def announce(url: str) -> None:
            ready(f"Serving {model.name} at {url}")

        await run_server(service, host, port, token, max_bytes, queue, announce)
