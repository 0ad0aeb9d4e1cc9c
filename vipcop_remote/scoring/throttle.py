"""Rate control: sliding windows for each kind of request, and one pause that every worker shares.

Why learn a pace? Many services have a rate limit that the user does not know. Obeying each
`Retry-After` is not enough there: when the pause ends, every worker sends at once, is refused
again, and the uploads of the refused calls are wasted. But a refusal tells us something. The
requests that were accepted just before it are about what the service allows, and the pause that it
asks for is about the length of its window. So from the second refusal on, we keep to the median of
the last three such estimates. A refusal may also have had a passing cause, so the pace is raised by
a quarter for each window once things have been quiet for a while, and each new refusal makes that
while longer.
"""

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

HOUR = 3600.0
LONG_WAIT = 5.0  # seconds; a longer wait is logged, or the run would seem to hang
# Requests do not arrive exactly as far apart as they left, so each window is stretched a little.
# The index is the number of pauses so far: the margin widens while refusals go on.
_MARGINS = (1.02, 1.02, 1.02, 1.02, 1.04, 1.06)
# Without a Retry-After, the pause doubles from the first of these to the second, in seconds.
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 30.0

REFUSALS_REMEMBERED = 3  # the fewest whose median can outvote one odd refusal
SHORTEST_WINDOW = 1.0  # seconds; a shorter one holds too few requests to count
PACE_GROWTH = 1.25  # a raised limit is found in a few windows, and little is refused if it was not
# Each refusal multiplies the quiet windows before the pace is raised, up to the most.
QUIET_WINDOWS_GROWTH = 4
MOST_QUIET_WINDOWS = 64

_SECONDS_IN = {
    **dict.fromkeys(["ms", "msec", "msecs", "millisecond", "milliseconds"], 0.001),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], HOUR),
    **dict.fromkeys(["d", "day", "days"], 24 * HOUR),
}
_RATE = re.compile(r"\s*(?P<requests>[1-9]\d*)\s*/\s*(?P<length>\d*\.?\d+)?\s*(?P<unit>[a-z]+)\s*")


class Window(NamedTuple):
    """A limit: at most this many requests in any stretch of this many seconds."""

    requests: int
    seconds: float


def parse_rate(rate: str) -> list[Window]:
    """Read a user's `rate=`.

    >>> parse_rate("60/min, 1/200ms")
    [Window(requests=60, seconds=60.0), Window(requests=1, seconds=0.2)]
    """
    windows = []
    for part in re.split("[,;]", str(rate)):
        found = _RATE.fullmatch(part.lower())
        seconds = float(found["length"] or 1) * _SECONDS_IN.get(found["unit"], 0) if found else 0
        if not found or not seconds:
            examples = "'10/s', '1/200ms' or '60/min, 1000/hour'"
            raise InputError(f"Cannot read the rate {rate!r}. Write it like {examples}.")
        windows.append(Window(int(found["requests"]), seconds))
    return windows


@dataclass
class _History:
    """One kind of request: the limits given for it, and the times at which each was sent."""

    limits: list[Window] = field(default_factory=list)
    sent: list[float] = field(default_factory=list)

    def next_free_time(self, learned: list[Window], margin: float) -> float:
        full = [window for window in self.limits + learned if len(self.sent) >= window.requests]
        times = (self.sent[-window.requests] + window.seconds * margin for window in full)
        return max(times, default=0)

    def record(self, now: float) -> None:
        self.sent.append(now)
        longest_window = max([HOUR, *(window.seconds for window in self.limits)])
        horizon = now - 2 * longest_window
        if self.sent[0] < horizon - HOUR:  # so old times are dropped only once an hour
            del self.sent[: bisect.bisect(self.sent, horizon)]

    def busiest(self, before: float, span: float) -> int:
        """The most requests in any `span` seconds shortly before this time.

        It looks back two spans, since the burst that caused a refusal can be a span old.
        """
        first = bisect.bisect(self.sent, before - 2 * span)
        most = 0
        for end in range(first, bisect.bisect(self.sent, before)):
            start = bisect.bisect(self.sent, self.sent[end] - span, first)
            most = max(most, end + 1 - start)
        return most


