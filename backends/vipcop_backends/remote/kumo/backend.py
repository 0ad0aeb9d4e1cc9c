"""`kumo`: NVIDIA's Kumo Tabular as a backend, on NVIDIA's service or in a container."""

import copy
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import httpx

from vipcop_backends.remote.http.address import Address
from vipcop_backends.remote.http.client import Client
from vipcop_backends.remote.http.transports import (
    NOT_STORED,
    UserTransport,
    identity_parts,
    require_same_route,
)
from vipcop_backends.remote.kumo import envelope
from vipcop_backends.remote.wire import JSON, RequestEncoder
from vipcop_remote.backend import Backend, Call, Card, Limits, Request
from vipcop_remote.core.context import Floats, Task, digest
from vipcop_remote.errors import InputError

VENDOR_URL = "https://ai.api.nvidia.com"
HOSTED_ROUTE = "/v1/structured-data/nvidia/kumo-tabular/predictions"
CONTAINER_ROUTE = "/v1/predictions"
KEY_VARIABLE = "NVIDIA_API_KEY"


class Kumo(Backend):
    """NVIDIA's Kumo Tabular. It is sent numbers alone.

    Args:
        url: Where a container listens, such as "http://localhost:8000". By default, NVIDIA's
            service. A gateway to that service is known by its route, which starts with
            `/v1/structured-data/nvidia/kumo-tabular`.
        token: The key. For NVIDIA's service it is `NVIDIA_API_KEY` by default. A container is
            never sent that variable.
        insecure: Allow the key over plain HTTP beyond this machine.
        headers: Sent with every request. They are never stored or shown.
        transport: An async httpx transport for every request. It is never closed or stored.

    Raises:
        InputError: NVIDIA's service is to be called without a key, or an option is not valid.

    Example:
        >>> Kumo(url="http://localhost:8000").name
        'Kumo Tabular at localhost:8000'
    """

    concurrency = 4
    card = Card(licence="OpenMDW-1.1")
    roomy = True  # a container is the user's own GPU, and NVIDIA states no price by size
    # The defaults of NVIDIA's server. It has no known limit on columns or classes.
    limits = Limits(rows=10_000, queries=10_000, bytes=30 * 2**20)

    def __init__(
        self,
        *,
        url: str | None = None,
        token: str | None = None,
        insecure: bool = False,
        headers: Mapping[str, str] | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._transport = None if transport is None else UserTransport(transport)
        whole_url = _with_route(url or VENDOR_URL)
        is_hosted = whole_url.endswith(HOSTED_ROUTE)
        if not is_hosted:
            token = token or ""
        self._address = Address(whole_url, token, KEY_VARIABLE, insecure, headers)
        self._headers = self._address.headers | JSON
        if "Authorization" in self._headers and not is_hosted:
            # NVIDIA's client sends a container's key under this name.
            self._headers["X-API-Key"] = self._headers.pop("Authorization").removeprefix("Bearer ")
        if is_hosted and not self._address.headers:
            raise InputError(
                f"The kumo backend needs your API key. Set {KEY_VARIABLE}, or pass token=. "
                "For a container, give its address as url=."
            )
        self.host = self._address.host
        self.token_variable = self._address.token_variable

        options = {
            "url": url and self._address.shown,
            "insecure": insecure,
            "transport": self._transport and NOT_STORED,
        }
        self._options = {name: value for name, value in options.items() if value}

        # These are set on the copy that `open` gives.
        self._client: Client
        self._encoder: RequestEncoder

    @property
    def name(self) -> str:
        return f"Kumo Tabular at {self.host}"

    @property
    def identity(self) -> str:
        route = [*identity_parts(self._transport), *self._address.identity_parts]
        return digest(self._address.shown, envelope.MODEL, *route)

    @property
    def recipe(self) -> dict[str, Any]:
        return {"backend": "kumo"} | self._options | self._address.stored_options

    def pinned(self, recipe: dict[str, Any]) -> Backend:
        if recipe.get("backend") == "kumo":
            require_same_route(recipe, self._transport)
        return self

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        opened = copy.copy(self)
        async with Client(self._transport) as client:
            opened._client = client
            opened._encoder = RequestEncoder()
            yield opened

    async def predict(self, request: Request) -> Floats:
        def encode() -> bytes:
            queries = self._encoder.queries(request, lambda _: envelope.encode_queries(request))
            return envelope.encode(request, queries)

        response = await self._client.send(
            "POST",
            self._address.shown,
            await self._encoder.in_thread(encode),
            self._headers,
            allow=envelope.BAD_INPUT,
            secrets=self._address.secrets,
        )
        if not response.is_success:
            raise envelope.refusal(response)
        return envelope.read_answer(response, request)

    def body_bytes(self, request: Request) -> int:
        return len(envelope.encode(request, envelope.encode_queries(request)))


def _with_route(url: str) -> str:
    """The URL to post to, from a server's address with as much of the route as the user gave.

    Example:
        >>> _with_route("http://localhost:8000/v1/")
        'http://localhost:8000/v1/predictions'
    """
    if "?" in url or "#" in url:
        raise InputError("The url of kumo takes no query. Give a key as token= or in headers=.")
    url = url.rstrip("/")
    if url == VENDOR_URL:
        return url + HOSTED_ROUTE
    if url.endswith(("/v1", "/kumo-tabular")):
        return url + "/predictions"
    return url if url.endswith("/predictions") else url + CONTAINER_ROUTE
