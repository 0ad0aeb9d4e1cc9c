"""Rate control: sliding windows for each kind of request, and one pause that every worker shares."""

import asyncio
import bisect
import logging
import math
import re
import threading
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from vipcop_remote.errors import InputError

log = logging.getLogger("vipcop_remote")

LONG_WAIT = 5.0
_MARGIN = 1.02  # requests do not arrive exactly as far apart as they left
_UNITS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_UNITS |= {"d": 86400, "day": 86400}


class Window(NamedTuple):
    requests: int
    seconds: float


def parse_rate(rate: str) -> list[Window]:
    """Windows from text such as "60/min", "60/min, 1000/hour" or "5/10s"."""
    windows = []
    for part in re.split("[,;]", str(rate)):
        found = re.fullmatch(r"\s*([1-9]\d*)\s*/\s*([1-9]\d*)?\s*([a-z]+?)s?\s*", part.lower())
        if not found or found[3] not in _UNITS:
            raise InputError(f"Cannot read the rate {rate!r}. Write it like '10/s' or '60/min, 1000/hour'.")
        windows.append(Window(int(found[1]), int(found[2] or 1) * _UNITS[found[3]]))
    return windows


@dataclass
class _Lane:
    """One kind of request: when each was sent, the limits given, and the limit learned from refusals."""

    given: list[Window] = field(default_factory=list)
    sent: list[float] = field(default_factory=list)
    refusals: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=3))
    """When the last few runs of refusals began, and how long the service asked to be left alone."""
    learned: Window | None = None
    probe_at: float = math.inf
    patience: int = 2

    def free_at(self, now: float) -> float:
        if self.learned and now >= self.probe_at:  # limits get raised, and a refusal may have had another cause
            self.learned = self.learned._replace(requests=math.ceil(self.learned.requests * 1.25))
            self.probe_at = now + self.learned.seconds
        windows = [*self.given, self.learned] if self.learned else self.given
        full = [window for window in windows if len(self.sent) >= window.requests]
        return max((self.sent[-window.requests] + window.seconds * _MARGIN for window in full), default=0)

    def record(self, now: float) -> None:
        self.sent.append(now)
        horizon = now - 2 * max([3600, *(window.seconds for window in self.given)])
        if self.sent[0] < horizon - 3600:
            del self.sent[: bisect.bisect(self.sent, horizon)]

    def learn(self, now: float, seconds: float, fresh: bool) -> None:
        """The pace is the most that the service took just before it refused. One refusal proves too little."""
        if fresh:
            self.refusals.append((now, max(seconds, 1.0)))
            self.patience = min(2 * self.patience, 64)
        if len(self.refusals) < 2:
            return
        taken = [
            Window(bisect.bisect(self.sent, at) - bisect.bisect(self.sent, at - span), span)
            for at, span in self.refusals
        ]
        fastest = max(taken, key=lambda window: window.requests / window.seconds)
        if fastest.requests:
            self.learned, self.probe_at = fastest, now + self.patience * fastest.seconds


class Throttle:
    """Says when a request may leave. It belongs to no event loop, so searches in any thread can share it."""

    def __init__(self, windows: Mapping[str, list[Window]]) -> None:
        self.windows = windows
        self.pauses_in_a_row = 0
        self._lanes: dict[str, _Lane] = defaultdict(_Lane, {kind: _Lane(given) for kind, given in windows.items()})
        self._paused_at = self._resume_at = self._announced_until = 0.0
        self._lock = threading.Lock()

    async def admit(self, kind: str, longest_pause: float = math.inf) -> float:
        """Wait for a turn, and return its time as a ticket for `refused` and `withdraw`."""
        began = time.monotonic()
        while True:
            with self._lock:
                now, lane = time.monotonic(), self._lanes[kind]
                wait = max(min(self._resume_at, began + longest_pause), lane.free_at(now)) - now
                if wait <= 0:
                    lane.record(now)
                    return now
                if wait >= LONG_WAIT and now >= self._announced_until:
                    self._announced_until = now + wait
                    until = time.strftime("%H:%M:%S", time.localtime(time.time() + wait))
                    log.warning("Waiting %.0f s for the rate limit, until %s.", wait, until)
            await asyncio.sleep(wait)

    def accepted(self) -> None:
        self.pauses_in_a_row = 0

    def withdraw(self, kind: str, ticket: float) -> None:
        """Give back a turn that the service did not count."""
        with self._lock, suppress(ValueError):
            self._lanes[kind].sent.remove(ticket)

    def refused(self, kind: str, ticket: float, retry_after: float | None) -> None:
        """Pause everyone. Requests that left before the last pause began are part of the same refusal."""
        self.withdraw(kind, ticket)
        with self._lock:
            now, fresh = time.monotonic(), ticket > self._paused_at
            if fresh:
                self._paused_at = now
                self.pauses_in_a_row += 1
            backoff = min(0.25 * 2 ** (self.pauses_in_a_row - 1), 30)
            wait = retry_after or backoff
            if fresh or retry_after:
                self._resume_at = max(self._resume_at, now + wait)
            self._lanes[kind].learn(now, wait, fresh)

    def least_seconds(self, requests: Mapping[str, int]) -> float:
        """The time that the given limits alone impose on this many requests of each kind."""
        waits = (
            (count - 1) // window.requests * window.seconds
            for kind, count in requests.items()
            for window in self.windows.get(kind, [])
        )
        return max([0, *waits])
