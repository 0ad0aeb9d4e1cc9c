import logging
import shutil
from pathlib import Path

import pytest

from tests.fakes.cloud import SIGNATURE
from tests.fakes.hosted import Hosted
from tests.fakes.http import Outgoing
from tests.fakes.service import TOKEN
from tests.scoring.test_faults import X, search
from vipcop_remote import VipcopError, connect, load


def on_disk():
    return b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file()).decode(
        "latin1",
    )


def test_no_token_or_signed_url_in_logs_reprs_or_files(fake, caplog):
    with fake(faults=0.1, kinds=["5xx", "drop"]) as service, caplog.at_level(logging.DEBUG):
        connection = service.connect()
        result = search(connection, calls=15, run_dir="run")
        result.predict(X)
    shown = f"{caplog.text} {result} {result!r} {result.summary} {connection!r} {vars(connection)} {on_disk()}"
    assert TOKEN not in shown
    assert SIGNATURE not in shown


def test_a_key_in_the_url_is_not_stored():
    with Hosted(token=None) as service:
        result = search(f"{service.url}?key=hunter2", calls=3, run_dir="run")
    assert "hunter2" not in f"{result} {on_disk()}"
    with pytest.raises(VipcopError, match="password") as caught:
        connect("https://me:hunter2@models.example/predict")
    assert "hunter2" not in str(caught.value)


def test_a_redirect_is_not_followed(fake):
    with (
        Hosted() as elsewhere,
        fake(script=lambda _: Outgoing(307, {}, {"Location": elsewhere.url})) as service,
    ):
        with pytest.raises(VipcopError, match="Redirects are not followed"):
            search(service.connect())
        assert not elsewhere.log


def test_a_token_needs_https_beyond_loopback(monkeypatch):
    monkeypatch.setenv("VIPCOP_ENDPOINT_TOKEN", TOKEN)
    with pytest.raises(VipcopError, match="plain HTTP"):
        connect("http://models.example/predict")
    assert connect("http://models.example/predict", insecure=True).backend.host == "models.example"
    with pytest.raises(VipcopError, match="one host only"):
        connect(["https://a.example/predict", "https://b.example/predict"])


@pytest.mark.parametrize(
    "body",
    [
        {"message": f"Bad row, with {TOKEN}: {{'X_train': [[31337.5, 2]]}}"},
        {"detail": [{"msg": "Bad row", "input": [31337.5]}]},
        {"message": "Bad row, input_value=31337.5"},
        b"Bad row " + b"31337.5, " * 9000,
    ],
    ids=["message", "detail", "pydantic", "text"],
)
def test_a_422_is_cut_before_the_data_that_it_echoes(body):
    with (
        Hosted(script=lambda _: Outgoing(422, body)) as service,
        pytest.raises(VipcopError, match="Bad row") as caught,
    ):
        search(service.connect())
    assert "31337" not in str(caught.value)
    assert TOKEN not in str(caught.value)


def test_a_run_from_elsewhere_sends_nothing_until_its_host_is_named(monkeypatch):
    monkeypatch.setenv("VIPCOP_ENDPOINT_TOKEN", TOKEN)
    with Hosted() as service:
        search(service.url, calls=3, run_dir="run")
        assert len(load("run").predict(X[:4])) == 4
        shutil.rmtree("cache")
        service.log.clear()
        with pytest.raises(VipcopError, match="comes from elsewhere"):
            load("run").predict(X)
        assert not service.log
        assert len(load("run", backend=service.url).predict(X)) == 600
