"""`kumo` against imitations of NVIDIA's service and of its container."""

import asyncio
import json
import pickle
import shutil
from pathlib import Path

import httpx
import numpy as np
import pytest

from tests.fakes.http import Incoming
from tests.fakes.kumo import KumoContainer, KumoService, problem
from tests.fakes.models import messy, neighbours, table
from tests.fakes.service import TOKEN
from vipcop_remote import Budget, Context, Scorer, VipcopError, connect, load, optimize
from vipcop_remote.errors import InputError

X, CODES = table(600, classes=12)  # they are sent as text, in which "10" sorts before "2"
Y = np.array(list("abcdefghijkl"))[CODES]


def score(backend, contexts=1, y=Y, queries=50):
    """The answers for contexts of 150 rows each, and the calls that were counted."""

    async def run():
        validation = (X[-queries:], y[-queries:])
        async with Scorer(X[:200], y[:200], validation=validation, backend=backend) as scorer:
            asked = [Context(range(start, start + 150), range(4)) for start in range(contexts)]
            return [each.answer for each in await scorer.score(asked)], scorer.calls

    return asyncio.run(run())


@pytest.mark.parametrize("kind", [KumoService, KumoContainer])
@pytest.mark.parametrize("classify", [True, False])
def test_answers_are_put_in_the_order_of_the_rows_and_the_classes(kind, classify):
    y = Y if classify else X[:, 0] + X[:, 1]
    with kind() as service:
        (answer,), calls = score(service.connect(), y=y)
    assert np.allclose(answer, neighbours(X[:150], y[:150], X[-50:], classify), atol=1e-5)
    assert calls == 1


def test_by_default_it_calls_nvidia_with_the_environments_key(monkeypatch):
    service = KumoService()
    urls = []

    def in_process(request):
        urls.append(str(request.url))
        headers = {"content-encoding": None, **request.headers}
        reply = service.respond(Incoming(request.method, request.url.path, {}, headers, request.content, ""))
        return httpx.Response(reply.status, json=reply.body)

    with pytest.raises(InputError, match="NVIDIA_API_KEY"):
        connect("kumo")
    monkeypatch.setenv("NVIDIA_API_KEY", TOKEN)
    score(connect("kumo", transport=httpx.MockTransport(in_process)))
    assert urls == ["https://ai.api.nvidia.com/v1/structured-data/nvidia/kumo-tabular/predictions"]


@pytest.mark.parametrize("route", ["", "/", "/v1", "/v1/predictions"])
def test_a_container_never_gets_the_key_for_nvidia(route, monkeypatch):
    monkeypatch.setenv("NVIDIA_API_KEY", TOKEN)
    with KumoContainer(key=None) as service:
        score(connect("kumo", url=service.base + route))
    assert TOKEN not in str(service.last_headers)


def test_no_name_or_text_is_sent_and_no_key_is_kept():
    frame, labels = messy(300)
    with KumoContainer() as service:
        connection = service.connect(headers={"X-Gateway-Key": "gate-91c2"})
        result = optimize(frame, labels, backend=connection, max_rows=60, budget=Budget(calls=6), run_dir="run")
    assert service.last_headers["x-gateway-key"] == "gate-91c2"
    assert not any(word in json.dumps(service.last) for word in ("colour", "green", "outcome", "churn"))
    types = [column["stype"] for column in service.last["schema"]["instance_table"]["columns"].values()]
    assert {"numerical", "categorical"} == set(types[:-1])

    kept = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    kept += [pickle.dumps(connection), pickle.dumps(result)]
    assert not any(secret in data for data in kept for secret in (TOKEN.encode(), b"gate-91c2"))


def test_a_saved_run_finds_its_container_again_but_only_on_this_machine():
    with KumoContainer(key=None) as service:
        optimize(X, Y, backend=service.connect(), max_rows=60, budget=Budget(calls=6), run_dir="run")
        load("run").predict(X[:5])
        sent = len(service.log)
        shutil.rmtree("cache")
        for backend in (None, "kumo"):
            with pytest.raises(VipcopError):
                load("run", backend=backend).predict(X[5:10])
    assert len(service.log) == sent


@pytest.mark.parametrize("kind", [KumoService, KumoContainer])
def test_a_refused_key_is_tried_once_and_not_repeated(kind):
    with kind() as service, pytest.raises(VipcopError, match="401") as caught:
        score(service.connect(token="wrong-key-77"))
    assert "wrong-key-77" not in str(caught.value)
    assert len(service.log) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"url": "http://models.invalid:8000", "token": TOKEN}, "over plain HTTP"),
        ({"url": f"https://models.invalid?key={TOKEN}"}, "no query"),
        ({"url": "localhost:8000"}, "must start with http"),
    ],
)
def test_an_unsafe_or_malformed_address_is_refused(options, words):
    with pytest.raises(InputError, match=words) as caught:
        connect("kumo", **options)
    assert TOKEN not in str(caught.value)


def test_a_validation_error_gives_its_reasons_and_is_not_retried():
    reasons = [{"name": "context.instance_table.rows[3][1]", "reason": "not finite"}] * 2
    refusal = problem(422, "VALIDATION_FAILED", "Request validation failed.", invalid_params=reasons)
    with KumoService(script=lambda _: refusal) as service:
        with pytest.raises(VipcopError, match=r"Request validation failed\. not finite\."):
            score(service.connect())
        assert len(service.log) == 1


def test_too_many_context_rows_are_blamed_at_no_cost():
    with KumoService(most_rows=100) as service:
        connection = service.connect()
        with pytest.raises(VipcopError, match="N_train 150 exceeds limit 100"):
            score(connection, queries=400)
    assert (len(service.log), connection.calls) == (1, 0)


@pytest.mark.parametrize("limit", [{"most_queries": 128}, {"most_bytes": 30_000}])
def test_a_servers_own_lower_limits_split_the_queries(limit):
    with KumoContainer(**limit) as service:
        (answer,), calls = score(service.connect(), queries=400)
    assert np.allclose(answer, neighbours(X[:150], Y[:150], X[-400:]), atol=1e-5)
    assert calls == service.billed > 1


def test_faulty_replies_are_never_used():
    with KumoService() as service:
        expected, _ = score(service.connect(), 12)
    with KumoService(faults=0.3, hang=0) as service:
        answers, calls = score(service.connect(), 12)
    assert np.array_equal(answers, expected)
    assert calls >= service.billed > 12
