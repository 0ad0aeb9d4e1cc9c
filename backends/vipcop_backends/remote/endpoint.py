"""A URL as a backend: one POST holds the context and the queries."""

import asyncio
import copy
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import httpx
import orjson

from vipcop_backends.remote.extras import Extras, Variant
from vipcop_backends.remote.http.address import Address
from vipcop_backends.remote.http.client import Client, multipart
from vipcop_backends.remote.http.response import Response
from vipcop_backends.remote.http.transports import (
    NOT_STORED,
    UserTransport,
    identity_parts,
    require_same_route,
)
from vipcop_backends.remote.protocols import choose_protocol
from vipcop_backends.remote.wire import (
    JSON,
    RequestEncoder,
    get_path,
    model_config,
    read_prediction,
    to_json,
    to_parquet,
)
from vipcop_remote.backend import Backend, Call, Card, Limits, Reply, Request
from vipcop_remote.core.context import Floats, Task, digest
from vipcop_remote.core.credentials import (
    SHORTEST_KEY,
    hide,
    is_secret_name,
    stored_form,
    without_credentials,
)
from vipcop_remote.errors import Fatal, InputError, Transient

PROBE_TIMEOUT = 3.0  # seconds; the probe is optional, so it must not hold up a run
PROBE_ATTEMPTS = 3  # with the pause, enough for a server that is just starting
PROBE_PAUSE = 0.3

_ANY_STATUS = range(1000)
_KEEP_FIT = "fit_with_cache"
_GATEWAY_ERRORS = (502, 503, 504)
_VERSION_FIELDS = ("model", "tabpfn_config.model_path", "package_version")  # in `metadata`


