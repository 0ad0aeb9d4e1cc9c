"""What an HTTP failure means for a run: wait, retry, skip or stop."""

import re
import ssl
import time
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from vipcop_backends.remote.http.messages import describe, error_code, safe_message
from vipcop_remote.core.credentials import hide
from vipcop_remote.errors import (
    BackendError,
    Fatal,
    QuotaSpent,
    Throttled,
    TimedOut,
    TooLarge,
    Transient,
    model_failure,
    redacted,
)

LONGEST_PAUSE = 3600  # seconds in the vendor's longest rate window; a longer wait is a quota
SHORT_PAUSE = 300  # seconds; waiting so long is less trouble than resuming
_TIMEOUTS = (408, 504, 524)  # 524 is Cloudflare's
_LONGEST_WAIT_SHOWN = 1e9  # seconds; a larger number could overflow a date
_CLOCK_TOLERANCE = 2  # seconds; HTTP dates are whole seconds, and take time to arrive

_REFUSED_CERTIFICATE = re.compile(r"ALERT_(\w*CERTIFICATE|UNKNOWN_CA)")


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The `Retry-After` header in seconds, or None if there is no valid one.

    A date is measured against the server's own clock, if that differs from ours.
    """
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    retry_date = parsedate_tz(value)
    if retry_date is None:
        return None
    now = time.time()
    server_date = parsedate_tz(headers.get("date", ""))
    if server_date and abs(mktime_tz(server_date) - now) > _CLOCK_TOLERANCE:
        now = mktime_tz(server_date)
    return max(0.0, mktime_tz(retry_date) - now)


def from_status(
    source: str,
    status: int,
    body: Any,
    wait: float | None = None,
    secrets: Collection[str] = (),
    headers: Mapping[str, str] | None = None,
) -> BackendError:
    """The error for a reply whose status is not a success.

    Args:
        source: The host or model that answered.
        body: The reply, as parsed JSON or as text.
        wait: Its `Retry-After`, in seconds.
        secrets: The request's keys, which the message must not repeat.
        headers: The reply's, which may hold a trace id.

    Example:
        >>> from_status("models.example", 429, "Slow down", wait=2)
        Throttled('models.example answered 429: Slow down.')
    """
    message = describe(f"{source} answered {status}", body, secrets, headers)
    code = error_code(body)
    words = safe_message(body, secrets)
    is_long_wait = wait is not None and wait > LONGEST_PAUSE
    # Gateways call their limits by the minute "quotas" too.
    is_short_wait = wait is not None and wait <= SHORT_PAUSE
    names_quota = code != "RATE_LIMIT_EXCEEDED" and re.search("(?i)quota|usage", f"{words} {code}")
    is_over_quota = status == 429 and names_quota and not is_short_wait

    if status == 402 or is_over_quota or (status in (429, 503) and is_long_wait):
        if wait and "reset" not in words.lower():
            reset = datetime.fromtimestamp(time.time() + min(wait, _LONGEST_WAIT_SHOWN), UTC)
            message += f" It resets at {reset:%Y-%m-%d %H:%M:%S} UTC."
        return QuotaSpent(message)
    if status == 429 or (status == 503 and code == "BUSY"):
        return Throttled(message, wait)
    if status in (401, 403):
        return Fatal(f"{message} The token is missing or was refused.", billed=False)
    if 300 <= status < 400:
        advice = "Redirects are not followed, since they would carry your data. Give the final URL."
        return Fatal(f"{message} {advice}")
    if status == 426:
        advice = "This client is too old for the service. Upgrade vipcop-remote."
        return Fatal(f"{message} {advice}", billed=False)
    if status in (404, 405, 410, 415, 501):
        return Fatal(f"{message} Check the URL: it does not take this request.")
    if status == 413:
        return TooLarge(message, billed=False, part="body")
    if status in _TIMEOUTS:
        return TimedOut(message, retry_after=None if is_long_wait else wait)
    if status >= 500 and status != 507:  # 507 says that memory ran out
        return Transient(message, retry_after=None if is_long_wait else wait)
    return model_failure(message)


def from_transport_error(
    source: str,
    error: Exception,
    secrets: Collection[str] = (),
) -> BackendError:
    """The error for a request that got no complete reply.

    It is free only if nothing was sent. A request that broke later may have been answered.
    """
    import httpx  # late, so that local models do not wait for this import

    cause = _root_cause(error)
    reason = redacted(hide(str(cause), secrets))
    if isinstance(error, httpx.ProxyError):
        return Transient(f"Cannot connect to {source}: the proxy answered {reason}.", billed=False)
    if isinstance(error, httpx.ConnectTimeout | httpx.PoolTimeout):
        return Transient(f"Cannot connect to {source}: timed out.", billed=False)
    if isinstance(error, httpx.ConnectError):
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
            return Fatal(f"Cannot connect to {source} securely: {reason}.", billed=False)
        if isinstance(cause, ConnectionRefusedError):
            reason = "connection refused"
        return Transient(
            f"Cannot connect to {source}: {reason or 'no reason given'}.",
            billed=False,
        )
    if isinstance(cause, ssl.SSLError) and _REFUSED_CERTIFICATE.search(reason):
        # With TLS 1.3, this refusal arrives only after the request has been sent.
        return Fatal(f"{source} needs a client certificate that it trusts: {reason}.")
    if isinstance(error, httpx.TimeoutException):
        return TimedOut(f"{source} was silent for too long ({type(error).__name__}).")
    return Transient(f"The connection to {source} broke ({type(error).__name__}).")


def _root_cause(error: BaseException) -> BaseException:
    """The TLS error behind `error`, or else the first error of its chain."""
    while not isinstance(error, ssl.SSLError):
        if isinstance(error, BaseExceptionGroup):  # one failure for each address of the host
            return error.exceptions[0]
        earlier = error.__cause__ or error.__context__
        # `SSLWantReadError` is a normal step of a handshake, and no failure.
        if earlier is None or isinstance(earlier, ssl.SSLWantReadError):
            break
        error = earlier
    return error
