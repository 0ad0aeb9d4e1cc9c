"""How many queries fit in one call beside a context."""

from dataclasses import replace

import numpy as np

from vipcop_remote.backend import Backend, Request
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import CAUSE, TooLarge
from vipcop_remote.scoring.capacity import Learned
from vipcop_remote.scoring.pending import PendingRequest

FEWEST_QUERIES = 16  # a context that leaves room for fewer would take a call for every few rows
MOST_BYTES_A_CELL = 32  # a number in JSON has up to 25, so a smaller request need not be measured
BYTES_BESIDE_CELLS = 10_000
ABOUT_AS_LARGE = 0.97  # contexts of one size differ in bytes by a few percent
MARGIN = 0.98  # rows differ in length, and a piece that turns out too long costs one more call


class Body:
    """The size of a request's body, by how many of its queries it holds. Measuring blocks."""

    def __init__(self, backend: Backend, request: Request) -> None:
        self._backend = backend
        self._request = request
        self._sizes: dict[tuple[int, int], int] = {}
        self.least = self.measure(0, 1)
        """With one query."""

    def measure(self, start: int, stop: int) -> int:
        if (start, stop) not in self._sizes:
            queries = np.ascontiguousarray(self._request.queries[start:stop])
            part = replace(self._request, queries=queries, queries_key="")
            self._sizes[start, stop] = self._backend.body_bytes(part)
        return self._sizes[start, stop]

    def room(self, wanted: int, most_bytes: float) -> int:
        """As many of the `wanted` queries as fit, going by their mean length. It may be 0."""
        whole = self.measure(0, wanted)
        if whole <= most_bytes:
            return wanted
        if self.least > most_bytes:
            return 0
        return 1 + int((wanted - 1) * (most_bytes - self.least) / (whole - self.least))


async def body_of(backend: Backend, request: PendingRequest) -> Body:
    return await off_loop(lambda: Body(backend, request.build(backend)))


def may_exceed(request: PendingRequest, most_bytes: int | None) -> bool:
    rows, queries, columns = request.shape
    longest = (rows + queries) * (columns + 1) * MOST_BYTES_A_CELL + BYTES_BESIDE_CELLS
    return most_bytes is not None and longest > most_bytes


class Fit:
    """One request against a backend's limits, both those that are stated and those it has shown.

    Attributes:
        queries: The most that go in one call. 0 if the context leaves no room for them.
    """

    def __init__(self, backend: Backend, request: PendingRequest, queries: int) -> None:
        self.queries = queries
        self._backend = backend
        self._request = request
        self._body: Body | None = None

    @classmethod
    async def of(
        cls,
        backend: Backend,
        learned: Learned,
        request: PendingRequest,
        share_of_body: float = 1.0,
    ) -> "Fit":
        """With a `share_of_body` below 1, the result also holds for similar requests."""
        rows, queries, columns = request.shape
        most = backend.limits.most_queries(queries, rows, columns)
        fit = cls(backend, request, min(most, learned.queries or most))
        if may_exceed(request, backend.limits.bytes) or may_exceed(request, learned.bytes):
            fit._body = await body_of(backend, request)
            await off_loop(fit._keep_to_bytes, fit._body, learned, share_of_body)
        return fit

    async def cut(self, start: int, stop: int, most: int | None = None) -> list[range]:
        """These queries in runs that each fit a call, and have no more than `most`."""
        size = min(self.queries, most or self.queries)
        runs = [range(first, min(first + size, stop)) for first in range(start, stop, size)]
        if self._body and self._backend.limits.bytes:
            return await off_loop(self._halved_to_fit, runs, self._body, self._backend.limits.bytes)
        return runs

    def refusal(self) -> TooLarge:
        """The error for a context that leaves no room."""
        assert self._body and self._backend.limits.bytes
        limit = f"A request may have at most {self._backend.limits.bytes:,} bytes."
        return context_too_large(self._request, self._body.least, limit)

    def _keep_to_bytes(self, body: Body, learned: Learned, share: float) -> None:
        fewest = min(FEWEST_QUERIES, self.queries)
        if learned.bytes:
            room = body.room(self.queries, share * learned.bytes)
            if ABOUT_AS_LARGE * body.least <= (learned.answered_context or 0):
                room = max(room, min(self.queries, learned.answered_queries or 0))
            # The true limit is higher by an unknown amount, so only the service can refuse.
            self.queries = room if room >= fewest else self.queries
        stated = self._backend.limits.bytes
        if stated:
            room = body.room(self.queries, share * stated)
            if room < fewest:
                self.queries = 0
            elif room < self.queries:
                self.queries = max(1, int(MARGIN * room))

    def _halved_to_fit(self, runs: list[range], body: Body, most_bytes: int) -> list[range]:
        fitting = []
        for run in runs:
            if len(run) == 1 or body.measure(run.start, run.stop) <= most_bytes:
                fitting.append(run)
            else:
                halves = [run[: len(run) // 2], run[len(run) // 2 :]]
                fitting += self._halved_to_fit(halves, body, most_bytes)
        return fitting


def context_too_large(request: PendingRequest, size: int, cause: object) -> TooLarge:
    rows, _, columns = request.shape
    return TooLarge(
        f"The context is too large to send: its {rows:,} rows of {columns:,} columns take "
        f"{size:,} bytes, which leaves too little room for rows to predict. "
        f"Lower max_rows or max_columns.{CAUSE}{cause}",
        billed=False,
        part="context",
    )
