"""What the fake services share: a bill, a quota, a rate limit, latency and faults."""

import json
import math
import random
import threading
import time
from collections import Counter
from contextlib import ExitStack

from tests.fakes.http import Outgoing, listening

TOKEN = "secret-token-5f3a"
FAULTS = ("5xx", "drop", "hang", "truncated", "error in 200", "nan", "shape")
RESET = "2031-01-02 00:00:00 UTC"


class Service:
    """A fault strikes after the request has had its effect, so a faulty prediction is still billed.

    Args:
        faults: The share of requests that fail, in one of `kinds`.
        rate: Calls a second, in fixed windows.
        quota: Predictions allowed.
        script: Called with each request first; it may return the reply.
    """

    def __init__(
        self,
        *,
        faults=0.0,
        kinds=FAULTS,
        rate=None,
        quota=None,
        latency=0.0,
        hang=2.0,
        token=TOKEN,
        seed=0,
        script=None,
    ):
        self.faults = faults
        self.kinds = kinds
        self.rate = rate
        self.quota = quota
        self.latency = latency
        self.hang = hang
        self.token = token
        self.script = script
        self.retry_after = True
        self.billed = self.refused = self.received = 0
        self.log = []
        self.asked = []
        self.open_connections = set()
        self.quota_hit_at = None
        self._random = random.Random(seed)
        self._windows = Counter()
        self._lock = threading.RLock()
        self._stack = ExitStack()

    def __enter__(self):
        self.base = self._stack.enter_context(listening(self.respond, self.open_connections))
        return self

    def __exit__(self, *_):
        self._stack.close()

    def respond(self, request):
        with self._lock:
            self.log.append(request.path)
            self.received += len(request.body)
        reply = self.script and self.script(request)
        if reply:
            return reply
        if self.token and request.headers.get("authorization") != f"Bearer {self.token}":
            return Outgoing(
                401,
                {"message": f"Invalid token {request.headers.get('authorization')}"},
            )
        with self._lock:
            return self.spoil(self.route(request))

    def throttle(self, kind, weight=1):
        """The refusal, if this request is over the rate."""
        now = time.time()
        self._windows[kind, int(now)] += 1
        if self.rate and self._windows[kind, int(now)] > self.rate * weight:
            self.refused += 1
            headers = {"Retry-After": math.ceil(1 - now % 1)} if self.retry_after else {}
            return Outgoing(429, {"message": "Rate limit exceeded. Retry in 1s."}, headers)
        return None

    def bill(self):
        """The refusal, if this prediction is over the rate or the quota."""
        if self.quota is not None and self.billed >= self.quota:
            self.quota_hit_at = self.quota_hit_at or len(self.log)
            return Outgoing(429, {"message": f"Daily usage limit reached. Resets at {RESET}."})
        refusal = self.throttle("predict")
        self.billed += refusal is None
        return refusal

    def spoil(self, reply):
        if reply.status >= 400 or self._random.random() >= self.faults:
            return reply
        kind = self._random.choice(self.kinds)
        body = reply.body
        garbled = kind in ("nan", "shape") and isinstance(body, dict) and self.garble(body, kind)
        if garbled:
            body = garbled
        elif kind == "truncated" and body:
            body = json.dumps(body).encode()[:-5]
        elif kind == "error in 200" and body:
            body = b"   " + json.dumps({"_streamed_error": True, "message": "Worker lost"}).encode()
        elif kind in ("drop", "hang"):
            return Outgoing(drop=True, delay=self.hang * (kind == "hang"))
        else:
            return Outgoing(self._random.choice((500, 502, 503, 504)), {"message": "Try again"})
        return Outgoing(reply.status, body, delay=reply.delay)

    def garble(self, body, kind):
        """A prediction with a "nan" or of the wrong "shape". None if `body` is not a prediction."""
        if "prediction" not in body:
            return None
        first, *rest = body["prediction"]
        if kind == "shape":
            return body | {"prediction": rest}
        missing = [None] * len(first) if isinstance(first, list) else None
        return body | {"prediction": [missing, *rest]}
