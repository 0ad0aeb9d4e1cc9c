"""Calls that wait for a local model, taken several at a time by whichever device is free."""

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

GATHERING = 0.002  # seconds for the rest of a round to arrive


@dataclass(eq=False)
class Lane:
    """One device. `answer` takes requests that are alike, and raises `TooLarge` if they do not fit its memory."""

    answer: Callable[[Sequence[Request]], Sequence[Floats]]
    most_requests: int = 1
    most_cells: float = float("inf")


@dataclass(eq=False)
class _Job:
    request: Request
    outcome: Future[Floats] = field(default_factory=Future)

    @property
    def kind(self) -> object:
        """Requests can be fused only where this is equal."""
        request = self.request
        return request.shape, request.categorical, request.task == "classification" and int(request.y.max())

    @property
    def cells(self) -> int:
        return self.request.x.size + self.request.queries.size


class DynamicBatcher:
    """It belongs to no event loop, so searches on different loops share the devices."""

    def __init__(self, lanes: Sequence[Lane]) -> None:
        self.concurrency = sum(lane.most_requests for lane in lanes)
        self._fuses = any(lane.most_requests > 1 for lane in lanes)
        self._free: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        self._waiting: list[_Job] = []
        self._lock = threading.Lock()
        for lane in lanes:
            self._free.put(lane)

    async def answer(self, request: Request) -> Floats:
        with self._lock:
            self._waiting.append(job := _Job(request))
        try:
            await asyncio.sleep(GATHERING * self._fuses)
            await off_loop(self._serve, job)
            return await asyncio.wrap_future(job.outcome)
        finally:
            with self._lock:
                self._waiting[:] = [each for each in self._waiting if each is not job]

    def _serve(self, job: _Job) -> None:
        lane = self._free.get()
        try:
            if batch := self._take(job, lane):
                self._run(batch, lane)
        finally:
            self._free.put(lane)

    def _take(self, job: _Job, lane: Lane) -> list[_Job]:
        """The job and others like it, leaving the idle devices their share. Nothing, if it has been taken."""
        with self._lock:
            if job not in self._waiting:
                return []
            alike = [job, *(each for each in self._waiting if each is not job and each.kind == job.kind)]
            share = math.ceil(len(alike) / (1 + self._free.qsize()))
            batch = alike[: int(max(1, min(share, lane.most_requests, lane.most_cells / job.cells)))]
            for each in batch:
                self._waiting.remove(each)
        return [each for each in batch if each.outcome.set_running_or_notify_cancel()]

    def _run(self, batch: list[_Job], lane: Lane) -> None:
        """A batch that fails is halved, until the fault is one request's. After running out of memory, it stays so."""
        try:
            for job, answer in zip(batch, lane.answer([job.request for job in batch]), strict=True):
                job.outcome.set_result(answer)
            return
        except Exception as error:
            if len(batch) == 1:
                batch[0].outcome.set_exception(error)
                return
            if isinstance(error, TooLarge):
                lane.most_cells = min(lane.most_cells, len(batch) // 2 * batch[0].cells)
        half = len(batch) // 2  # outside the handler, whose traceback would hold on to the device's memory
        self._run(batch[:half], lane)
        self._run(batch[half:], lane)
