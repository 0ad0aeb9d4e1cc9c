"""`headers=` reach the service, and nothing else."""

from pathlib import Path

import pytest

from tests.fakes.cloud import Cloud
from tests.fakes.hosted import Hosted
from tests.fakes.http import Outgoing
from tests.scoring.test_faults import X, search
from tests.scoring.test_scorer import CONTEXTS, values
from vipcop_remote import VipcopError, connect, load

KEY = "gate-7c41d9"
HEADERS = {"X-Gate": f"Team {KEY}"}


def gate(request):
    return request.headers.get("x-gate") != HEADERS["X-Gate"] and Outgoing(403, {"message": "No entry"})


def test_headers_go_with_every_request_and_are_asked_for_again_since_they_are_not_stored(fake):
    with fake(script=gate) as service:
        search(service.connect(headers=HEADERS), calls=3, run_dir="run")
        assert not any(KEY.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file())
        with pytest.raises(VipcopError, match="headers, which are not stored"):
            load("run").predict(X[:3])
        assert len(load("run", backend=service.connect(headers=HEADERS)).predict(X[:3])) == 3


async def test_storage_does_not_get_them():
    class Watched(Cloud):
        def _store(self, request):
            return Outgoing(400, b"") if "x-gate" in request.headers else super()._store(request)

    with Watched() as cloud:
        assert None not in await values(cloud.connect(headers=HEADERS), CONTEXTS[:1])


async def test_a_message_that_repeats_one_hides_it(fake):
    refusal = Outgoing(403, {"message": f"Unknown {KEY}"})
    with fake(script=lambda request: refusal) as service, pytest.raises(VipcopError, match=r"Unknown \*\*\*"):
        await values(service.connect(headers=HEADERS), CONTEXTS[:1])


async def test_an_authorization_header_takes_the_place_of_the_environments_token(monkeypatch):
    monkeypatch.setenv("VIPCOP_ENDPOINT_TOKEN", "for-another-service")
    with Hosted() as service:
        headers = {"authorization": f"Bearer {service.token}"}
        assert None not in await values(connect(service.url, headers=headers), CONTEXTS[:1])
        with pytest.raises(VipcopError, match="not both"):
            service.connect(headers=headers)


def test_a_new_key_is_the_same_model_and_another_deployment_is_not():
    def identity(**headers):
        return connect("https://a.example/predict", headers=headers).backend.identity

    assert identity() == identity(api_key="one") == identity(api_key="two")
    assert identity(deployment="blue") != identity(deployment="green")


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        ("https://a.example", {"X-Gate": f"{KEY}\r\nHost: b.example"}),
        ("https://a.example", {f"X-Gate: {KEY}": ""}),
        ("https://a.example", {"Content-Length": KEY}),
        ("http://a.example", HEADERS),
    ],
)
def test_headers_that_cannot_be_sent_safely_are_refused_without_being_shown(url, headers):
    with pytest.raises(VipcopError, match="header") as refusal:
        connect(url, headers=headers)
    assert KEY not in str(refusal.value)
