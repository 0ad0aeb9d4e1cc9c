"""A server's reply, as JSON or as a failure."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from vipcop_backends.remote.http.failures import from_status, retry_after, safe_message
from vipcop_remote.core.credentials import is_secret_name, secrets_in_query
from vipcop_remote.errors import BackendError, Transient


def secrets_of(query: str, headers: Mapping[str, str]) -> list[str]:
    """The keys in a request's headers and in its query, which is still percent-encoded."""
    values = [value for name, value in headers.items() if is_secret_name(name)]
    return [value.removeprefix("Bearer ") for value in values] + secrets_in_query(query)


@dataclass(frozen=True, repr=False)
class Response:
    """A reply that has been read whole."""

    host: str
    status: int
    headers: Mapping[str, str]
    body: bytes
    secrets: Collection[str]
    """The request's keys, which no message may repeat."""

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    def json(self, *required: str) -> Any:
        """The parsed body.

        Raises:
            Transient: It is cut short, reports an error despite its status, or lacks one of the
                `required` keys.
        """
        try:
            body = orjson.loads(self.body)
        except orjson.JSONDecodeError:
            raise Transient(
                f"The reply of {self.host} is not valid JSON: it may be cut short, or hold NaN.",
            ) from None
        fields = body if isinstance(body, dict) else {}
        if fields.get("_streamed_error") or any(fields.get(key) is None for key in required):
            words = safe_message(fields, self.secrets) or f"no {' and '.join(required)}"
            words = words.rstrip(".")
            raise Transient(f"{self.host} answered {self.status} with an error: {words}.")
        return body

    def failure(self) -> BackendError:
        """The error that this reply's status stands for."""
        try:
            body = orjson.loads(self.body)
        except orjson.JSONDecodeError:
            is_web_page = self.body.lstrip().startswith(b"<")
            body = "" if is_web_page else self.body.decode(errors="replace")
        return from_status(self.host, self.status, body, retry_after(self.headers), self.secrets)