class Endpoint(Backend):
    """A model behind a URL. `connect(url, ...)` builds it.

    By default it speaks the protocol of a self-hosted TabPFN container, as `vipcop serve` does.

    Args:
        url: Where to POST.
        token: Sent as a bearer token. By default, `VIPCOP_ENDPOINT_TOKEN`.
        protocol: "tabpfn", "azure", "tabctx", or a mapping of field names.
        payload: "json" or "parquet". By default JSON, and Parquet for `vipcop serve`.
        version: The `model_version` to ask a TabPFN container for.
        n_estimators: The ensemble size to ask for.
        config: Further entries of `tabpfn_config`.
        headers: Further headers, such as a gateway's key. They are never stored or shown.
        insecure: Allow a token or headers over plain HTTP beyond this machine.
        transport: An async httpx transport for every request. It is never closed or stored.

    Raises:
        InputError: The URL, the token or an option is not valid.

    Example:
        >>> Endpoint("https://models.example/predict?key=abc", version="v2").name
        'v2 at https://models.example/predict'
    """

    concurrency = 4

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        protocol: str | Mapping[str, Any] = "tabpfn",
        payload: str | None = None,
        version: str | None = None,
        n_estimators: int | None = None,
        config: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        insecure: bool = False,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self.address = Address(url, token, "VIPCOP_ENDPOINT_TOKEN", insecure, headers)
        self.host = self.address.host
        self.token_variable = self.address.token_variable
        self._transport = None if transport is None else UserTransport(transport)

        self._protocol = choose_protocol(protocol)
        if payload not in (None, "json", "parquet"):
            raise InputError(f"payload must be 'json' or 'parquet', not {payload!r}.")
        has_tabpfn_options = version or n_estimators or config or payload == "parquet"
        if has_tabpfn_options and not self._protocol.tabpfn:
            raise InputError(
                "version, n_estimators, config and Parquet belong to the TabPFN protocols. Use `extra`.",
            )
        if version:
            extra = {**self._protocol.extra, "model_version": version}
            self._protocol = replace(self._protocol, extra=extra)
        self._payload = payload
        self._config = model_config(config, n_estimators)
        self.card = Card(version, self._config.get("n_estimators"))
        self.has_quantiles = self._protocol.tabpfn
        self._keys_in_body = {
            name: value
            for name, value in self._protocol.extra.items()
            if isinstance(value, str) and is_secret_name(name)
        }

        options = {
            "protocol": protocol,
            "payload": payload,
            "version": version,
            "config": self._config,
            "insecure": insecure,
            "transport": self._transport and NOT_STORED,
            **self.address.stored_options,
        }
        self._options = {name: value for name, value in options.items() if value}
        self._options.setdefault("protocol", protocol)  # an empty mapping is a protocol too

        # These are set on the copy that `open` gives.
        self._served_model: dict[str, Any] = {}
        self._client: Client
        self._encoder: RequestEncoder
        self._extras: Extras

    @property
    def name(self) -> str:
        model = self._served_model.get("name") or self._options.get("version")
        return f"{model} at {self.address.shown}" if model else self.address.shown

    @property
    def identity(self) -> str:
        extra = dict(self._protocol.extra)
        for name in self._keys_in_body:  # a new key is the same model
            del extra[name]
        protocol = replace(self._protocol, extra=extra)
        settings = (protocol, self._config, self._served_model.get("identity"))
        url = without_credentials(self.address.url)
        route = [*identity_parts(self._transport), *self.address.identity_parts]
        return digest(url, repr(settings), *route)

    @property
    def recipe(self) -> dict[str, Any] | None:
        protocol = self._options["protocol"]
        if isinstance(protocol, Mapping) and protocol.get("extra"):  # it may hold a key
            return None
        return {"backend": stored_form(self.address.url), **self._options}

    def without_secrets(self) -> None:
        return None

    def pinned(self, recipe: dict[str, Any]) -> Backend:
        recorded = recipe.get("backend")
        urls = recorded if isinstance(recorded, list) else [recorded]
        if stored_form(self.address.url) in urls:
            require_same_route(recipe, self._transport)
        return self

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        opened = copy.copy(self)
        async with Client(self._transport) as client:
            opened._client = client
            opened._encoder = RequestEncoder()
            fit_mode = self._config.get("fit_mode", _KEEP_FIT)
            opened._extras = Extras(may_keep_fits=self._protocol.tabpfn and fit_mode == _KEEP_FIT)
            served_model = await opened._probe_in_time(task, call)
            if served_model:
                opened._served_model = served_model
                opened.limits = Limits(**served_model["limits"])
                opened.card = Card(**served_model["card"])
                opened.has_quantiles &= bool(served_model.get("has_quantiles"))
                opened.roomy = bool(served_model.get("roomy"))
                if self._protocol.tabpfn and not self._payload:
                    opened._payload = "parquet"
            yield opened

    async def _probe_in_time(self, task: Task, call: Call) -> dict[str, Any] | None:
        """Probe within the connection's timeout. A server that is too slow may still predict."""
        has_started = False

        async def probe_once() -> dict[str, Any] | None:
            nonlocal has_started
            if has_started:  # the runtime timed the probe out, and is trying again
                return None
            has_started = True
            return await self._probe(task)

        return await call.step(None, probe_once)

    async def _probe(self, task: Task) -> dict[str, Any] | None:
        """Send a free GET, to learn at once whether the server is there.

        Returns:
            The model's name, identity and limits if the server is `vipcop serve`, and else None.

        Raises:
            Fatal: No connection can be made, or `vipcop serve` refuses the request.
        """
        url = self.address.url
        headers = {**self.address.headers, "Vipcop-Task": task}
        for attempt in range(1, PROBE_ATTEMPTS + 1):
            try:
                async with asyncio.timeout(PROBE_TIMEOUT):  # a server may trickle its reply
                    response = await self._client.send(
                        "GET", url, None, headers, allow=_ANY_STATUS, secrets=self.address.secrets
                    )
            except TimeoutError:
                return None
            except Transient as error:
                if error.billed:  # it connected, and a server need not understand a GET
                    return None
                if attempt == PROBE_ATTEMPTS:
                    message = f"{error} Is the server at {self.address.shown} running?"
                    raise Fatal(message, billed=False) from None
            else:
                if "vipcop-server" in response.headers:
                    if not response.is_success:
                        raise Fatal(str(response.failure()), billed=False)
                    return dict(response.json("vipcop_model")["vipcop_model"])
                if response.status not in _GATEWAY_ERRORS:  # those may hide it for a moment
                    return None
            await asyncio.sleep(PROBE_PAUSE)
        return None

    async def run(self, request: Request, call: Call) -> Floats:
        async with self._extras.turn(request):
            return await super().run(request, call)

    async def predict(self, request: Request) -> Reply:
        for variant in self._extras.variants(request):
            response = await self._post(request, variant)
            if not variant.is_refused(response.status):
                break
        if response.status == 500:
            self._extras.record_crash(request, variant)
        if not response.is_success:
            raise response.failure()

        protocol = self._protocol
        path = protocol.probabilities if request.task == "classification" else protocol.predictions
        body = response.json(path.partition(".")[0])
        classes = get_path(body, protocol.classes)
        prediction = read_prediction(get_path(body, path), classes, request)
        self._extras.record_answer(request, variant, body.get("model_id"))

        version_parts = [get_path(body, f"metadata.{name}") for name in _VERSION_FIELDS]
        version = " ".join(str(part) for part in version_parts if part)
        version = hide(version, [key for key in response.secrets if len(key) >= SHORTEST_KEY])
        return Reply(prediction, version or None)

    def body_bytes(self, request: Request) -> int:
        """With the context, which must be sent again whenever the server has dropped it."""
        variant = Variant(bool(request.quantiles), keep_fit=self._protocol.tabpfn)
        content, _ = self._encode(request, variant)
        return len(content)

    async def _post(self, request: Request, variant: Variant) -> Response:
        tables = [request.queries] if variant.model_id else [request.x, request.queries]
        content, headers = await self._encoder.run(partial(self._encode, request, variant), *tables)
        return await self._client.send(
            "POST",
            self.address.url,
            content,
            self.address.headers | headers,
            allow=_ANY_STATUS,
            secrets=[*self._keys_in_body.values(), *self.address.secrets],
        )

    def _encode(self, request: Request, variant: Variant) -> tuple[bytes, dict[str, str]]:
        """The body of a request, and its `Content-Type` header."""
        if not variant.quantiles:
            request = replace(request, quantiles=())
        config = {**self._config, "fit_mode": _KEEP_FIT} if variant.keep_fit else self._config
        settings = self._protocol.settings(request, config)
        if variant.model_id:
            settings["context"] = {"model_id": variant.model_id}

        if self._payload == "parquet":
            context = {} if variant.model_id else {"x_train": request.x, "y_train": request.y}
            files = {name: to_parquet(table) for name, table in context.items()}
            files["x_test"] = self._encoder.queries(request, to_parquet)
            return multipart({"request": to_json(settings)}, files)
        context = {} if variant.model_id else self._protocol.context(request)
        queries = orjson.Fragment(self._encoder.queries(request, to_json))
        return to_json({**settings, **context, self._protocol.x_test: queries}), JSON
