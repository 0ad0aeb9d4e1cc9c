"""Sending one request. The runtime does the waiting, the timing out and the retrying."""

import logging
import warnings
from collections.abc import Collection, Mapping
from contextvars import ContextVar
from functools import lru_cache
from typing import Self

import httpx

from vipcop_backends.remote.http.address import host_of
from vipcop_backends.remote.http.failures import from_transport_error
from vipcop_backends.remote.http.response import Response, secrets_of
from vipcop_backends.remote.http.retirement import retirement_notice
from vipcop_backends.remote.http.transports import DefaultTransports, UserTransport
from vipcop_remote.backend import BYTES_SENT
from vipcop_remote.core.credentials import hide
from vipcop_remote.errors import Transient, VipcopWarning

CONNECT_TIMEOUT = 10.0  # seconds; a host that is silent for so long is down, and nothing is billed
MAX_REDIRECTS = 10  # for a download; more than this is a loop

_PARQUET = "application/vnd.apache.parquet"
_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "gzip, deflate",
    "User-Agent": "vipcop-remote",
}

# These loggers print URLs and headers, which hold keys. They are silenced for our requests only.
_LOGGERS = (
    "httpx",
    "httpcore.connection",
    "httpcore.http11",
    "httpcore.http2",
    "httpcore.proxy",
    "httpcore.socks",
    "hpack.hpack",
    "hpack.table",
)
_IS_SENDING: ContextVar[bool] = ContextVar("is_sending", default=False)
for _name in _LOGGERS:
    logging.getLogger(_name).addFilter(lambda record: not _IS_SENDING.get())

# Parsing a URL is slow, and most requests go to the same few.
_parse_url = lru_cache(maxsize=256)(httpx.URL)


class Client:
    """Sends requests on one event loop, with only the headers that it is given.

    It talks to httpx's transports and not to an `httpx.AsyncClient`. So there are no cookies,
    no `.netrc`, no redirects and no retries, and each request takes less CPU.

    Args:
        transport: The user's transport. By default, the client opens its own connections.
    """

    def __init__(self, transport: UserTransport | None = None) -> None:
        self._transport = transport or DefaultTransports()
        self._has_warned = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    async def send(
        self,
        method: str,
        url: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        allow: Collection[int] = (),
        secrets: Collection[str] = (),
        silence: float | None = None,
    ) -> Response:
        """Send one request, once.

        Args:
            allow: Statuses that are returned although they are not a success.
            secrets: Keys besides those that the URL and the headers name as such. No message
                repeats any of them.
            silence: The seconds without a byte after which the reply counts as lost.

        Raises:
            BackendError: The request failed, or its status is neither a success nor allowed.
        """
        request = _build_request(method, url, body, headers or {}, silence)
        host = host_of(request.url)
        secrets = [*secrets, *secrets_of(request.url.query.decode(), headers or {})]
        sending = _IS_SENDING.set(True)
        try:
            reply, content = await self._transport.send(request)
        except (httpx.RequestError, OSError) as error:  # httpx lets some TLS errors through
            raise from_transport_error(host, error, secrets) from None
        finally:
            _IS_SENDING.reset(sending)
        BYTES_SENT.get([]).append(len(body or b""))
        response = Response(host, reply.status_code, reply.headers, content, secrets)
        self._warn_if_retiring(response)
        if not response.is_success and response.status not in allow:
            raise response.failure()
        return response

    async def download(self, url: str) -> Response:
        """GET a signed URL. The request carries no token and no data, so it may be redirected."""
        for _ in range(MAX_REDIRECTS):
            response = await self.send("GET", url, allow=(301, 302, 303, 307, 308))
            if response.is_success:
                return response
            url = str(httpx.URL(url).join(response.headers.get("location", "")))
        raise Transient(f"{response.host} redirected a download {MAX_REDIRECTS} times.")

    def _warn_if_retiring(self, response: Response) -> None:
        notice = not self._has_warned and retirement_notice(response.host, response.headers)
        if notice:
            self._has_warned = True
            warnings.warn(hide(notice, response.secrets), VipcopWarning, stacklevel=1)


def multipart(
    fields: Mapping[str, bytes],
    files: Mapping[str, bytes],
) -> tuple[bytes, dict[str, str]]:
    """A multipart body of text fields and Parquet files, and its `Content-Type` header.

    The body is joined here. Left to httpx, it would be written in many small pieces.
    """
    parts = {name: (f"{name}.parquet", data, _PARQUET) for name, data in files.items()}
    form = httpx.Request("POST", "", data=fields, files=parts)
    return form.read(), {"Content-Type": form.headers["Content-Type"]}


def _build_request(
    method: str,
    url: str,
    body: bytes | None,
    headers: Mapping[str, str],
    silence: float | None,
) -> httpx.Request:
    given = {name.lower() for name in headers}
    defaults = {name: value for name, value in _HEADERS.items() if name.lower() not in given}
    extensions = {"timeout": {"connect": CONNECT_TIMEOUT, "read": silence}}
    try:
        return httpx.Request(
            method,
            _parse_url(url),
            content=body,
            headers={**defaults, **headers},
            extensions=extensions,
        )
    except httpx.InvalidURL:
        raise Transient("The service gave a URL that is not valid.", billed=False) from None
