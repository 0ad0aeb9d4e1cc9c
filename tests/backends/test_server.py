"""A real `vipcop serve`, with the vendor's unmodified client as the witness."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pandas as pd
import pytest
from tabpfn_client import hosted

from tests.fakes.commands import serving, vipcop
from tests.fakes.hosted import Hosted
from tests.fakes.models import table
from vipcop_backends.local.builtin import kernel_ridge
from vipcop_remote import Budget, Request, connect, optimize

GOOD = {
    "task_config": {"task": "classification"},
    "X_train": [[0], [1]],
    "y_train": [0, 1],
    "X_test": [[1]],
}


@pytest.mark.parametrize("payload", ["json", "parquet"])
def test_the_official_classifier_gets_right_answers(served, payload):
    x, codes = table(120, classes=3)
    x[::9, 1] = np.nan
    colour = np.arange(120) % 2
    frame = pd.DataFrame(x, columns=list("abcd")).assign(colour=np.array(["blue", "red"])[colour])
    labels = np.array(["high", "low", "mid"])
    model = hosted.TabPFNClassifier(served, payload_format=payload).fit(
        frame[:90],
        labels[codes[:90]],
    )
    numbers = np.column_stack([x, colour])
    expected = kernel_ridge(Request("classification", numbers[:90], codes[:90], numbers[90:], (4,)))
    assert np.allclose(model.predict_proba(frame[90:]), expected, atol=1e-5)
    assert list(model.predict(frame[90:])) == list(labels[expected.argmax(1)])
    balanced = expected / np.bincount(codes[:90])
    model.set_params(balance_probabilities=True)
    assert np.allclose(
        model.predict_proba(frame[90:]),
        balanced / balanced.sum(1, keepdims=True),
        atol=1e-5,
    )


@pytest.mark.parametrize("payload", ["json", "parquet"])
def test_the_official_regressor_gets_right_answers(served, payload):
    x, y = table(120, classes=0)
    answer = hosted.TabPFNRegressor(served, payload_format=payload).fit(x[:90], y[:90]).predict(x[90:])
    assert np.allclose(
        answer,
        kernel_ridge(Request("regression", x[:90], y[:90], x[90:])),
        atol=1e-5,
    )


def test_a_served_model_gives_the_local_models_context(served):
    options = {"max_rows": 60, "budget": Budget(calls=15)}
    local = optimize(*table(), **options)
    remote = optimize(*table(), backend=served, **options)
    assert np.array_equal(local.rows, remote.rows)
    assert "builtin" in remote.summary.model.name
    assert served in remote.summary.model.name


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X_train": [[0], [1, 2]]}, "differ in length"),
        ({"y_train": [0]}, "one label for each row"),
        ({"y_train": [0, None]}, "no missing values"),
        ({"X_test": None}, "no x_test"),
        ({"X_test": [["word"]]}, "cannot be read"),
        ({"X_train": [[[0]], [[1]]]}, "lists or records"),
        ({"model_version": "v3"}, "one model"),
        ({"task_config": {"task": "ranking"}}, "needs a task"),
        (
            {"task_config": {"task": "regression", "predict_params": {"output_type": "quantiles"}}},
            "mean",
        ),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(served, change, message):
    response = httpx.post(served, json=GOOD | change)
    assert response.status_code == 422
    assert message in response.json()["message"]


def test_both_spellings_and_column_tables_are_taken(served):
    other = {
        "task_config": GOOD["task_config"],
        "x_train": {"a": [0, 1]},
        "y_train": [[0], [1]],
        "x_test": {"a": [1]},
    }
    assert httpx.post(served, json=other).json() == httpx.post(served, json=GOOD).json()
    assert httpx.post(served, content=b"{not json").status_code == 422
    assert httpx.post(served, json=GOOD, headers={"Origin": "https://example.org"}).status_code == 403


def test_the_token_the_size_limit_and_the_queue():
    limits = ["--max-megabytes", 0.01, "--queue", 2]
    with (
        Hosted(token=None, latency=0.5) as slow,
        serving("--backend", slow.url, *limits, VIPCOP_SERVE_TOKEN="abc") as url,
    ):

        def post(**content):
            return httpx.post(url, headers={"Authorization": "Bearer abc"}, **content)

        assert httpx.post(url, json=GOOD).status_code == 401
        assert post(content=b" " * 20_000).status_code == 413
        assert post(content=(b" " * 1000 for _ in range(20))).status_code == 413
        with ThreadPoolExecutor(8) as pool:
            responses = list(pool.map(lambda _: post(json=GOOD), range(8)))
        assert {response.status_code for response in responses} == {200, 429}
        assert all(response.headers["retry-after"] for response in responses if response.status_code == 429)
        with pytest.raises(Exception, match="401"):
            optimize(*table(), backend=connect(url, token="wrong"), max_rows=20)


def test_it_will_not_listen_beyond_loopback_without_a_token():
    done = vipcop("serve", "--host", "0.0.0.0", "--port", 0)
    assert done.returncode == 1
    assert "VIPCOP_SERVE_TOKEN" in done.stderr
