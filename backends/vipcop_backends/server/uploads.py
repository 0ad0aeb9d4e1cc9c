"""Receiving request bodies, so that a client that stalls holds nothing that others need."""

import asyncio

from starlette.requests import Request as HttpRequest

from vipcop_remote.errors import TooLarge

LONGEST_STALL = 15.0  # seconds without a byte
SLOWEST_RATE = 5_000  # bytes a second on average, after a grace of `LONGEST_STALL`


class ServerBusy(Exception):
    """The server cannot take another request just now."""


class Uploads:
    """The request bodies that are still arriving.

    Args:
        max_bytes: The largest body.
        queue: How many bodies of that size may be in memory at once.
    """

    def __init__(self, max_bytes: int, queue: int) -> None:
        self._max_bytes = max_bytes
        self._free_bytes = max_bytes * queue
        self._timers: set[asyncio.Timeout] = set()
        self._is_closing = False

    async def receive(self, http: HttpRequest) -> bytes:
        """The whole body.

        Raises:
            TimeoutError: It stalls or trickles, or the server is closing.
            TooLarge: It is over `max_bytes`.
            ServerBusy: All the bodies together take too much memory.
        """
        self._require_size(int(http.headers.get("content-length", 0)))
        clock = asyncio.get_running_loop().time
        began = clock()
        body = bytearray()
        async with asyncio.timeout(LONGEST_STALL) as timer:
            self._timers.add(timer)
            try:
                async for chunk in http.stream():
                    body += chunk
                    self._free_bytes -= len(chunk)
                    self._require_size(len(body))
                    if self._free_bytes < 0:
                        raise ServerBusy
                    if self._is_closing:
                        raise TimeoutError
                    # Each byte buys time, but none can be saved up for a later stall.
                    earned_until = began + len(body) / SLOWEST_RATE
                    timer.reschedule(min(clock(), earned_until) + LONGEST_STALL)
            finally:
                self._timers.remove(timer)
                self._free_bytes += len(body)
        return bytes(body)

    def close(self) -> None:
        """Give up on every upload. None has cost anything yet."""
        self._is_closing = True
        for timer in self._timers:
            if not timer.expired():
                timer.reschedule(0)

    def _require_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise TooLarge(f"The request is over {self._max_bytes:,} bytes.")
