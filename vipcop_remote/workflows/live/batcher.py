"""The queue of a live predictor, and when its rows leave as one batch."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from vipcop_remote.core.context import Floats
from vipcop_remote.errors import Stopped, VipcopError
from vipcop_remote.workflows.live.model import Job, LiveModel
from vipcop_remote.workflows.saved_model import no_answers

# Without a `max_wait`, rows wait for the call that is under way. It may be slow or hang, so they
# wait this many seconds at most.
WAIT_WHILE_BUSY = 0.25


class QueueFull(VipcopError):
    """A live predictor has `max_queue` rows waiting already. Nothing was sent for this caller."""


@dataclass(eq=False)
class _Flight:
    """A batch that is being answered."""

    task: asyncio.Task[None]
    callers: int
    """Those that are still waiting for it."""


class Batcher:
    """Merges the jobs that wait at the same time. Use it inside `running`.

    Args:
        model: Answers each batch.
        max_wait: See `Result.predictor`.
        max_queue: The most rows that may wait.
    """

    def __init__(self, model: LiveModel, max_wait: float | None, max_queue: int) -> None:
        self.queued_rows = 0
        self.model = model
        self._max_wait = max_wait
        self._max_queue = max_queue
        self._queue: OrderedDict[Job, float] = OrderedDict()
        """Each waiting job, and when it came."""
        self._flights: set[_Flight] = set()
        self._flight_of: dict[Job, _Flight] = {}
        self._changed = asyncio.Event()
        self._is_closing = False
        # A batch whose callers have all gone is cancelled. But if a fit takes longer than callers
        # wait, none would ever finish. So at first, and after a cancelled batch, one is spared.
        self._may_need_fit = True
        self._spared: _Flight | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """When the block ends, the waiting callers are answered. If it raises, they are stopped."""
        dispatcher = asyncio.create_task(self._dispatch())
        try:
            yield
            self._is_closing = True
            self._changed.set()
            await dispatcher
        finally:
            self._is_closing = True
            for job in [*self._queue, *self._flight_of]:
                job.fail(_closed())
            tasks = [dispatcher, *(flight.task for flight in self._flights)]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def submit(self, inputs: Floats, levels: tuple[float, ...] = ()) -> Floats:
        """The model's own answer for these rows, once their batch has come back."""
        if self._is_closing:
            raise _closed()
        if not len(inputs):
            return no_answers(self.model.saved)
        # A table that is larger than the queue gets in when that is empty.
        if self._queue and self.queued_rows + len(inputs) > self._max_queue:
            raise QueueFull(
                f"The predictor has {self.queued_rows:,} rows waiting, and max_queue is "
                f"{self._max_queue:,}. Try again later."
            )
        job = Job(inputs, levels, asyncio.get_running_loop().create_future())
        self._queue[job] = time.monotonic()
        self.queued_rows += len(inputs)
        self._changed.set()
        try:
            return await job.answer
        finally:
            self._leave(job)

    def _leave(self, job: Job) -> None:
        """The job's caller has its answer, or no longer wants one."""
        self._changed.set()
        if self._queue.pop(job, None) is not None:
            self.queued_rows -= len(job.inputs)
        flight = self._flight_of.pop(job, None)
        if flight is None:
            return
        flight.callers -= 1
        if not job.answer.cancelled():
            self._may_need_fit &= job.answer.exception() is not None
        elif not flight.callers and flight is not self._spared and flight.task.cancel():
            self._may_need_fit = True

    async def _dispatch(self) -> None:
        while not self._is_closing or self._queue or self._flight_of:
            self._changed.clear()
            wait = self._next_start() - time.monotonic()
            if wait <= 0:
                self._start(self._take())
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(None if wait == math.inf else wait):
                    await self._changed.wait()

    def _next_start(self) -> float:
        """When the next batch should leave, unless something changes before."""
        if not self._queue or len(self._flights) >= self.model.concurrency:
            return math.inf
        if self._is_closing or self.queued_rows >= min(self.model.batch_rows, self._max_queue):
            patience = 0.0
        elif self._max_wait is not None:
            patience = self._max_wait
        else:
            patience = WAIT_WHILE_BUSY if self._flights else 0.0
        oldest = next(iter(self._queue.values()))
        return max(oldest + patience, self.model.pacer.next_start)

    def _take(self) -> list[Job]:
        """The oldest jobs that fit in one call, or one job that does not."""
        jobs: list[Job] = []
        rows = 0
        while self._queue:
            job = next(iter(self._queue))
            if jobs and rows + len(job.inputs) > self.model.batch_rows:
                break
            del self._queue[job]
            self.queued_rows -= len(job.inputs)
            if not job.answer.done():
                jobs.append(job)
                rows += len(job.inputs)
        return jobs

    def _start(self, jobs: list[Job]) -> None:
        if not jobs:
            return
        self.model.starting(jobs)
        flight = _Flight(asyncio.create_task(self.model.serve(jobs)), len(jobs))
        self._flights.add(flight)
        self._flight_of.update(dict.fromkeys(jobs, flight))
        if self._may_need_fit and self._spared not in self._flights:
            self._spared = flight
        flight.task.add_done_callback(lambda _: self._ended(flight))

    def _ended(self, flight: _Flight) -> None:
        self._flights.discard(flight)
        self._changed.set()


def _closed() -> Stopped:
    return Stopped("The predictor was closed before these rows were answered.", "interrupted")
