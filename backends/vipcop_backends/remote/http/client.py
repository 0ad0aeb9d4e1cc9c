"""Sending one request. Waiting, timing out and retrying are the runtime's."""

import os
import ssl
from collections.abc import Collection, Mapping
from functools import cache
from typing import Self
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from yarl import URL

from vipcop_backends.remote.http.address import host_of, is_loopback
from vipcop_backends.remote.http.bodies import AtOnce
from vipcop_backends.remote.http.failures import broken, unreachable
from vipcop_backends.remote.http.response import Response, secrets_of
from vipcop_remote.backend import BYTES_SENT
from vipcop_remote.errors import BackendError, Fatal

CONNECT_TIMEOUT = 10.0
KEEP_ALIVE = 3.0  # under the usual 5 s of servers: a request on a closing connection would count as billed
LONGEST_HEADER = 65_536

_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip, deflate", "User-Agent": "vipcop-remote"}


class Client:
    """Connections for one event loop. It sends only the headers given with each request, and keeps no cookies."""

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=["Content-Type"],  # storage refuses one that its URL was not signed for
            middlewares=[_once],
            max_line_size=LONGEST_HEADER,
            max_field_size=LONGEST_HEADER,
        )
        self._proxy = cache(_proxy)  # aiohttp's own look-up would also send a password from ~/.netrc
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def send(
        self,
        method: str,
        url: URL,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        allow: Collection[int] = (),
        follow_redirects: bool = False,
        secrets: Collection[str] = (),
    ) -> Response:
        """The response, if its status is a success or in `allow`. Anything else raises a `BackendError`.

        `secrets` are keys in the body. Like those in the URL and the headers, no message repeats them.
        """
        headers = {**_HEADERS, **(headers or {})}
        try:
            async with self._session.request(
                method,
                url,
                data=body and AtOnce(body),
                headers=headers,
                allow_redirects=follow_redirects,
                timeout=aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT),
                proxy=self._proxy(url.scheme, host_of(url), url.host),
                ssl=_trust() if url.scheme == "https" else True,
            ) as reply:
                secrets = [*secrets, *secrets_of(url.raw_query_string, headers)]
                response = Response(host_of(url), reply.status, reply.headers, await reply.read(), secrets)
        except aiohttp.ClientError as error:
            raise _as_ours(url, error) from None
        BYTES_SENT.get([]).append(int(reply.request_info.headers.get("content-length", 0)))
        if not response.is_success and response.status not in allow:
            raise response.failure()
        return response


async def _once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """On seeing its own errors, aiohttp would repeat a GET, PUT or DELETE behind the runtime's back."""
    try:
        return await send(request)
    except aiohttp.ClientError as error:
        raise _as_ours(request.url, error) from None


def _as_ours(url: URL, error: aiohttp.ClientError) -> BackendError:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return unreachable(host_of(url), OSError(f"the proxy answered {error.status}"))
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return unreachable(host_of(url), error)
    return broken(host_of(url), error)


def _proxy(scheme: str, authority: str, host: str) -> str | None:
    """The environment's, but never for this machine: a proxy must not see a token that is meant for it."""
    proxies = {} if is_loopback(host) or proxy_bypass(authority) else getproxies()
    if not (proxy := proxies.get(scheme) or proxies.get("all")):
        return None
    if "://" in proxy and not proxy.startswith(("http://", "https://")):
        raise Fatal(
            f"The environment's proxy for {authority} is not an HTTP one, which is the only kind.", billed=False
        )
    return proxy if "://" in proxy else f"http://{proxy}"


@cache
def _trust() -> ssl.SSLContext:
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    return ssl.create_default_context(cafile=file or (None if folder else certifi.where()), capath=folder or None)