class _Refusal(NamedTuple):
    history: _History
    requests_per_call: int
    time: float
    span: float

    def accepted_calls(self) -> Window:
        """The calls that the service took just before this refusal."""
        requests = self.history.busiest(self.time, self.span)
        return Window(requests // self.requests_per_call, self.span)


class _LearnedPace:
    """The calls that a service seems to allow. The module's docstring explains it."""

    def __init__(self) -> None:
        self._refusals: deque[_Refusal] = deque(maxlen=REFUSALS_REMEMBERED)
        self._calls: Window | None = None
        self._raise_at = math.inf
        self._quiet_windows = 1

    def windows(self, now: float, requests_per_call: int) -> list[Window]:
        """The limit, if one is learned, for a kind of request that each call makes this often."""
        if not self._calls or not requests_per_call:
            return []
        if now >= self._raise_at:
            self._calls = Window(math.ceil(self._calls.requests * PACE_GROWTH), self._calls.seconds)
            self._raise_at = now + self._calls.seconds
        return [Window(self._calls.requests * requests_per_call, self._calls.seconds)]

    def add(self, refusal: _Refusal) -> None:
        self._refusals.append(refusal)
        self._quiet_windows = min(QUIET_WINDOWS_GROWTH * self._quiet_windows, MOST_QUIET_WINDOWS)

    def estimate(self, now: float) -> None:
        if len(self._refusals) < 2:  # one refusal proves too little
            return
        estimates = [refusal.accepted_calls() for refusal in self._refusals]
        estimates.sort(key=lambda window: window.requests / window.seconds)
        median = estimates[len(estimates) // 2]
        if median.requests:
            self._calls = median
            self._raise_at = now + self._quiet_windows * median.seconds


class Throttle:
    """Says when a request may leave. It belongs to no event loop, so threads can share it.

    Args:
        windows: The known limits, by kind of request.
        requests_per_call: How many requests of each kind make up one call.
    """

    def __init__(
        self,
        windows: Mapping[str, list[Window]],
        requests_per_call: Mapping[str, int],
    ) -> None:
        self.windows = windows
        self.pauses_in_a_row = 0
        self._requests_per_call = requests_per_call
        self._pace = _LearnedPace()
        self._histories: dict[str, _History] = defaultdict(_History)
        for kind, limits in windows.items():
            self._histories[kind] = _History(limits)
        self._pauses = 0
        self._refused_kind = ""
        self._paused_at = 0.0
        self._resume_at = 0.0
        self._logged_until = 0.0
        self._lock = threading.Lock()

    async def admit(self, kind: str, longest_pause: float = math.inf) -> float:
        """Wait until a request of this kind may leave. Returns that time, for `refused`."""
        began = time.monotonic()
        while True:
            with self._lock:
                now = time.monotonic()
                pause_ends = min(self._resume_at, began + longest_pause)
                wait = max(pause_ends, self._next_free_time(kind, now)) - now
                if wait <= 0:
                    self._histories[kind].record(now)
                    return now
                self._log_long_wait(now, wait)
            await asyncio.sleep(wait)

    def accepted(self, kind: str | None) -> None:
        """Note that a request got through. One of another kind, such as a price, proves nothing."""
        if kind in self._requests_per_call or kind == self._refused_kind:
            self.pauses_in_a_row = 0

    def refused(self, kind: str, admitted_at: float, retry_after: float | None) -> None:
        """Pause every worker, and learn from the refusal."""
        with self._lock:
            now = time.monotonic()
            history = self._histories[kind]
            with suppress(ValueError):
                history.sent.remove(admitted_at)  # the service did not count it
            is_part_of_a_call = kind in self._requests_per_call
            # Requests that left before the last pause began belong to the same refusal.
            is_new = admitted_at > self._paused_at
            if is_new:
                self._paused_at = now
                self._refused_kind = kind
                self._pauses += is_part_of_a_call
                self.pauses_in_a_row += 1
            pause = retry_after or min(FIRST_PAUSE * 2 ** (self.pauses_in_a_row - 1), LONGEST_PAUSE)
            if is_new or retry_after:
                self._resume_at = max(self._resume_at, now + pause)
            if not is_part_of_a_call:
                return
            if is_new:
                span = max(pause, SHORTEST_WINDOW)
                self._pace.add(_Refusal(history, self._requests_per_call[kind], now, span))
            self._pace.estimate(now)

    def least_seconds(self, requests: Mapping[str, int]) -> float:
        """The time that the known limits alone impose on this many requests of each kind."""
        waits = (
            (count - 1) // window.requests * window.seconds
            for kind, count in requests.items()
            for window in self.windows.get(kind, [])
        )
        return max([0, *waits])

    def _next_free_time(self, kind: str, now: float) -> float:
        margin = _MARGINS[min(self._pauses, len(_MARGINS) - 1)]
        learned = self._pace.windows(now, self._requests_per_call.get(kind, 0))
        return self._histories[kind].next_free_time(learned, margin)

    def _log_long_wait(self, now: float, wait: float) -> None:
        if wait >= LONG_WAIT and now >= self._logged_until:  # once, not once for each worker
            self._logged_until = now + wait
            until = time.strftime("%H:%M:%S", time.localtime(time.time() + wait))
            log.warning("Waiting %.0f s for the rate limit, until %s.", wait, until)
