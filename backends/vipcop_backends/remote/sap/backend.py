"""`sap-rpt`: SAP's RPT models as a backend, with their limits and their price."""

import copy
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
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
from vipcop_backends.remote.sap.api import AccessToken, AiCore
from vipcop_backends.remote.sap.credentials import ServiceKey, find_credentials, find_resource_group
from vipcop_backends.remote.sap.deployments import FAMILY, Deployment, choose, running_deployments
from vipcop_backends.remote.sap.replies import BAD_INPUT, read_answer, refusal
from vipcop_backends.remote.sap.table import Table
from vipcop_backends.remote.wire import JSON, RequestEncoder
from vipcop_remote.backend import Backend, Call, Card, Request, Shape
from vipcop_remote.core.context import Floats, Task, digest
from vipcop_remote.errors import Fatal, InputError

_GZIPPED_JSON = JSON | {"Content-Encoding": "gzip"}
_OWN_HEADERS = ("authorization", "ai-resource-group")


class SapRpt(Backend):
    """An RPT model on SAP AI Core. It is sent column names and category text, and bills by the cell.

    Args:
        version: The model, such as "1.6" or "sap-rpt-1-large". By default the newest small one
            that is deployed, or else the newest large one. A run then keeps it.
        deployment: The id of the deployment to call. By default, the model's newest.
        resource_group: By default `AICORE_RESOURCE_GROUP`, or else "default".
        context_mode: "deep" asks a large model for its slower and dearer mode.
        service_key: A service key, as a mapping, as JSON or as the path of a file. By default the
            credentials come from where SAP's SDK finds them, such as `AICORE_SERVICE_KEY`.
        insecure: Allow the secret and the token over plain HTTP beyond this machine.
        headers: Sent with every request to the AI API. They are never stored or shown.
        transport: An async httpx transport for every request. It is never closed or stored.

    Raises:
        InputError: There are no credentials, or they or an option are not valid.

    Example:
        >>> key = {"clientid": "me", "clientsecret": "abc", "url": "https://login.example"}
        >>> key["serviceurls"] = {"AI_API_URL": "https://api.example"}
        >>> SapRpt(service_key=key, version="1.6").name
        'sap-rpt-1.6 at api.example'
    """

    concurrency = 4
    reads_names = True

    def __init__(
        self,
        *,
        version: str | float | None = None,
        deployment: str | None = None,
        resource_group: str | None = None,
        context_mode: str | None = None,
        service_key: ServiceKey | None = None,
        insecure: bool = False,
        headers: Mapping[str, str] | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._transport = None if transport is None else UserTransport(transport)
        credentials = find_credentials(service_key)
        if not credentials.client_secret and not self._transport:
            raise InputError(
                "The credentials of SAP AI Core lack AICORE_CLIENT_SECRET, which a service key calls "
                "clientsecret. For an X.509 key, pass a transport= that holds its certificate."
            )
        for url in (credentials.token_url, credentials.api_url):
            Address(url, "a-token", "AICORE_CLIENT_SECRET", insecure)  # refuses an unsafe one
        self._address = Address(credentials.api_url, "", "AICORE_CLIENT_SECRET", insecure, headers)
        if any(name.lower() in _OWN_HEADERS for name in self._address.headers):
            raise InputError(
                "sap-rpt sets the headers Authorization and AI-Resource-Group itself. "
                "Use service_key= and resource_group=."
            )
        self.host = self._address.host
        self._token = AccessToken(credentials)  # shared with every opened copy

        self._resource_group = str(resource_group or find_resource_group())
        if not re.fullmatch(r"[\w.-]+", self._resource_group, re.ASCII):
            raise InputError(f"{self._resource_group!r} is not the name of a resource group.")
        if context_mode not in (None, "default", "deep"):
            raise InputError(f"context_mode must be 'default' or 'deep', not {context_mode!r}.")
        # The default is not sent, since the first models do not know the field.
        self._context_mode = "deep" if context_mode == "deep" else None
        self._model = FAMILY + str(version).removeprefix(FAMILY) if version else None
        self._deployment_id = str(deployment) if deployment else None

        options = {
            "deployment": self._deployment_id,
            "resource_group": resource_group,
            "context_mode": self._context_mode,
            "insecure": insecure,
            "transport": self._transport and NOT_STORED,
        }
        self._options = {name: value for name, value in options.items() if value}

        # These are set on the copy that `open` gives.
        self._revision: str | None = None
        self._deployment: Deployment
        self._api: AiCore
        self._encoder: RequestEncoder

    @property
    def name(self) -> str:
        return f"{self._model or 'sap-rpt'} at {self.host}"

    @property
    def identity(self) -> str:
        """The deployment's id is no part of it, so a model that is deployed again is the same."""
        settings = (self._model, self._revision, self._context_mode)
        route = [*identity_parts(self._transport), *self._address.identity_parts]
        return digest(self._address.shown, repr(settings), *route)

    @property
    def recipe(self) -> dict[str, Any]:
        model = {"backend": "sap-rpt", "version": self._model}
        return model | self._options | self._address.stored_options

    def pinned(self, recipe: dict[str, Any]) -> Backend:
        pinned = copy.copy(self)
        if recipe.get("backend") == "sap-rpt":
            require_same_route(recipe, self._transport)
            if not self._model and not self._deployment_id:
                pinned._model = recipe.get("version")
        return pinned

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        opened = copy.copy(self)
        async with Client(self._transport) as client:
            opened._api = AiCore(self._address, self._resource_group, self._token, client)
            opened._encoder = RequestEncoder()
            running = await call.step("account", partial(running_deployments, opened._api))
            found = choose(running, self._model, self._deployment_id, self._resource_group)
            if self._context_mode and not found.is_large:
                message = f"context_mode='deep' needs a large model, and this is {found.model}."
                raise Fatal(message, billed=False)
            opened._deployment = found
            opened._model = found.model
            opened._revision = found.revision
            opened.limits = found.limits
            opened.card = Card(found.model.removeprefix(FAMILY), None, "hosted, on SAP's terms")
            yield opened

    async def run(self, request: Request, call: Call) -> Floats:
        if self._token.is_due:  # as a step of its own, a slow renewal is not counted as billed
            await call.step(None, self._api.sign_in)
        return await super().run(request, call)

    async def predict(self, request: Request) -> Floats:
        table = Table(request)
        body = await self._encoder.in_thread(partial(table.encode, self._context_mode))
        path = self._deployment.path
        response = await self._api.send("POST", path, body, _GZIPPED_JSON, allow=BAD_INPUT)
        if not response.is_success:
            raise refusal(response)
        return read_answer(response, table)

    def body_bytes(self, request: Request) -> int:
        return len(Table(request).encode(self._context_mode))

    async def price(self, shape: Shape, call: Call) -> int:
        """The cells that are billed: all that are sent, the target's too, and those predicted."""
        return (shape.rows + shape.queries) * (shape.columns + 1) + shape.queries

    async def usage(self, call: Call) -> str:
        return f"resource group {self._resource_group}; a token here is a cell, sent or predicted"
