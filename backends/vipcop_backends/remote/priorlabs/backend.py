"""The cloud as a backend: its settings, limits and prices."""

import copy
import os
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from types import MappingProxyType
from typing import Any

from vipcop_backends.remote.http.address import Address
from vipcop_backends.remote.http.client import Client
from vipcop_backends.remote.priorlabs.api import USAGE, Api, allowances
from vipcop_backends.remote.priorlabs.cleanup import delete_uploads
from vipcop_backends.remote.priorlabs.exchange import Exchange
from vipcop_backends.remote.wire import model_config
from vipcop_remote.backend import Backend, Call, Card, Limits, Request, Shape
from vipcop_remote.core.context import Floats, Task, digest
from vipcop_remote.errors import Fatal, InputError, VipcopError

VENDOR_URL = "https://api.priorlabs.ai"
VENDOR_RATES = {"predict": "60/min, 1500/hour", "fit": "60/min, 1000/hour", "upload": "120/min, 3000/hour"}
SETTINGS_LIFE = 3600


class PriorLabs(Backend):
    """The hosted TabPFN of Prior Labs. Every prediction is billed.

    Args:
        token: By default, `TABPFN_TOKEN`.
        url: By default `TABPFN_CLIENT_API_URL`, or else the vendor's.
        version: Such as "v3". By default the service's own default, which a run then keeps.
        n_estimators: The ensemble size. Fewer cost fewer tokens.
        config: Further entries of `tabpfn_config`.
        insecure: Allow the token over plain HTTP beyond this machine.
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
        insecure: bool = False,
    ) -> None:
        address = url or os.environ.get("TABPFN_CLIENT_API_URL") or VENDOR_URL
        self._address = Address(address, token, "TABPFN_TOKEN", insecure)
        if not self._address.headers:
            raise InputError("The priorlabs backend needs your API token. Set TABPFN_TOKEN, or pass token=.")
        if config and "model_path" in config:
            raise InputError(
                "Choose the cloud's model with version=, so that its limits and prices are the right ones."
            )
        self.host, self.token_variable = self._address.host, self._address.token_variable
        self.rates = VENDOR_RATES if self._address.url.host == "api.priorlabs.ai" else {}
        self._version = version
        self._config = model_config(config, n_estimators)
        self._given = {
            name: value for name, value in (("url", url and self._address.shown), ("insecure", insecure)) if value
        }
        self._cache: dict[Any, tuple[float, Any]] = {}  # shared with every opened copy
        self._api: Api
        self._settings: dict[str, Any]

    @property
    def name(self) -> str:
        return f"TabPFN {self._version} at {self.host}" if self._version else f"TabPFN at {self.host}"

    @property
    def identity(self) -> str:
        return digest(self._address.shown, repr((self._version, sorted(self._config.items()))))

    @property
    def recipe(self) -> dict[str, Any]:
        return {"backend": "priorlabs", "version": self._version, "config": self._config, **self._given}

    def pinned(self, recipe: dict[str, Any]) -> Backend:
        pinned = copy.copy(self)
        if recipe.get("backend") == "priorlabs":
            pinned._version = self._version or recipe["version"]
        return pinned

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        opened = copy.copy(self)
        async with Client() as client:
            opened._api = Api(self._address, client)
            needed = ("default_model_version", "model_limits")
            settings = opened._settings = await opened._cached(call, "GET", "/tabpfn/get_settings", None, *needed)
            opened._version = self._version or settings["default_model_version"]
            if opened._version not in settings["model_limits"]:
                offered = ", ".join(settings["model_limits"])
                raise Fatal(f"{self.host} does not offer TabPFN {opened._version}, only {offered}.", billed=False)
            opened.card = Card(opened._version, self._config.get("n_estimators"), "hosted, on the vendor's terms")
            most = settings["model_limits"][opened._version].get
            file_cells = settings.get("dataset_max_size_bytes", 1 << 62) // 8
            opened.limits = Limits(
                rows=most("train_set_max_rows"),
                columns=most("max_cols"),
                classes=most("max_classes"),
                cells=min(most("train_set_max_cells", file_cells), file_cells),
                queries=most("test_set_max_rows"),
                query_cells=min(most("test_set_max_cells", file_cells), file_cells),
                row_pairs=most("predict_row_pairs_budget"),
            )
            yield opened

    async def run(self, request: Request, call: Call) -> Floats:
        config = {"model_path": f"{self._version}_default", **self._config}
        return await Exchange(self._api, self._settings, config, request, call).run()

    async def price(self, shape: Shape, call: Call) -> int:
        body = {"train_rows": shape.rows, "test_rows": shape.queries, "raw_columns": shape.columns}
        asked: dict[str, Any] = {**body, "model_version": self._version, "operation": "predict"}
        if estimators := self._config.get("n_estimators"):
            asked["n_estimators"] = estimators
        return int(
            (await self._cached(call, "POST", "/tabpfn/estimate_cost", asked, "estimated_cost"))["estimated_cost"]
        )

    async def usage(self, call: Call) -> str | None:
        try:
            usage = await call.step("account", partial(self._api.json, "POST", USAGE))
        except VipcopError:
            return None
        return "; ".join(words for _, words in allowances(usage)) or "no limit"

    async def delete(self, uploads: Sequence[str], call: Call) -> Sequence[str]:
        return await delete_uploads(self._api, uploads, call)

    async def _cached(self, call: Call, method: str, path: str, body: Any, *needed: str) -> Any:
        key = (path, repr(body))
        if key not in self._cache or self._cache[key][0] < time.monotonic():
            reply = await call.step("account", partial(self._api.json, method, path, body, *needed))
            self._cache[key] = (time.monotonic() + SETTINGS_LIFE, reply)
        return self._cache[key][1]
