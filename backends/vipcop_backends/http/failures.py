"""What an HTTP failure means for a run, and what of it is safe to repeat."""

import re
import ssl
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NoReturn

import httpx
import orjson

from vipcop_remote.errors import (
    BackendError,
    Fatal,
    QuotaSpent,
    Throttled,
    TooLarge,
    Transient,
    model_failure,
    without_secrets,
)

LONGEST_PAUSE = 3600  # the vendor's longest rate window; a longer wait is a quota
_MESSAGE_LENGTH = 200
_ECHO = re.compile(r"""[\[{].*|\binput(_value)?\b['"]?\s*[=:].*|(-?\d[\d.e+-]*\s*,\s*){3}.*""", re.DOTALL)


def safe_message(body: Any, secret: str = "") -> str:
    """A server's own words, cut before any data that they echo, and without tokens or signed URLs."""
    if isinstance(body, dict):
        body = body.get("message") or body.get("detail") or body.get("error") or ""
    if isinstance(body, list):  # validation errors, each with the offending input beside its message
        body = "; ".join(str(item.get("msg", "")) for item in body[:3] if isinstance(item, dict))
    text = str(body).replace(secret, "***") if secret else str(body)
    text = _ECHO.sub("...", without_secrets(text[:5000]))
    return " ".join(text.split())[:_MESSAGE_LENGTH]


def retry_after(headers: Mapping[str, str]) -> float | None:
    """`Retry-After` in seconds. A date is measured against the server's own clock, where it gives that."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    then, now = parsedate_tz(value), parsedate_tz(headers.get("date", ""))
    if then is None:
        return None
    skewed = now and abs(mktime_tz(now) - time.time()) > 2
    return max(0.0, mktime_tz(then) - (mktime_tz(now) if now and skewed else time.time()))


def from_status(who: str, status: int, body: Any, wait: float | None = None, secret: str = "") -> BackendError:
    words = safe_message(body, secret)
    code = str(body.get("error_code", "")) if isinstance(body, dict) else ""
    message = f"{who} answered {status}" + (f": {words.rstrip('.')}." if words else ".")
    long_wait = wait is not None and wait > LONGEST_PAUSE
    quota = code != "RATE_LIMIT_EXCEEDED" and re.search("(?i)quota|usage", f"{words} {code}")
    if status == 402 or (status == 429 and quota) or (status in (429, 503) and long_wait):
        if wait and "reset" not in words.lower():
            reset = datetime.fromtimestamp(time.time() + min(wait, 1e9), UTC)
            message += f" It resets at {reset:%Y-%m-%d %H:%M:%S} UTC."
        return QuotaSpent(message)
    if status == 429 or (status == 503 and code == "BUSY"):
        return Throttled(message, wait)
    if status in (401, 403):
        return Fatal(f"{message} The token is missing or was refused.", billed=False)
    if 300 <= status < 400:
        return Fatal(f"{message} Redirects are not followed, since they would carry your data. Give the final URL.")
    if status in (404, 405, 410, 415, 426, 501):
        return Fatal(f"{message} Check the URL: it does not take this request.")
    if status == 413:
        return TooLarge(f"{message} Lower max_rows or max_columns.")
    if status == 408 or (status >= 500 and status != 507):
        return Transient(message, retry_after=None if long_wait else wait)
    return model_failure(message)


def from_response(who: str, response: httpx.Response) -> BackendError:
    try:
        body = orjson.loads(response.content)
    except orjson.JSONDecodeError:
        body = "" if response.text.lstrip().startswith("<") else response.text
    secret = response.request.headers.get("authorization", "").removeprefix("Bearer ")
    return from_status(who, response.status_code, body, retry_after(response.headers), secret)


def from_transport(who: str, error: httpx.RequestError) -> BackendError:
    cause: BaseException = error
    while (deeper := cause.__cause__ or cause.__context__) and not isinstance(cause, ssl.SSLError):
        cause = deeper
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
            return Fatal(f"Cannot connect to {who} securely: {cause}.", billed=False)
        reason = "connection refused" if isinstance(cause, ConnectionRefusedError) else str(error) or "timed out"
        return Transient(f"Cannot connect to {who}: {reason}.", billed=False)
    return Transient(f"The connection to {who} broke ({type(error).__name__}).")


def raise_as_ours(error: Exception, who: str) -> NoReturn:
    """Re-raise what a user's function or a vendor's estimator raised, as the right kind if it is an HTTP failure."""
    if isinstance(error, httpx.HTTPStatusError):
        raise from_response(who, error.response) from None
    if isinstance(error, httpx.RequestError):
        raise from_transport(who, error) from None
    if found := re.search(r"\[HTTP (\d{3})\] (.*)", str(error), re.DOTALL):  # all that tabpfn-client lets out
        raise from_status(who, int(found[1]), found[2]) from None
    raise error
