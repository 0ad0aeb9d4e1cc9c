"""A server that trickles cannot hang a run, and a client that stalls or sends nonsense cannot hurt `serve`."""

import asyncio
import json
from contextlib import suppress

import httpx
import pytest
from starlette.requests import Request as HttpRequest

from tests.backends.test_server import GOOD
from vipcop_backends.local.builtin import Builtin, kernel_ridge
from vipcop_backends.remote import endpoint
from vipcop_backends.server import uploads
from vipcop_backends.server.app import Handler
from vipcop_remote import connect
from vipcop_remote.scoring.session import open_backend

HANG = 20  # seconds after which a test has hung


@pytest.mark.parametrize(("timeout", "probe_timeout"), [(0.1, 1000), (1000, 0.1)])
async def test_a_trickled_probe_is_given_up(monkeypatch, timeout, probe_timeout):
    handlers = []

    async def trickle(reader, writer):
        handlers.append(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError):  # a busy client may give up before it asks
            await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while not reader.at_eof() and not writer.is_closing():
            writer.write(b" ")
            await asyncio.sleep(0.01)
        writer.close()
        with suppress(ConnectionError):
            await writer.wait_closed()

    monkeypatch.setattr(endpoint, "PROBE_TIMEOUT", probe_timeout)
    async with await asyncio.start_server(trickle, "127.0.0.1", 0) as server, asyncio.timeout(HANG):
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/predict"
        async with open_backend(connect(url, timeout=timeout), "classification") as backend:
            assert backend.name == url
        await asyncio.gather(*handlers)


class Service:
    async def model(self, task):
        return Builtin()

    async def answer(self, request):
        return kernel_ridge(request)


def post(handler, body, *, every=0.0, ends=True):
    async def receive():
        await asyncio.sleep(every)
        return {"type": "http.request", "body": body, "more_body": not ends}

    return asyncio.create_task(
        handler.handle(HttpRequest({"type": "http", "method": "POST", "headers": []}, receive)),
    )


@pytest.mark.parametrize("every", [1000, 0.01], ids=["stalls", "trickles"])
async def test_a_slow_upload_times_out(monkeypatch, every):
    monkeypatch.setattr(uploads, "LONGEST_STALL", 0.1)
    slow = post(Handler(Service(), None, 10**6, 1), b" ", every=every, ends=False)
    assert (await asyncio.wait_for(slow, HANG)).status_code == 408


async def test_a_stalled_upload_holds_neither_the_queue_nor_a_shutdown(monkeypatch):
    monkeypatch.setattr(uploads, "LONGEST_STALL", 1000)
    handler = Handler(Service(), None, 10**6, 1)
    stalled = post(handler, b"{", every=1000, ends=False)
    assert (await post(handler, json.dumps(GOOD).encode())).status_code == 200
    handler.uploads.close()
    assert (await asyncio.wait_for(stalled, HANG)).status_code == 408


@pytest.mark.parametrize(
    "change",
    [
        {"X_test": [[10**400]]},
        {"X_train": [[10**400], [0.5]]},
        {"X_train": {"a": [-(10**30), 1]}},
        {"y_train": [10**30, 1]},
        {"y_train": [10**400, 1], "task_config": {"task": "regression"}},
        {"y_train": ["\ud800", "a"]},
        {"y_train": [{"a": [1]}, {"a": [2]}]},
        {"X_train": [{"a": 1}, [2]]},
        {"X_train": [[1], 2]},
        {"X_train": {"a": [1, 2], "b": [1]}},
    ],
)
def test_huge_integers_and_ragged_tables_are_the_clients_fault(served, change):
    assert httpx.post(served, content=json.dumps(GOOD | change)).status_code == 422
