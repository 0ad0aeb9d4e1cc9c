"""What an HTTP failure means for a run, and what of it is safe to repeat."""

import re
import ssl
import time
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from vipcop_remote.core.credentials import hide
from vipcop_remote.errors import (
    BackendError,
    Fatal,
    QuotaSpent,
    Throttled,
    TooLarge,
    Transient,
    model_failure,
    redacted,
)

LONGEST_PAUSE = 3600  # the vendor's longest rate window; a longer wait is a quota
_MESSAGE_LENGTH = 200
_LONGEST_SEARCHED = 50_000  # far past what is kept, so that no key is cut in two and then missed
_ECHO = re.compile(r"""[\[{].*|\binput(_value)?\b['"]?\s*[=:].*|(-?\d[\d.e+-]*\s*,\s*){3}.*""", re.DOTALL)


def safe_message(body: Any, secrets: Collection[str] = ()) -> str:
    """A server's own words, cut before any data that they echo, and without tokens or signed URLs."""
    if isinstance(body, dict):
        body = body.get("message") or body.get("detail") or body.get("error") or ""
    if isinstance(body, list):  # validation errors, each with the offending input beside its message
        body = "; ".join(str(item.get("msg", "")) for item in body[:3] if isinstance(item, dict))
    text = hide(str(body)[:_LONGEST_SEARCHED], secrets)
    text = _ECHO.sub("...", redacted(text[:5000]))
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


def from_status(
    who: str, status: int, body: Any, wait: float | None = None, secrets: Collection[str] = ()
) -> BackendError:
    words = safe_message(body, secrets)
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


def unreachable(who: str, error: BaseException) -> BackendError:
    """No connection was made, so nothing was billed."""
    while (deeper := error.__cause__ or error.__context__) and not isinstance(error, ssl.SSLError):
        error = deeper
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
        return Fatal(f"Cannot connect to {who} securely: {redacted(str(error))}.", billed=False)
    reason = "connection refused" if isinstance(error, ConnectionRefusedError) else redacted(str(error))
    return Transient(f"Cannot connect to {who}: {reason or 'timed out'}.", billed=False)


def broken(who: str, error: Exception) -> BackendError:
    return Transient(f"The connection to {who} broke ({type(error).__name__}).")
