"""`connect(..., transport=)` takes an httpx transport, which stays the user's own."""

import asyncio
import json
import logging
import pickle
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import trustme

from tests.fakes.cloud import SIGNATURE, Cloud
from tests.fakes.hosted import Hosted
from tests.fakes.http import listening
from tests.fakes.models import table
from vipcop_backends.remote.http.client import Client
from vipcop_backends.remote.http.transports import UserTransport
from vipcop_remote import Budget, VipcopError, connect, load, optimize
from vipcop_remote.errors import Fatal, InputError, Transient

X, Y = table(300, 4)
URL = "https://models.invalid/predict"


def search(backend, **options):
    budget = Budget(calls=3)
    return optimize(X, Y, backend=backend, strategy="random", max_rows=40, budget=budget, **options)


class Counting(httpx.AsyncHTTPTransport):
    """A real transport, with real connections."""

    requests = 0
    is_closed = False

    async def handle_async_request(self, request):
        self.requests += 1
        return await super().handle_async_request(request)

    async def aclose(self):
        self.is_closed = True
        await super().aclose()


@pytest.fixture
def transport():
    transport = Counting()
    yield transport
    asyncio.run(transport.aclose())


def coin(request):
    if request.method == "GET":
        return httpx.Response(405)
    queries = json.loads(request.content)["X_test"]
    return httpx.Response(200, json={"prediction": [[0.5, 0.5]] * len(queries)})


def test_one_transport_carries_a_search_and_later_predictions(fake, transport, caplog):
    caplog.set_level(logging.DEBUG)
    with fake() as service:
        connection = service.connect(transport=transport)
        result = search(connection)
        with ThreadPoolExecutor(3) as threads:
            predictions = list(threads.map(result.predict, np.split(X, 3)))
    assert len(np.concatenate(predictions)) == len(X)
    uploads = 3 * service.billed if fake is Cloud else 0  # storage keeps no log
    assert transport.requests == len(service.log) + uploads
    assert connection.calls == service.billed
    assert not transport.is_closed
    assert SIGNATURE not in caplog.text


def test_a_run_does_not_reconnect_without_its_transport(fake, transport, monkeypatch):
    with fake() as service:
        monkeypatch.setenv("VIPCOP_ENDPOINT_TOKEN", service.token)
        monkeypatch.setenv("TABPFN_TOKEN", service.token)
        connection = service.connect(transport=transport)
        search(connection, run_dir="run")
        service.log.clear()
        with pytest.raises(InputError, match="transport"):
            load("run").predict(X)
        with pytest.raises(InputError, match="transport"):
            search(service.connect(), run_dir="run")
        with pytest.raises(InputError, match="transport"):
            connect(pickle.loads(pickle.dumps(connection)))
        assert not service.log
        assert len(load("run", backend=service.connect(transport=transport)).predict(X)) == len(X)


def test_a_pool_does_not_reconnect_without_its_transport(transport):
    with Hosted(token=None) as first, Hosted(token=None) as second:
        urls = [first.url, second.url]
        search(connect(urls, transport=transport), run_dir="run")
        with pytest.raises(InputError, match="transport"):
            search(urls, run_dir="run")


def test_a_mock_answers_in_place_of_the_service():
    result = search(connect(URL, transport=httpx.MockTransport(coin)))
    assert result.predict_proba(X).shape == (len(X), 2)


def test_a_mocks_answers_are_not_reused_for_the_real_service(transport):
    real = connect(URL).backend.identity
    assert connect(URL, transport=httpx.MockTransport(coin)).backend.identity != real
    assert connect(URL, transport=transport).backend.identity == real


def test_a_client_certificate_is_presented():
    authority = trustme.CA()
    server_tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server_tls.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(server_tls)
    authority.issue_cert("127.0.0.1").configure_cert(server_tls)
    client_tls = ssl.create_default_context()
    authority.configure_trust(client_tls)
    transport = httpx.AsyncHTTPTransport(verify=client_tls)
    service = Hosted(token=None)
    with listening(service.respond, tls=server_tls) as base:
        with pytest.raises(VipcopError):
            # A refusal may come after the request has left, so this run keeps a budget of its own.
            search(connect(base, transport=transport), run_dir="refused")
        assert not service.log
        authority.issue_cert("me").configure_cert(client_tls)
        assert len(search(connect(base, transport=transport)).predict(X)) == len(X)
        asyncio.run(transport.aclose())


@pytest.mark.parametrize(
    ("kind", "billed"),
    [
        (httpx.ConnectError, False),
        (httpx.ConnectTimeout, False),
        (httpx.PoolTimeout, False),
        (httpx.ProxyError, False),
        (httpx.WriteError, True),
        (httpx.ReadError, True),
        (httpx.ReadTimeout, True),
        (httpx.RemoteProtocolError, True),
        (httpx.DecodingError, True),
        (ssl.SSLError, True),
    ],
)
async def test_only_a_failure_before_sending_is_free(kind, billed):
    def fail(request):
        raise kind(f"No luck with {request.url}")

    async with Client(UserTransport(httpx.MockTransport(fail))) as client:
        with pytest.raises(Transient) as caught:
            await client.send("POST", f"{URL}?key=hunter2", b"rows")
    assert caught.value.billed is billed
    assert "hunter2" not in str(caught.value)


async def test_a_refused_client_certificate_stops_the_run():
    def fail(request):
        raise ssl.SSLError(1, "[SSL: TLSV13_ALERT_CERTIFICATE_REQUIRED] certificate required")

    async with Client(UserTransport(httpx.MockTransport(fail))) as client:
        with pytest.raises(Fatal, match="client certificate"):
            await client.send("GET", URL)


def test_a_blocking_transport_is_refused():
    with pytest.raises(InputError, match="async httpx transport"):
        connect(URL, transport=httpx.HTTPTransport())
