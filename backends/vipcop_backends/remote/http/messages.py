"""What a server says about a failure, and how much of that is safe to repeat."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import orjson

from vipcop_remote.core.credentials import hide
from vipcop_remote.errors import redacted

# A message is cut in three steps. Each is far longer than the next, so that no key is cut in two
# and then missed.
_LENGTH_SEARCHED_FOR_KEYS = 50_000
_LENGTH_SEARCHED_FOR_DATA = 5_000
_LENGTH_KEPT = 200
_DEEPEST_MESSAGE = 5  # a gateway's envelope around a service's, with room to spare
_ERRORS_KEPT = 3  # of a list, which may have one for every cell

_MESSAGE_FIELDS = ("message", "detail", "error", "errors", "msg", "error_description", "title")
_TRACE_FIELDS = ("trace_id", "traceId", "request_id", "requestId")
_TRACE_HEADERS = ("x-trace-id", "sentry-trace", "x-request-id", "x-correlation-id")
_TRACE_ID = re.compile(r"[\w:/=-]{1,128}", re.ASCII)
_TRACE_IN_TEXT = re.compile(r"\s*Report trace ID: (?P<id>[\w-]+)\.?")  # tabpfn-client's wording

# Where a server starts to repeat the request: a bracket, "input=", or a run of numbers.
_ECHOED_DATA = re.compile(
    r"""[\[{].*|\binput(_value)?\b['"]?\s*[=:].*|(-?\d[\d.e+-]*\s*,\s*){3}.*""",
    re.DOTALL,
)


def describe(
    event: str,
    body: Any,
    secrets: Collection[str] = (),
    headers: Mapping[str, str] | None = None,
) -> str:
    """What happened, in the server's words, with the id that its operator will ask for.

    Example:
        >>> describe("The fit failed", {"error": {"message": "No GPU"}, "trace_id": "3373cc"})
        'The fit failed: No GPU. Trace id: 3373cc.'
    """
    words = safe_message(body, secrets).rstrip(".")
    message = f"{event}: {words}." if words else f"{event}."
    trace_id = _trace_id(body, headers or {})
    return f"{message} Trace id: {hide(trace_id, secrets)}." if trace_id else message


def safe_message(body: Any, secrets: Collection[str] = ()) -> str:
    """A server's own words, cut before any data that they repeat, and without keys.

    Example:
        >>> safe_message({"message": "Key hunter2 cannot read [1.5, 2.5]"}, ["hunter2"])
        'Key *** cannot read ...'
    """
    text = hide(_innermost_words(body)[:_LENGTH_SEARCHED_FOR_KEYS], secrets)
    text = redacted(text[:_LENGTH_SEARCHED_FOR_DATA])
    text = _ECHOED_DATA.sub("...", _TRACE_IN_TEXT.sub("", text))
    return " ".join(text.split())[:_LENGTH_KEPT]


def error_code(body: Any) -> str:
    """Prior Labs' code for the kind of failure, such as "BUSY", or "" if there is none."""
    return next(_text_fields(body, ["error_code"]), "")


def _innermost_words(body: Any, depth: int = 0) -> str:
    """The message in a body, however gateways have wrapped it. Other fields may hold data."""
    if depth > _DEEPEST_MESSAGE:
        return ""
    if isinstance(body, str) and body.startswith("{"):  # one service's reply, quoted by another
        with suppress(orjson.JSONDecodeError):
            body = orjson.loads(body)
    if isinstance(body, dict):
        found = (_innermost_words(body.get(name), depth + 1) for name in _MESSAGE_FIELDS)
        return next(filter(None, found), "")
    if isinstance(body, list):
        found = (_innermost_words(item, depth + 1) for item in body[:_ERRORS_KEPT])
        return "; ".join(filter(None, found))
    return body if isinstance(body, str) else ""


def _trace_id(body: Any, headers: Mapping[str, str]) -> str:
    candidates = list(_text_fields(body, _TRACE_FIELDS))
    if isinstance(body, str):
        candidates += _TRACE_IN_TEXT.findall(body)
    candidates += [headers.get(name, "") for name in _TRACE_HEADERS]
    return next(filter(_TRACE_ID.fullmatch, candidates), "")


def _text_fields(body: Any, names: Collection[str]) -> Iterator[str]:
    """The text under these names, in a body or in the error that it wraps."""
    if not isinstance(body, dict):
        return
    for level in (body, *map(body.get, _MESSAGE_FIELDS)):
        if isinstance(level, dict):
            yield from (level[name] for name in names if isinstance(level.get(name), str))
