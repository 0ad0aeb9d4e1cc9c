"""A server's reply, as JSON or as a failure."""

from collections.abc import Collection, Mapping
from typing import Any

import orjson

from vipcop_backends.remote.http.failures import from_status, retry_after
from vipcop_backends.remote.http.messages import describe, error_code
from vipcop_remote.core.credentials import is_secret_name, secrets_in_query
from vipcop_remote.errors import BackendError, Transient

_ERROR_STATUSES = range(400, 600)
_STATUS_OF_CODE = {
    "USER_ERROR": 400,
    "NOT_FOUND": 404,
    "NEEDS_REFITTING": 409,
    "KV_CACHE_INVALID": 409,
    "REQUEST_VALIDATION_ERROR": 422,
    "RATE_LIMIT_EXCEEDED": 429,
    "INSUFFICIENT_QUOTA": 429,
    "BUSY": 503,
}


def secrets_of(query: str, headers: Mapping[str, str]) -> list[str]:
    """The keys in a request's headers and in its query, which is still percent-encoded."""
    values = [value for name, value in headers.items() if is_secret_name(name)]
    return [value.removeprefix("Bearer ") for value in values] + secrets_in_query(query)


def status_of_late_error(fields: Mapping[str, Any]) -> int:
    """The status that a failure would have had, if Prior Labs had known of it before answering."""
    status = fields.get("status_code")
    if isinstance(status, int) and status in _ERROR_STATUSES:
        return status
    return _STATUS_OF_CODE.get(error_code(fields), 500)


class Response:
    """A reply that has been read whole.

    Args:
        secrets: The request's keys, which no message may repeat.

    Attributes:
        status: The model's own status. That is not the one of HTTP if the reply reports an error
            inside a 200, as Prior Labs does, or inside a 424, as Azure does.

    Example:
        >>> late = b'  {"_streamed_error": true, "status_code": 422, "message": "No rows"}'
        >>> Response("models.example", 200, {}, late, secrets=()).failure()
        ModelFailed('models.example answered 422: No rows.')
    """

    def __init__(
        self,
        host: str,
        status: int,
        headers: Mapping[str, str],
        body: bytes,
        secrets: Collection[str],
    ) -> None:
        self.host = host
        self.status = status
        self.headers = headers
        self.body = body
        self.secrets = secrets
        if status == 424:
            wrapped = headers.get("ms-azureml-model-error-statuscode", "")
            if wrapped.isdecimal() and int(wrapped) in _ERROR_STATUSES:
                self.status = int(wrapped)
        # Looking for the word first saves parsing every prediction twice.
        elif self.is_success and b'"_streamed_error"' in body and self.field("_streamed_error"):
            self.status = status_of_late_error(self.error_body())

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    def json(self, *required: str) -> Any:
        """The parsed body.

        Raises:
            Transient: It is cut short, or lacks one of the `required` keys.
        """
        try:
            body = orjson.loads(self.body)
        except orjson.JSONDecodeError:
            raise Transient(
                f"The reply of {self.host} is not valid JSON: it may be cut short, or hold NaN.",
            ) from None
        fields = body if isinstance(body, dict) else {}
        if any(fields.get(key) is None for key in required):
            event = f"{self.host} answered {self.status} with no {' and '.join(required)}"
            raise Transient(describe(event, fields, self.secrets, self.headers))
        return body

    def error_body(self) -> Any:
        """The body of a failure, as parsed JSON or else as text. A web page counts as empty."""
        try:
            return orjson.loads(self.body)
        except orjson.JSONDecodeError:
            is_web_page = self.body.lstrip().startswith(b"<")
            return "" if is_web_page else self.body.decode(errors="replace")

    def field(self, name: str) -> Any:
        """A field of a failure's body, or None."""
        body = self.error_body()
        return body.get(name) if isinstance(body, dict) else None

    def describe(self) -> str:
        """The status and the server's words, without advice."""
        event = f"{self.host} answered {self.status}"
        return describe(event, self.error_body(), self.secrets, self.headers)

    def failure(self) -> BackendError:
        """The error that this reply's status stands for."""
        body = self.error_body() or self.headers.get("ms-azureml-model-error-reason", "")
        wait = retry_after(self.headers)
        return from_status(self.host, self.status, body, wait, self.secrets, self.headers)
