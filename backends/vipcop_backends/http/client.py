"""Sending one request. Waiting, timing out and retrying are the runtime's."""

import logging
import ssl
from collections import defaultdict
from collections.abc import Collection
from contextvars import ContextVar
from functools import cache
from typing import Any, Self

import httpx
import orjson

from vipcop_backends.http.address import is_loopback
from vipcop_backends.http.failures import from_response, from_transport, safe_message
from vipcop_remote.backend import BYTES_SENT
from vipcop_remote.errors import Transient

CONNECT_TIMEOUT = 10.0
KEEP_ALIVE = 3.0  # under the usual 5 s of servers: a request on a closing connection would count as billed

_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip, deflate", "User-Agent": "vipcop-remote"}
_ours: ContextVar[bool] = ContextVar("ours", default=False)
logging.getLogger("httpx").addFilter(lambda _: not _ours.get())  # httpx logs every URL, signed ones included


@cache
def _trust() -> ssl.SSLContext:
    return httpx.create_ssl_context()


class Client:
    """Connections for one event loop. It sends only the headers given with each request, and follows no redirect.

    Each request borrows a client that holds one connection, because httpx's own pool takes time that grows with
    the square of the connections in it.
    """

    def __init__(self) -> None:
        self._idle: dict[bytes, list[httpx.AsyncClient]] = defaultdict(list)
        self._all: list[httpx.AsyncClient] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for client in self._all:
            await client.aclose()

    async def send(
        self,
        method: str,
        url: httpx.URL,
        *,
        allow: Collection[int] = (),
        follow_redirects: bool = False,
        **content: Any,
    ) -> httpx.Response:
        """The response, if its status is a success or in `allow`. Anything else raises a `BackendError`."""
        idle, who = self._idle[url.netloc], url.netloc.decode()
        headers, seconds = _HEADERS | (content.pop("headers", None) or {}), content.pop("timeout", None)
        limits = {"connect": CONNECT_TIMEOUT, "read": seconds, "write": seconds}
        request = httpx.Request(method, url, headers=headers, extensions={"timeout": limits}, **content)
        client = idle.pop() if idle else self._new(url)
        mark = _ours.set(True)
        try:
            response = await client.send(request, follow_redirects=follow_redirects)
            BYTES_SENT.get([]).append(int(response.request.headers.get("content-length", 0)))
        except httpx.RequestError as error:
            raise from_transport(who, error) from None
        finally:
            _ours.reset(mark)
            idle.append(client)
        if not response.is_success and response.status_code not in allow:
            raise from_response(who, response)
        return response

    def _new(self, url: httpx.URL) -> httpx.AsyncClient:
        client = httpx.AsyncClient(
            verify=_trust(),
            limits=httpx.Limits(keepalive_expiry=KEEP_ALIVE),
            trust_env=not is_loopback(url.host),  # a proxy must not see a token meant for this machine
        )
        self._all.append(client)
        return client


def read_json(response: httpx.Response, *needed: str) -> Any:
    """A reply's JSON. A fault if it is cut short, holds an error in spite of its status, or lacks a `needed` key."""
    who = response.url.netloc.decode()
    try:
        body = orjson.loads(response.content)
    except orjson.JSONDecodeError:
        raise Transient(f"The reply of {who} is not valid JSON: it may be cut short, or hold NaN.") from None
    fields = body if isinstance(body, dict) else {}
    if fields.get("_streamed_error") or any(fields.get(key) is None for key in needed):
        secret = response.request.headers.get("authorization", "").removeprefix("Bearer ")
        words = safe_message(fields, secret) or f"no {' and '.join(needed)}"
        raise Transient(f"{who} answered {response.status_code} with an error: {words.rstrip('.')}.")
    return body
