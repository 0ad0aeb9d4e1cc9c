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

from vipcop_backends.http.address import is_loopback
from vipcop_backends.http.wire import to_json
from vipcop_backends.server.decode import TABLES, Order, from_json, from_parts
from vipcop_remote.backend import Backend, Request
from vipcop_remote.context import Floats, Task
from vipcop_remote.errors import InputError, ModelFailed, Stopped, TooLarge, VipcopError


class Service(Protocol):
    async def model(self, task: Task) -> Backend: ...

    async def answer(self, request: Request) -> Floats: ...


class Handler:
    """`queue` is the most requests that may be waiting or running."""

    def __init__(self, service: Service, token: str | None, max_bytes: int, queue: int) -> None:
        self._service, self._token, self._max_bytes, self._room = service, token, max_bytes, queue
        self._version = f"vipcop-remote {version('vipcop-remote')}"

    async def handle(self, http: HttpRequest) -> Response:
        if self._token and not hmac.compare_digest(
            http.headers.get("authorization", "").encode(), f"Bearer {self._token}".encode()
        ):
            return _error(401, "This server needs its bearer token.")
        if "origin" in http.headers:  # else any web page could spend the backend's quota
            return _error(403, "Requests from web pages are refused.")
        if self._room <= 0 and http.method == "POST":
            return _error(429, "The queue is full.", "BUSY", {"Retry-After": "1"})
        self._room -= 1
        try:
            return _json(await (self._predict(http) if http.method == "POST" else self._describe(http)))
        except TooLarge as error:
            return _error(413, str(error))
        except (InputError, ModelFailed) as error:
            return _error(422, str(error))
        except (HTTPException, ClientDisconnect):
            return _error(400, "The request's body cannot be read.")
        except VipcopError as error:
            spent = isinstance(error, Stopped) and error.reason in ("quota", "budget")
            return _error(429, str(error), "INSUFFICIENT_QUOTA") if spent else _error(502, str(error))
        finally:
            self._room += 1

    async def _describe(self, http: HttpRequest) -> dict[str, Any]:
        regression = http.headers.get("vipcop-task") == "regression"
        model = await self._service.model("regression" if regression else "classification")
        return {
            "vipcop_model": {"name": model.name, "identity": model.identity, "limits": model.limits, "card": model.card}
        }

    async def _predict(self, http: HttpRequest) -> dict[str, Any]:
        order = await self._read(self._capped(http))
        request = order.request
        answer: Any = await self._service.answer(request)
        if order.classes and order.balance:
            answer = answer / np.bincount(request.y)
            answer /= answer.sum(1, keepdims=True)
        if order.classes and order.output == "preds":
            answer = [order.classes[at] for at in answer.argmax(1)]
        metadata = {
            "task": request.task,
            "classes": order.classes,
            "test_set_num_rows": request.shape.queries,
            "test_set_num_cols": request.shape.columns,
            "model": (await self._service.model(request.task)).identity,
            "server": self._version,
            "ignored_options": order.ignored,
        }
        return {"prediction": answer, "metadata": metadata}

    def _capped(self, http: HttpRequest) -> HttpRequest:
        refusal, left = TooLarge(f"The request is over {self._max_bytes:,} bytes."), self._max_bytes
        if int(http.headers.get("content-length", 0)) > left:
            raise refusal

        async def receive() -> Message:
            nonlocal left
            message = await http.receive()
            if (left := left - len(message.get("body", b""))) < 0:
                raise refusal
            return message

        return HttpRequest(http.scope, receive)

    async def _read(self, http: HttpRequest) -> Order:
        if not http.headers.get("content-type", "").startswith("multipart/"):
            return await asyncio.to_thread(from_json, await http.body())
        async with http.form(max_files=8, max_fields=8) as form:
            parts = {
                name: await part.read() if isinstance(part, UploadFile) else part.encode()
                for name, part in form.items()
            }
        files = {name.lower(): data for name, data in parts.items() if name.lower() in TABLES}
        return await asyncio.to_thread(from_parts, parts.get("request", b""), files)


def _json(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(body), status, {"Vipcop-Server": "1", **(headers or {})}, "application/json")


def _error(status: int, message: str, code: str = "ERROR", headers: dict[str, str] | None = None) -> Response:
    return _json({"message": message, "error_code": code}, status, headers)


async def serve(
    service: Service, host: str, port: int, token: str | None, max_bytes: int, queue: int, ready: Callable[[str], None]
) -> None:
    """Serve until told to stop. `ready` is given the URL once connections are accepted."""
    if not token and not is_loopback(host):
        raise InputError(f"Anyone who can reach {host} could use this model. Set VIPCOP_SERVE_TOKEN to serve there.")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}.") from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        route = Route("/predict", Handler(service, token, max_bytes, queue).handle, methods=["GET", "POST"])
        config = uvicorn.Config(Starlette(routes=[route]), log_level="warning", lifespan="off", timeout_keep_alive=30)
        ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/predict")
        await uvicorn.Server(config).serve([listener])
