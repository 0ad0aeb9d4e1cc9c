"""When a live predictor may start its next call.

A rate limit alone would let it spend a minute's calls in a second, and then leave every caller
waiting for the rest of the minute. So only half of each limit is spent freely. The other half is
spread evenly over the window, and the rows that arrive in between share a call.
"""

import math
import time
from collections import deque
from collections.abc import Sequence

from vipcop_remote.scoring.throttle import Window

# After an outage, in seconds. The pause doubles only while trying again costs money.
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 30.0


class Pacer:
    """Spaces calls to suit the known rate limits, and holds them back after an outage.

    Example:
        >>> pacer = Pacer([Window(requests=4, seconds=60)])
        >>> for _ in range(2):
        ...     pacer.starting(calls=1)
        ...     print(round(max(0, pacer.next_start - time.monotonic())))
        0
        30
    """

    def __init__(self, windows: Sequence[Window]) -> None:
        self._windows = windows
        free_calls = max((window.requests // 2 for window in windows), default=0)
        self._starts: deque[float] = deque(maxlen=max(1, free_calls))
        self._pause = FIRST_PAUSE
        self._paused_until = -math.inf
        self._spaced_until = -math.inf

    @property
    def next_start(self) -> float:
        """The earliest time for another batch, by `time.monotonic`."""
        return max(self._paused_until, self._spaced_until)

    def starting(self, calls: int) -> None:
        """Note a batch that takes this many calls."""
        now = time.monotonic()
        self._starts.extend([now] * calls)
        for requests, seconds in self._windows:
            free = max(1, requests // 2)
            if len(self._starts) >= free and self._starts[-free] > now - seconds:
                gap = calls * seconds / (requests - requests // 2)
                self._spaced_until = max(self._spaced_until, now + gap)

    def answered(self) -> None:
        self._pause = FIRST_PAUSE

    def outage(self, was_billed: bool) -> None:
        """Pause, unless another batch has met the same outage just now."""
        now = time.monotonic()
        if now < self._paused_until:
            return
        self._paused_until = now + (self._pause if was_billed else FIRST_PAUSE)
        if was_billed:
            self._pause = min(2 * self._pause, LONGEST_PAUSE)
