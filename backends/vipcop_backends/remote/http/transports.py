"""The httpx transports that carry requests: our own, or one that the user passed."""

import asyncio
import os
import ssl
import threading
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import certifi
import httpx

from vipcop_backends.remote.http.address import host_of, is_loopback
from vipcop_backends.remote.http.headers import NOT_STORED as NOT_STORED
from vipcop_remote.errors import Fatal, InputError

# Seconds. Servers usually close an idle connection after 5, and a request that is sent on a
# closing connection has to be counted as billed.
KEEP_ALIVE = 3.0

# Bytes, once decompressed. Far more than any prediction, and less than a machine's memory.
LARGEST_REPLY = 2**30

Received = tuple[httpx.Response, bytes]

_LOOP_LOCK = threading.Lock()


class DefaultTransports:
    """Our own connections, for one event loop.

    Each request borrows a transport that holds a single connection. One shared transport would
    scan all its connections for every request, which takes most of the CPU at high concurrency.
    """

    def __init__(self) -> None:
        self._idle: dict[tuple[str, bytes], list[httpx.AsyncHTTPTransport]] = defaultdict(list)
        self._all: list[httpx.AsyncHTTPTransport] = []

    async def send(self, request: httpx.Request) -> Received:
        idle = self._idle[request.url.scheme, request.url.netloc]
        transport = idle.pop() if idle else self._create(request.url)
        try:
            return await _round_trip(transport, request)
        finally:
            idle.append(transport)

    async def close(self) -> None:
        for transport in self._all:
            await transport.aclose()

    def _create(self, url: httpx.URL) -> httpx.AsyncHTTPTransport:
        # Loading the authorities takes tens of milliseconds, and plain HTTP needs none.
        tls = _tls_context() if url.scheme == "https" else _unused_tls_context()
        limits = httpx.Limits(keepalive_expiry=KEEP_ALIVE)
        try:
            transport = httpx.AsyncHTTPTransport(tls, limits=limits, proxy=_proxy_for(url))
        except (ValueError, ImportError, httpx.InvalidURL):
            # The error's own words could hold the proxy's password.
            raise Fatal(
                f"The environment's proxy for {host_of(url)} cannot be used. "
                "It must be an HTTP one, or a SOCKS5 one with httpx[socks] installed.",
                billed=False,
            ) from None
        self._all.append(transport)
        return transport


class UserTransport:
    """A transport that was passed as `transport=`. It is the user's, so it is never closed here.

    A transport keeps connections, and a connection works only on the event loop that opened it.
    But `optimize` and each later `predict` run on loops of their own, perhaps at the same time.
    So all its requests are handed to one background loop, which lasts as long as the process.

    Raises:
        InputError: It is not an async httpx transport, or it is a recipe's `NOT_STORED`.
    """

    def __init__(self, transport: object) -> None:
        if transport == NOT_STORED:
            raise _transport_needed()
        if not isinstance(transport, httpx.AsyncBaseTransport):
            raise InputError(
                "transport must be an async httpx transport, such as httpx.AsyncHTTPTransport(), "
                f"and this is of type {type(transport).__name__}."
            )
        self._transport = transport
        self.is_in_process = isinstance(transport, httpx.MockTransport | httpx.ASGITransport)
        """Whether it answers by itself, in place of the service at the URL."""

    async def send(self, request: httpx.Request) -> Received:
        sending = _round_trip(self._transport, request)
        if self.is_in_process:  # it has no connections, and may share state with the caller's loop
            return await sending
        with _LOOP_LOCK:
            loop = _background_loop(os.getpid())
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(sending, loop))

    async def close(self) -> None:
        """Leave it open for its next use."""

    def __deepcopy__(self, memo: object) -> "UserTransport":
        return self  # scikit-learn's `clone` copies a backend, and sockets cannot be copied

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("A backend with a transport cannot be pickled")


def identity_parts(transport: UserTransport | None) -> list[str]:
    """What a transport adds to a model's identity.

    A proxy or a certificate leads to the same model. A mock does not, and its answers must never
    be reused for the real service.
    """
    return ["answered in this process"] if transport and transport.is_in_process else []


def require_same_route(recipe: Mapping[str, Any], transport: UserTransport | None) -> None:
    """Refuse to continue without a transport if the run with this recipe used one."""
    if recipe.get("transport") and transport is None:
        raise _transport_needed()


def _transport_needed() -> InputError:
    return InputError(
        "This run's requests went through a transport, which is not stored. "
        "Pass it again from Python, as backend=connect(..., transport=...). "
        "To connect directly, pass transport=httpx.AsyncHTTPTransport()."
    )


async def _round_trip(transport: httpx.AsyncBaseTransport, request: httpx.Request) -> Received:
    """Send a request, and read the whole reply."""
    response = await transport.handle_async_request(request)
    body = bytearray()
    try:
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > LARGEST_REPLY:
                raise Fatal(f"The reply of {host_of(request.url)} is over {LARGEST_REPLY:,} bytes.")
    finally:
        await response.aclose()
    return response, bytes(body)


@cache
def _background_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """One loop for each process, because a forked child does not inherit the thread."""
    loop = asyncio.new_event_loop()
    loop.set_debug(False)  # in debug mode, the user could not close a transport from their thread
    threading.Thread(target=loop.run_forever, name="vipcop-transport", daemon=True).start()
    return loop


def _proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    """The environment's proxy. Loopback has none: a proxy must not see this machine's token."""
    if is_loopback(url.host) or proxy_bypass(host_of(url)):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy:
        return None
    if proxy.startswith("https://"):
        return httpx.Proxy(proxy, ssl_context=_tls_context())
    return httpx.Proxy(proxy if "://" in proxy else f"http://{proxy}")


def _tls_context() -> ssl.SSLContext:
    """Trusts the authorities that the environment names, or else certifi's."""
    file = os.environ.get("SSL_CERT_FILE") or None
    folder = os.environ.get("SSL_CERT_DIR") or None
    try:
        return _load_authorities(file if file or folder else certifi.where(), folder)
    except OSError as error:
        message = f"The certificates in SSL_CERT_FILE cannot be loaded: {error}."
        raise Fatal(message, billed=False) from None


@cache
def _load_authorities(file: str | None, folder: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=file, capath=folder)


@cache
def _unused_tls_context() -> ssl.SSLContext:
    """httpx wants a context even for plain HTTP. This one trusts nobody."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
