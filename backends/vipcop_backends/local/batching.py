"""Batching for local models: whichever device is free takes several waiting requests at once."""

import asyncio
import math
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from vipcop_remote.backend import Request
from vipcop_remote.core.context import Floats
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import TooLarge

BATCH_WINDOW = 0.002  # seconds for the rest of a round to arrive


@dataclass(eq=False)
class Device:
    """One device, and the largest batch that it takes."""

    predict: Callable[[Sequence[Request]], Sequence[Floats]]
    """Answers requests of one shape. It raises `TooLarge` if they do not fit in memory."""
    max_requests: int = 1
    max_cells: float = float("inf")
    saves_passes: Callable[[Request, int], bool] = lambda request, count: True
    """Whether this many such requests take fewer forward passes together than one by one."""


@dataclass(eq=False)
class _Job:
    request: Request
    outcome: Future[Floats] = field(default_factory=Future)

    @property
    def batch_key(self) -> object:
        """Requests can share a batch only if this is equal."""
        request = self.request
        if request.context_key or request.quantiles:
            return id(self)  # a batch leaves no fitted model, and gives no quantiles
        last_class = int(request.y.max()) if request.task == "classification" else 0
        return request.shape, request.categorical, last_class, request.is_draft

    @property
    def cells(self) -> int:
        return self.request.x.size + self.request.queries.size


class DynamicBatcher:
    """Shares devices among requests. It belongs to no event loop, so all searches can use one."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self.concurrency = sum(device.max_requests for device in devices)
        can_batch = any(device.max_requests > 1 for device in devices)
        self._window = BATCH_WINDOW if can_batch else 0
        self._waiting: list[_Job] = []
        self._lock = threading.Lock()
        self._free: queue.SimpleQueue[Device] = queue.SimpleQueue()
        for device in devices:
            self._free.put(device)

    async def predict(self, request: Request) -> Floats:
        job = _Job(request)
        with self._lock:
            self._waiting.append(job)
        try:
            await asyncio.sleep(self._window)
            await off_loop(self._run_when_free, job)
            return await asyncio.wrap_future(job.outcome)
        finally:
            with self._lock:
                if job in self._waiting:
                    self._waiting.remove(job)

    def _run_when_free(self, job: _Job) -> None:
        device = self._free.get()
        try:
            batch = self._take_batch(job, device)
            if batch:
                self._run(batch, device)
        finally:
            self._free.put(device)

    def _take_batch(self, job: _Job, device: Device) -> list[_Job]:
        """The job and others like it, or nothing if it is in another batch already."""
        with self._lock:
            if job not in self._waiting:
                return []
            others = [each for each in self._waiting if each is not job]
            alike = [job, *(each for each in others if each.batch_key == job.batch_key)]
            fair_share = math.ceil(len(alike) / (1 + self._free.qsize()))  # idle devices get some
            size = min(fair_share, device.max_requests, device.max_cells / job.cells)
            batch = alike[: int(max(1, size))]
            if not device.saves_passes(job.request, len(batch)):
                batch = [job]
            for each in batch:
                self._waiting.remove(each)
        return [each for each in batch if each.outcome.set_running_or_notify_cancel()]

    def _run(self, batch: list[_Job], device: Device) -> None:
        """Answer a batch. One that fails is halved, until the failing request is alone."""
        half = len(batch) // 2
        try:
            predictions = device.predict([job.request for job in batch])
            for job, prediction in zip(batch, predictions, strict=True):
                job.outcome.set_result(prediction)
            return
        except Exception as error:
            if len(batch) == 1:
                batch[0].outcome.set_exception(error)
                return
            if isinstance(error, TooLarge):  # later batches stay this small
                device.max_cells = min(device.max_cells, half * batch[0].cells)
        # Outside the handler, because its traceback would hold on to the device's memory.
        self._run(batch[:half], device)
        self._run(batch[half:], device)
