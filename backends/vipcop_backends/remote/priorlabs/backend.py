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
from vipcop_backends.remote.priorlabs.api import USAGE, Api, quotas
from vipcop_backends.remote.priorlabs.cleanup import delete_uploads
from vipcop_backends.remote.priorlabs.prediction import CloudPrediction
from vipcop_backends.remote.wire import model_config
from vipcop_remote.backend import Backend, Call, Card, Limits, Request, Shape
from vipcop_remote.core.context import Floats, Task, digest
from vipcop_remote.errors import Fatal, InputError, VipcopError

VENDOR_HOST = "api.priorlabs.ai"
VENDOR_RATES = {
    "predict": "60/min, 1500/hour",
    "fit": "60/min, 1000/hour",
    "upload": "120/min, 3000/hour",
}
CACHE_SECONDS = 3600  # settings and prices seldom change, and a long-lived server must see it
_BYTES_PER_CELL = 8
_UNLIMITED_BYTES = 1 << 62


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
        self._cache: dict[Any, tuple[float, Any]] = {}  # shared with every opened copy

        # These are set on the copy that `open` gives.
        self._api: Api
        self._settings: dict[str, Any]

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
            required = ("default_model_version", "model_limits")
            settings = await opened._cached(call, "GET", "/tabpfn/get_settings", None, *required)
            version = self._version or settings["default_model_version"]
            if version not in settings["model_limits"]:
                offered = ", ".join(settings["model_limits"])
                message = f"{self.host} does not offer TabPFN {version}, only {offered}."
                raise Fatal(message, billed=False)
            opened._settings = settings
            opened._version = version
            opened.limits = _limits(settings, version)
            ensemble = self._config.get("n_estimators")
            opened.card = Card(version, ensemble, "hosted, on the vendor's terms")
            yield opened

    async def run(self, request: Request, call: Call) -> Floats:
        config = {"model_path": f"{self._version}_default", **self._config}
        return await CloudPrediction(self._api, self._settings, config, request, call).run()

    async def price(self, shape: Shape, call: Call) -> int:
        body = {
            "train_rows": shape.rows,
            "test_rows": shape.queries,
            "raw_columns": shape.columns,
            "model_version": self._version,
            "operation": "predict",
        }
        if self._config.get("n_estimators"):
            body["n_estimators"] = self._config["n_estimators"]
        reply = await self._cached(call, "POST", "/tabpfn/estimate_cost", body, "estimated_cost")
        return int(reply["estimated_cost"])

    async def usage(self, call: Call) -> str | None:
        try:
            usage = await call.step("account", partial(self._api.json, "POST", USAGE))
        except VipcopError:
            return None
        return "; ".join(quota.description for quota in quotas(usage)) or "no limit"

    async def delete(self, uploads: Sequence[str], call: Call) -> Sequence[str]:
        return await delete_uploads(self._api, uploads, call)

    async def _cached(self, call: Call, method: str, path: str, body: Any, *required: str) -> Any:
        """The reply to a free request, which is sent again only after `CACHE_SECONDS`."""
        key = (path, repr(body))
        if key in self._cache:
            expiry, reply = self._cache[key]
            if time.monotonic() <= expiry:
                return reply
        reply = await call.step("account", partial(self._api.json, method, path, body, *required))
        self._cache[key] = (time.monotonic() + CACHE_SECONDS, reply)
        return reply


def _limits(settings: dict[str, Any], version: str) -> Limits:
    """A model's own limits, and the cells that fit in one uploaded file."""
    limits = settings["model_limits"][version]
    file_cells = settings.get("dataset_max_size_bytes", _UNLIMITED_BYTES) // _BYTES_PER_CELL
    return Limits(
        rows=limits.get("train_set_max_rows"),
        columns=limits.get("max_cols"),
        classes=limits.get("max_classes"),
        cells=min(limits.get("train_set_max_cells", file_cells), file_cells),
        queries=limits.get("test_set_max_rows"),
        query_cells=min(limits.get("test_set_max_cells", file_cells), file_cells),
        row_pairs=limits.get("predict_row_pairs_budget"),
    )
