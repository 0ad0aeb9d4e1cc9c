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
# Requests do not arrive exactly as far apart as they left. The margin widens while refusals go on.
_MARGINS = (1.02, 1.02, 1.02, 1.02, 1.04, 1.06)
_SECONDS_IN = {
    **dict.fromkeys(["ms", "msec", "msecs", "millisecond", "milliseconds"], 0.001),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600.0),
    **dict.fromkeys(["d", "day", "days"], 86400.0),
}
_RATE = re.compile(r"\s*(?P<requests>[1-9]\d*)\s*/\s*(?P<length>\d*\.?\d+)?\s*(?P<unit>[a-z]+)\s*")


class Window(NamedTuple):
    requests: int
    seconds: float


def parse_rate(rate: str) -> list[Window]:
    """Windows from text such as "60/min", "60/min, 1000/hour" or "1/200ms"."""
    windows = []
    for part in re.split("[,;]", str(rate)):
        found = _RATE.fullmatch(part.lower())
        seconds = float(found["length"] or 1) * _SECONDS_IN.get(found["unit"], 0) if found else 0
        if not found or not seconds:
            raise InputError(f"Cannot read the rate {rate!r}. Write it like '10/s', '1/200ms' or '60/min, 1000/hour'.")
        windows.append(Window(int(found["requests"]), seconds))
    return windows


@dataclass
class _Lane:
    """One kind of request: when each was sent, and the limits given."""

    given: list[Window] = field(default_factory=list)
    sent: list[float] = field(default_factory=list)

    def free_at(self, learned: list[Window], margin: float) -> float:
        full = [window for window in self.given + learned if len(self.sent) >= window.requests]
        return max((self.sent[-window.requests] + window.seconds * margin for window in full), default=0)

    def record(self, now: float) -> None:
        self.sent.append(now)
        horizon = now - 2 * max([3600, *(window.seconds for window in self.given)])
        if self.sent[0] < horizon - 3600:
            del self.sent[: bisect.bisect(self.sent, horizon)]

    def busiest(self, at: float, span: float) -> int:
        """The most requests in any `span` shortly before `at`. The burst that caused a refusal can be a span old."""
        first, last = bisect.bisect(self.sent, at - 2 * span), bisect.bisect(self.sent, at)
        starts = ((end, bisect.bisect(self.sent, self.sent[end] - span, first)) for end in range(first, last))
        return max((end + 1 - start for end, start in starts), default=0)


class _Pace:
    """The calls that a service seems to allow: what it took just before its last few refusals."""

    def __init__(self) -> None:
        self._refusals: deque[tuple[_Lane, int, float, float]] = deque(maxlen=3)
        self._learned: Window | None = None
        self._probe_at, self._patience = math.inf, 1

    def windows(self, now: float, per_call: int) -> list[Window]:
        if not self._learned or not per_call:
            return []
        if now >= self._probe_at:  # limits get raised, and a refusal may have had another cause
            self._learned = self._learned._replace(requests=math.ceil(self._learned.requests * 1.25))
            self._probe_at = now + self._learned.seconds
        return [self._learned._replace(requests=self._learned.requests * per_call)]

    def learn(self, lane: _Lane, per_call: int, now: float, pause: float, fresh: bool) -> None:
        if fresh:
            self._refusals.append((lane, per_call, now, max(pause, 1.0)))
            self._patience = min(4 * self._patience, 64)
        taken = [Window(each.busiest(at, span) // count, span) for each, count, at, span in self._refusals]
        if len(taken) > 1:  # one refusal proves too little
            middle = sorted(taken, key=lambda window: window.requests / window.seconds)[1]
            if middle.requests:
                self._learned, self._probe_at = middle, now + self._patience * middle.seconds


class Throttle:
    """Says when a request may leave. It belongs to no event loop, so searches in any thread can share it."""

    def __init__(self, windows: Mapping[str, list[Window]], requests_per_call: Mapping[str, int]) -> None:
        self.windows, self._per_call, self._pace = windows, requests_per_call, _Pace()
        self.pauses_in_a_row = self._pauses = 0
        self._refused_kind = ""
        self._lanes: dict[str, _Lane] = defaultdict(_Lane, {kind: _Lane(given) for kind, given in windows.items()})
        self._paused_at = self._resume_at = self._announced_until = 0.0
        self._lock = threading.Lock()

    async def admit(self, kind: str, longest_pause: float = math.inf) -> float:
        """Wait for a turn, and return its time as a ticket for `refused`."""
        began = time.monotonic()
        while True:
            with self._lock:
                now, lane = time.monotonic(), self._lanes[kind]
                margin = _MARGINS[min(self._pauses, len(_MARGINS) - 1)]
                free_at = lane.free_at(self._pace.windows(now, self._per_call.get(kind, 0)), margin)
                wait = max(min(self._resume_at, began + longest_pause), free_at) - now
                if wait <= 0:
                    lane.record(now)
                    return now
                if wait >= LONG_WAIT and now >= self._announced_until:
                    self._announced_until = now + wait
                    until = time.strftime("%H:%M:%S", time.localtime(time.time() + wait))
                    log.warning("Waiting %.0f s for the rate limit, until %s.", wait, until)
            await asyncio.sleep(wait)

    def accepted(self, kind: str | None) -> None:
        if kind in self._per_call or kind == self._refused_kind:
            self.pauses_in_a_row = 0

    def refused(self, kind: str, ticket: float, retry_after: float | None) -> None:
        """Pause everyone. Requests that left before the last pause began are part of the same refusal."""
        with self._lock:
            with suppress(ValueError):
                self._lanes[kind].sent.remove(ticket)
            now, fresh = time.monotonic(), ticket > self._paused_at
            if fresh:
                self._paused_at, self._refused_kind = now, kind
                self._pauses += kind in self._per_call
                self.pauses_in_a_row += 1
            backoff = min(0.25 * 2 ** (self.pauses_in_a_row - 1), 30)
            wait = retry_after or backoff
            if fresh or retry_after:
                self._resume_at = max(self._resume_at, now + wait)
            if kind in self._per_call:
                self._pace.learn(self._lanes[kind], self._per_call[kind], now, wait, fresh)

    def least_seconds(self, requests: Mapping[str, int]) -> float:
        """The time that the given limits alone impose on this many requests of each kind."""
        waits = (
            (count - 1) // window.requests * window.seconds
            for kind, count in requests.items()
            for window in self.windows.get(kind, [])
        )
        return max([0, *waits])
