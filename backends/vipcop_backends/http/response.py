"""A server's reply, as JSON or as a failure."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from vipcop_backends.http.failures import from_status, retry_after, safe_message
from vipcop_remote.errors import BackendError, Transient


@dataclass(frozen=True, repr=False)
class Response:
    host: str
    status: int
    headers: Mapping[str, str]
    body: bytes
    token: str
    """The request's, which no message may repeat."""

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    def json(self, *needed: str) -> Any:
        """A fault if it is cut short, holds an error in spite of its status, or lacks a `needed` key."""
        try:
            body = orjson.loads(self.body)
        except orjson.JSONDecodeError:
            raise Transient(f"The reply of {self.host} is not valid JSON: it may be cut short, or hold NaN.") from None
        fields = body if isinstance(body, dict) else {}
        if fields.get("_streamed_error") or any(fields.get(key) is None for key in needed):
            words = safe_message(fields, self.token) or f"no {' and '.join(needed)}"
            raise Transient(f"{self.host} answered {self.status} with an error: {words.rstrip('.')}.")
        return body

    def failure(self) -> BackendError:
        try:
            body = orjson.loads(self.body)
        except orjson.JSONDecodeError:
            body = "" if self.body.lstrip().startswith(b"<") else self.body.decode(errors="replace")
        return from_status(self.host, self.status, body, retry_after(self.headers), self.token)
