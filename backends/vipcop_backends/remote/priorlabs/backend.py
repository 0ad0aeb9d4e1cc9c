"""The cloud as a backend: its settings, limits and prices."""

import copy
import os
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from types import MappingProxyType
from typing import Any
from urllib.parse import urlsplit

import httpx

from vipcop_backends.remote.http.address import Address
from vipcop_backends.remote.http.client import Client
from vipcop_backends.remote.http.transports import (
    NOT_STORED,
    UserTransport,
    identity_parts,
    require_same_route,
)
from vipcop_backends.remote.priorlabs.api import LONGEST_REQUEST, USAGE, Api, Quota, quotas
from vipcop_backends.remote.priorlabs.cleanup import delete_uploads
from vipcop_backends.remote.priorlabs.context import Contexts
from vipcop_backends.remote.priorlabs.prediction import CloudPrediction
from vipcop_backends.remote.priorlabs.settings import Settings, model_limits
from vipcop_backends.remote.wire import model_config, to_parquet
from vipcop_remote.backend import Backend, Call, Card, Reply, Request, Send, Shape
from vipcop_remote.core.context import Floats, Task, digest
from vipcop_remote.errors import Fatal, InputError, VipcopError

VENDOR_HOST = "api.priorlabs.ai"
VENDOR_RATES = {
    "predict": "60/min, 1500/hour",
    "fit": "60/min, 1000/hour",
    "upload": "120/min, 3000/hour",
}
CACHE_SECONDS = 3600  # settings and prices seldom change, and a long-lived server must see it
CACHED_REPLIES = 4096  # a live service asks for the price of every size of batch
_NO_SUCH_ROUTE = (404, 405, 410, 501)


