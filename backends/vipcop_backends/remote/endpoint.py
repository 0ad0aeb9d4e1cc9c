"""A URL as a backend: one POST holds the context and the queries."""

import asyncio
import copy
import itertools
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from vipcop_backends.remote.http.address import Address
from vipcop_backends.remote.http.bodies import form
from vipcop_backends.remote.http.client import Client
from vipcop_backends.remote.protocols import choose_protocol
from vipcop_backends.remote.wire import JSON, Encodings, dig, in_class_order, model_config, to_json
from vipcop_remote.backend import Backend, Call, Card, Limits, Reply, Request
from vipcop_remote.core.context import Task, digest
from vipcop_remote.core.credentials import SHORTEST_KEY, hide, is_secret_name, stored_form, without_credentials
from vipcop_remote.errors import Fatal, InputError, Transient

GREETING_TIMEOUT = 3.0
CONNECTION_TRIES = 3


class Endpoint(Backend):
    """By default, the protocol of a self-hosted TabPFN container, which `vipcop serve` speaks too.

    Args:
        token: Sent as a bearer token. By default, `VIPCOP_ENDPOINT_TOKEN`.
        protocol: "tabpfn", "azure", "tabctx", or a mapping of field names.
        payload: "json" or "parquet". By default JSON, and Parquet for `vipcop serve`.
        version: The `model_version` to ask a TabPFN container for.
        n_estimators: The ensemble size to ask for.
        config: Further entries of `tabpfn_config`.
        insecure: Allow a token over plain HTTP beyond this machine.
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
        insecure: bool = False,
    ) -> None:
        self.address = Address(url, token, "VIPCOP_ENDPOINT_TOKEN", insecure)
        self.host, self.token_variable = self.address.host, self.address.token_variable
        self._protocol = choose_protocol(protocol)
        if payload not in (None, "json", "parquet"):
            raise InputError(f"payload must be 'json' or 'parquet', not {payload!r}.")
        if not self._protocol.tabpfn and (version or n_estimators or config or payload == "parquet"):
            raise InputError("version, n_estimators, config and Parquet belong to the TabPFN protocols. Use `extra`.")
        if version:
            self._protocol = replace(self._protocol, extra={**self._protocol.extra, "model_version": version})
        self._config = model_config(config, n_estimators)
        given = {"payload": payload, "version": version, "config": self._config, "insecure": insecure}
        self._given = {"protocol": protocol, **{name: value for name, value in given.items() if value}}
        self._payload, self.card = payload, Card(version, self._config.get("n_estimators"))
        extra = self._protocol.extra
        self._keys = {name: value for name, value in extra.items() if isinstance(value, str) and is_secret_name(name)}
        self._served: dict[str, Any] = {}
        self._client: Client
        self._encodings: Encodings

    @property
    def name(self) -> str:
        model = self._served.get("name") or self._given.get("version")
        return f"{model} at {self.address.shown}" if model else self.address.shown

    @property
    def identity(self) -> str:
        extra = {name: value for name, value in self._protocol.extra.items() if name not in self._keys}
        settings = (replace(self._protocol, extra=extra), self._config, self._served.get("identity"))
        return digest(without_credentials(str(self.address.url)), repr(settings))

    @property
    def recipe(self) -> dict[str, Any] | None:
        custom = self._given["protocol"]
        if isinstance(custom, Mapping) and custom.get("extra"):  # it may hold a key
            return None
        return {"backend": stored_form(str(self.address.url)), **self._given}

    def without_secrets(self) -> None:
        return None

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        opened = copy.copy(self)
        opened._encodings = Encodings()
        async with Client() as opened._client:
            if served := await opened._greet_in_time(task, call):
                opened._served, opened.limits, opened.card = served, Limits(**served["limits"]), Card(**served["card"])
                opened._payload = self._payload or ("parquet" if self._protocol.tabpfn else None)
            yield opened

    async def _greet_in_time(self, task: Task, call: Call) -> dict[str, Any] | None:
        """The greeting, within the connection's timeout. A server that is too slow for it may still predict."""
        tries = itertools.count()

        async def greet_once() -> dict[str, Any] | None:
            timed_out_before = next(tries) > 0
            return None if timed_out_before else await self._probe(task)

        return await call.step(None, greet_once)

    async def _probe(self, task: Task) -> dict[str, Any] | None:
        """A free GET. It shows at once if nobody is there, and `vipcop serve` answers it with its model and limits."""
        headers = {**self.address.headers, "Vipcop-Task": task}
        for tries_left in reversed(range(CONNECTION_TRIES)):
            try:
                async with asyncio.timeout(GREETING_TIMEOUT):  # for the whole reply, which a server may trickle
                    response = await self._client.send("GET", self.address.url, allow=range(600), headers=headers)
            except TimeoutError:
                return None
            except Transient as error:
                if error.billed:  # it connected, and need not understand a GET
                    return None
                if not tries_left:
                    raise Fatal(f"{error} Is the server at {self.address.shown} running?", billed=False) from None
            else:
                if "vipcop-server" in response.headers:
                    if response.is_success:
                        return dict(response.json("vipcop_model")["vipcop_model"])
                    raise Fatal(str(response.failure()), billed=False)
                if response.status not in (502, 503, 504):  # else a gateway may be hiding it for a moment
                    break
            await asyncio.sleep(0.3)
        return None

    async def predict(self, request: Request) -> Reply:
        protocol = self._protocol
        content, headers = await self._encode(request)
        response = await self._client.send(
            "POST", self.address.url, content, self.address.headers | headers, secrets=self._keys.values()
        )
        path = protocol.probabilities if request.task == "classification" else protocol.predictions
        body = response.json(path.partition(".")[0])
        stamps = (dig(body, f"metadata.{key}") for key in ("model", "tabpfn_config.model_path", "package_version"))
        model = " ".join(str(stamp) for stamp in stamps if stamp)
        model = hide(model, [key for key in response.secrets if len(key) >= SHORTEST_KEY])
        return Reply(in_class_order(dig(body, path), dig(body, protocol.classes), request), model or None)

    async def _encode(self, request: Request) -> tuple[bytes, dict[str, str]]:
        protocol, encodings = self._protocol, self._encodings
        head = protocol.head(request, self._config)
        if self._payload == "parquet":
            files = dict(zip(("x_train", "y_train", "x_test"), await encodings.parquet(request), strict=True))
            return await form({"request": to_json(head)}, files)
        body = await encodings.in_turn(
            lambda: to_json(head | protocol.tables(request, encodings.queries(request, to_json)))
        )
        return body, JSON
