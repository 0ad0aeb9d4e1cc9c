"""The HTTP side of serving: authentication, limits on size and queue, and the reply."""

import asyncio
import hmac
import socket
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, Protocol

import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request as HttpRequest
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message

from vipcop_backends.remote.http.address import is_loopback
from vipcop_backends.remote.wire import to_json
from vipcop_backends.server.contexts import KeptContexts, UnknownModel
from vipcop_backends.server.decode import TABLES, DecodedRequest, from_json, from_parts
from vipcop_backends.server.uploads import ServerBusy, Uploads
from vipcop_remote.backend import Backend, Request
from vipcop_remote.core.context import Floats, Task
from vipcop_remote.errors import InputError, ModelFailed, Stopped, TooLarge, VipcopError

LONGEST_SHUTDOWN = 30  # seconds for answers that are being worked out or sent
KEEP_ALIVE = 30  # seconds; longer than clients keep a connection, so none is closed under them
BACKLOG = 2048  # uvicorn's own default
MAX_PARTS = 8  # a multipart request needs four


class Service(Protocol):
    """The model that is served, behind the runtime's limits and retries."""

    async def model(self, task: Task) -> Backend: ...

    async def answer(self, request: Request) -> Floats: ...


class Handler:
    """Answers `/predict`: a POST with predictions, and a GET with a description of the model.

    Args:
        token: The bearer token that requests must carry, if any.
        max_bytes: The largest request body.
        queue: The most requests that may be waiting or running.
    """

    def __init__(self, service: Service, token: str | None, max_bytes: int, queue: int) -> None:
        self.uploads = Uploads(max_bytes, queue)
        self._service = service
        self._contexts = KeptContexts()
        self._token = token
        self._free_slots = queue
        self._version = f"vipcop-remote {version('vipcop-remote')}"

    async def handle(self, http: HttpRequest) -> Response:
        if not self._is_authorized(http):
            return _error(401, "This server needs its bearer token.")
        if "origin" in http.headers:  # else any web page could spend the backend's quota
            return _error(403, "Requests from web pages are refused.")
        try:
            if http.method == "POST":
                return _json(await self._queue(http))
            return _json(await self._describe(http))
        except ServerBusy:
            return _error(429, "The queue is full.", "BUSY", {"Retry-After": "1"})
        except TimeoutError:
            message = "The request's body did not arrive in time."
            return _error(408, message, headers={"Connection": "close"})
        except UnknownModel:
            return _error(404, "No model has this model_id. Send the context again.", "NOT_FOUND")
        except TooLarge as error:
            return _error(413, str(error))
        except (InputError, ModelFailed) as error:
            return _error(422, str(error))
        except (HTTPException, ClientDisconnect):
            return _error(400, "The request's body cannot be read.")
        except VipcopError as error:
            if isinstance(error, Stopped) and error.reason in ("quota", "budget"):
                return _error(429, str(error), "INSUFFICIENT_QUOTA")
            return _error(502, str(error))

    def _is_authorized(self, http: HttpRequest) -> bool:
        if not self._token:
            return True
        given = http.headers.get("authorization", "")
        return hmac.compare_digest(given.encode(), f"Bearer {self._token}".encode())

    async def _queue(self, http: HttpRequest) -> dict[str, Any]:
        """Receive and answer a request. It takes a slot only once its body has arrived."""
        if self._free_slots <= 0:
            raise ServerBusy
        body = await self.uploads.receive(http)
        if self._free_slots <= 0:
            raise ServerBusy
        self._free_slots -= 1
        try:
            return await self._predict(await self._decode(http, body))
        finally:
            self._free_slots += 1

    async def _describe(self, http: HttpRequest) -> dict[str, Any]:
        regression = http.headers.get("vipcop-task") == "regression"
        model = await self._service.model("regression" if regression else "classification")
        return {
            "vipcop_model": {
                "name": model.name,
                "identity": model.identity,
                "limits": model.limits,
                "card": model.card,
                "has_quantiles": model.has_quantiles,
                "roomy": model.roomy,
            }
        }

    async def _predict(self, decoded: DecodedRequest) -> dict[str, Any]:
        request = decoded.request
        classes = decoded.context.classes
        answer = await self._service.answer(request)
        if classes is None:
            prediction = decoded.output.of_numbers(answer)
        else:
            if decoded.balance:
                answer = answer / np.bincount(decoded.context.y)
                answer /= answer.sum(1, keepdims=True)
            prediction = decoded.output.of_probabilities(answer, classes)
        metadata = {
            "task": request.task,
            "classes": classes,
            "test_set_num_rows": request.shape.queries,
            "test_set_num_cols": request.shape.columns,
            "model": (await self._service.model(request.task)).identity,
            "server": self._version,
            "ignored_options": decoded.ignored,
        }
        reply = {"prediction": prediction, "metadata": metadata}
        if request.context_key:
            reply["model_id"] = decoded.model_id or self._contexts.add(decoded.context)
        return reply

    async def _decode(self, http: HttpRequest, body: bytes) -> DecodedRequest:
        if not http.headers.get("content-type", "").startswith("multipart/"):
            return await asyncio.to_thread(from_json, body, self._contexts)

        async def received() -> Message:
            return {"type": "http.request", "body": body}

        async with HttpRequest(http.scope, received).form(
            max_files=MAX_PARTS,
            max_fields=MAX_PARTS,
        ) as form:
            parts = {
                name: await part.read() if isinstance(part, UploadFile) else part.encode()
                for name, part in form.items()
            }
        files = {name.lower(): data for name, data in parts.items() if name.lower() in TABLES}
        head = parts.get("request", b"")
        return await asyncio.to_thread(from_parts, head, files, self._contexts)


class _Server(uvicorn.Server):
    """A uvicorn server that, on SIGTERM, does not wait for bodies that are still arriving."""

    def __init__(self, handler: Handler) -> None:
        app = Starlette(routes=[Route("/predict", handler.handle, methods=["GET", "POST"])])
        config = uvicorn.Config(
            app,
            log_level="warning",
            lifespan="off",
            timeout_keep_alive=KEEP_ALIVE,
            timeout_graceful_shutdown=LONGEST_SHUTDOWN,
        )
        super().__init__(config)
        self._uploads = handler.uploads

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._uploads.close()
        await super().shutdown(sockets)


def _json(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(
        to_json(body),
        status,
        {"Vipcop-Server": "1", **(headers or {})},
        "application/json",
    )


def _error(
    status: int,
    message: str,
    code: str = "ERROR",
    headers: dict[str, str] | None = None,
) -> Response:
    return _json({"message": message, "error_code": code}, status, headers)


async def serve(
    service: Service,
    host: str,
    port: int,
    token: str | None,
    max_bytes: int,
    queue: int,
    ready: Callable[[str], None],
) -> None:
    """Serve until told to stop. `ready` is given the URL once connections are accepted."""
    if not token and not is_loopback(host):
        raise InputError(
            f"Anyone who can reach {host} could use this model. Set VIPCOP_SERVE_TOKEN to serve there.",
        )
    is_ipv6 = ":" in host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}.") from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = _Server(Handler(service, token, max_bytes, queue))
        url_host = f"[{host}]" if is_ipv6 else host
        ready(f"http://{url_host}:{listener.getsockname()[1]}/predict")
        await server.serve([listener])