class PriorLabs(Backend):
    """The hosted TabPFN of Prior Labs. Every prediction is billed.

    Args:
        token: By default, `TABPFN_TOKEN`.
        url: By default `TABPFN_CLIENT_API_URL`, or else the vendor's.
        version: Such as "v3". By default the service's own default, which a run then keeps.
        n_estimators: The ensemble size. Fewer cost fewer tokens.
        config: Further entries of `tabpfn_config`.
        headers: Further headers, such as a gateway's key. They are never stored or shown.
        insecure: Allow the token over plain HTTP beyond this machine.
        transport: An async httpx transport for every request, uploads included. It is never
            closed or stored.

    Raises:
        InputError: There is no token, or the URL or an option is not valid.

    Example:
        >>> PriorLabs(token="abc", url="https://api.priorlabs.ai", version="v3").name
        'TabPFN v3 at api.priorlabs.ai'
    """

    concurrency = 8
    default_timeout = LONGEST_REQUEST
    has_quantiles = True
    requests_per_call = MappingProxyType({"predict": 1, "fit": 1, "upload": 2})

    def __init__(
        self,
        *,
        token: str | None = None,
        url: str | None = None,
        version: str | None = None,
        n_estimators: int | None = None,
        config: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        insecure: bool = False,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._transport = None if transport is None else UserTransport(transport)
        base_url = url or os.environ.get("TABPFN_CLIENT_API_URL") or f"https://{VENDOR_HOST}"
        self._address = Address(base_url, token, "TABPFN_TOKEN", insecure, headers)
        if not self._address.has_token:
            raise InputError(
                "The priorlabs backend needs your API token. Set TABPFN_TOKEN, or pass token=.",
            )
        if config and "model_path" in config:
            raise InputError(
                "Choose the cloud's model with version=, so that its limits and prices are the right ones.",
            )
        self.host = self._address.host
        self.token_variable = self._address.token_variable
        self.rates = VENDOR_RATES if urlsplit(self._address.url).hostname == VENDOR_HOST else {}
        self._version = version
        self._config = model_config(config, n_estimators)
        options = {
            "url": url and self._address.shown,
            "insecure": insecure,
            "transport": self._transport and NOT_STORED,
            **self._address.stored_options,
        }
        self._options = {name: value for name, value in options.items() if value}
        self._cache: dict[str, tuple[float, Any]] = {}  # shared with every opened copy

        # These are set on the copy that `open` gives.
        self._api: Api
        self._settings: Settings
        self._contexts: Contexts

    @property
    def name(self) -> str:
        model = f"TabPFN {self._version}" if self._version else "TabPFN"
        return f"{model} at {self.host}"

    @property
    def identity(self) -> str:
        settings = (self._version, sorted(self._config.items()))
        route = [*identity_parts(self._transport), *self._address.identity_parts]
        return digest(self._address.shown, repr(settings), *route)

    @property
    def recipe(self) -> dict[str, Any]:
        model = {"backend": "priorlabs", "version": self._version, "config": self._config}
        return model | self._options

    def pinned(self, recipe: dict[str, Any]) -> Backend:
        pinned = copy.copy(self)
        if recipe.get("backend") == "priorlabs":
            require_same_route(recipe, self._transport)
            pinned._version = self._version or recipe["version"]
        return pinned

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        opened = copy.copy(self)
        async with Client(self._transport) as client:
            opened._api = Api(self._address, client)
            settings = await opened._cached("settings", call, opened._get_settings)
            version = self._version or settings["default_model_version"]
            if version not in settings["model_limits"]:
                offered = ", ".join(settings["model_limits"])
                message = f"{self.host} does not offer TabPFN {version}, only {offered}."
                raise Fatal(message, billed=False)
            opened._settings = Settings.from_reply(settings)
            opened._version = version
            opened._contexts = Contexts(opened._api, opened._settings, opened._tabpfn_config)
            opened.limits = model_limits(settings, version)
            ensemble = self._config.get("n_estimators")
            opened.card = Card(version, ensemble, "hosted, on the vendor's terms")
            yield opened

    async def run(self, request: Request, call: Call) -> Floats:
        return await self._prediction(request, call).run(self._contexts.of(request, call))

    async def redeem(self, receipt: str, request: Request, call: Call) -> Reply | None:
        return await self._prediction(request, call).redeem(receipt)

    def body_bytes(self, request: Request) -> int:
        """The larger of the two files. The context and the queries travel apart."""
        return max(len(to_parquet(table)) for table in (request.x, request.queries))

    async def price(self, shape: Shape, call: Call) -> int:
        if not self._settings.has_prices:
            return 0
        body = {
            "train_rows": shape.rows,
            "test_rows": shape.queries,
            "raw_columns": shape.columns,
            "model_version": self._version,
            "operation": "predict",
        }
        if self._config.get("n_estimators"):
            body["n_estimators"] = self._config["n_estimators"]
        return int(await self._cached(repr(body), call, partial(self._get_price, body)))

    async def usage(self, call: Call) -> str | None:
        found = await self._quotas(call)
        if found is None:
            return None
        return "; ".join(quota.description for quota in found) or "no limit"

    async def allowance(self, call: Call) -> int | None:
        found = await self._quotas(call) or []
        return min((max(0, int(quota.tokens_left)) for quota in found), default=None)

    async def delete(self, uploads: Sequence[str], call: Call) -> Sequence[str]:
        self._contexts.note_deletion(uploads)
        return await delete_uploads(self._api, uploads, call)

    @property
    def _tabpfn_config(self) -> dict[str, Any]:
        return {"model_path": f"{self._version}_default", **self._config}

    def _prediction(self, request: Request, call: Call) -> CloudPrediction:
        return CloudPrediction(self._api, self._settings, self._tabpfn_config, request, call)

    async def _get_settings(self) -> Any:
        required = ("default_model_version", "model_limits")
        return await self._api.json("GET", "/tabpfn/get_settings", None, *required)

    async def _get_price(self, body: dict[str, Any]) -> Any:
        """Without this route there are no prices, which only a budget in tokens needs."""
        response = await self._api.send("POST", "/tabpfn/estimate_cost", body, allow=_NO_SUCH_ROUTE)
        if not response.is_success:
            self._settings.has_prices = False
            return 0
        return response.json("estimated_cost")["estimated_cost"]

    async def _quotas(self, call: Call) -> list[Quota] | None:
        try:
            return quotas(await call.step("account", partial(self._api.json, "POST", USAGE)))
        except VipcopError:
            return None

    async def _cached(self, key: str, call: Call, send: Send) -> Any:
        """The reply to a free request, which is sent again only after `CACHE_SECONDS`."""
        expiry, reply = self._cache.get(key, (0.0, None))
        if reply is None or time.monotonic() > expiry:
            reply = await call.step("account", send)
            if len(self._cache) >= CACHED_REPLIES:
                self._cache.clear()
            if reply:  # the price route may be back for the next run
                self._cache[key] = (time.monotonic() + CACHE_SECONDS, reply)
        return reply
