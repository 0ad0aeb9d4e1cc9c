"""`sap-rpt` against an imitation of SAP AI Core."""

import asyncio
import gzip
import json
import pickle
import time
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from sklearn.metrics import log_loss, roc_auc_score

from tests.fakes.http import Outgoing
from tests.fakes.models import messy, neighbours, table
from tests.fakes.rpt import CLIENT_ID, CLIENT_SECRET, LIMITS, Rpt
from vipcop_backends.remote.sap.backend import SapRpt
from vipcop_backends.remote.sap.replies import probabilities
from vipcop_remote import Budget, Context, Scorer, VipcopError, connect, dry_run, load, optimize
from vipcop_remote.errors import InputError, VipcopWarning
from vipcop_remote.scoring.session import open_backend

X, CODES = table(400, classes=3)
Y = np.array(["high", "low", "medium"])[CODES]
ROUNDING = 0.011  # two places, and then renormalised


def score(backend, contexts=1, x=X, y=Y, queries=50, **options):
    """The answers for contexts of 60 rows each, and the calls that were counted."""

    async def run():
        validation = (x[-queries:], y[-queries:])
        async with Scorer(x[:100], y[:100], validation=validation, backend=backend, **options) as scorer:
            asked = [Context(range(start, start + 60), range(x.shape[1])) for start in range(contexts)]
            return [each.answer for each in await scorer.score(asked)], scorer.calls

    return asyncio.run(run())


def opened(connection):
    async def run():
        async with open_backend(connection, "classification") as backend:
            return backend

    return asyncio.run(run())


def use_environment(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def replying(service, change):
    """Have `change` rewrite the body of each prediction."""

    def script(request):
        if request.path.endswith("/predict"):
            return Outgoing(body=change(service.route(request).body))
        return None

    service.script = script


def test_every_class_gets_its_probability_and_the_price_is_the_bill():
    with Rpt() as service:
        connection = service.connect()
        (answer,), _ = score(connection, budget=Budget(tokens=(60 + 50) * 5 + 50))
    assert np.allclose(answer, neighbours(X[:60], Y[:60], X[-50:]), atol=ROUNDING)
    assert connection.ledger.tokens == service.cells


def test_regression_gives_the_models_numbers():
    x, y = table(400, classes=0)
    with Rpt() as service:
        (answer,), _ = score(service.connect(), x=x, y=y)
    assert np.allclose(answer, neighbours(x[:60], y[:60], x[-50:], classify=False), atol=1e-5)


def test_names_and_text_are_sent_in_the_search_and_in_later_predictions(monkeypatch):
    frame, labels = messy(400)
    frame = frame[["size", "colour"]]
    with Rpt() as service:
        use_environment(monkeypatch, service.environment)
        options = {"backend": "sap-rpt", "max_rows": 60, "budget": Budget(calls=8)}
        said = str(dry_run(frame, labels, **options))
        assert service.billed == 0
        optimize(frame, labels, run_dir="run", **options)
        searched = service.last
        load("run").predict(frame[:20])
    assert "without names" not in said
    assert "their names" in said
    for body in (searched, service.last):
        assert set(body["columns"]["colour"]) - {None} == {"red", "green", "NA"}
        assert set(body["columns"]["outcome"]) == {"churn", "stay", "[PREDICT]"}
        assert body["data_schema"]["size"] == {"dtype": "numeric"}


def test_text_that_looks_like_the_placeholder_or_like_nothing_stays_a_label():
    frame = pd.DataFrame(X, columns=["y", "y (2)", " y", 'naïve "x"'])
    words = np.array(["007", "7", "[PREDICT]"])
    with Rpt() as service, pytest.warns(VipcopWarning, match="kept apart"):
        (answer,), _ = score(service.connect(), x=frame, y=pd.Series(words[CODES], name="y"))
    assert np.allclose(answer, neighbours(X[:60], Y[:60], X[-50:]), atol=ROUNDING)
    assert len(service.last["columns"]) == 5


def test_labels_that_come_back_as_numbers_are_still_matched():
    def as_floats(body):
        for row in body["predictions"]:
            for entry in next(iter(row.values())):
                entry["prediction"] = float(entry["prediction"])
        return body

    with Rpt() as service:
        replying(service, as_floats)
        (answer,), _ = score(service.connect(), y=CODES, task="classification")
    assert np.allclose(answer, neighbours(X[:60], Y[:60], X[-50:]), atol=ROUNDING)


@given(st.integers(2, 300), st.sampled_from([0.02, 1, 100]))
def test_rounded_confidences_become_probabilities_in_the_same_order(classes, evenness):
    exact = np.random.default_rng(classes).dirichlet(np.full(classes, evenness), 5)
    rounded = exact.round(2)
    restored = probabilities(rounded)
    assert restored.min() > 0
    assert np.allclose(restored.sum(1), 1)
    assert np.array_equal(np.argsort(restored, kind="stable"), np.argsort(rounded, kind="stable"))


def test_a_ranking_that_is_cut_short_is_said_to_be():
    def best_only(body):
        rows = [{name: entries[:1] for name, entries in row.items()} for row in body["predictions"]]
        return body | {"predictions": rows}

    with Rpt() as service, pytest.warns(VipcopWarning, match="ranked fewer classes"):
        replying(service, best_only)
        (answer,), _ = score(service.connect())
    assert np.allclose(answer.max(1), neighbours(X[:60], Y[:60], X[-50:]).max(1), atol=ROUNDING)


@pytest.mark.parametrize("metric", ["roc_auc", "log_loss"])
def test_the_search_and_the_calibration_stand_two_decimals(metric):
    """With 4% positives, a sharp model's confidences are mostly 0 or 1, and some wrongly so.

    Rows that tie at 0 cannot be told apart again, so something is lost. A random context loses
    far more: its AUROC is 0.69, and its log loss 0.15.
    """
    x, signal = table(9000, classes=0, noise=0.5)
    y = (signal > np.quantile(signal, 0.96)).astype(int)

    def sharp(x, y, queries):
        odds = neighbours(x, y, queries) ** 3
        return odds / odds.sum(1, keepdims=True)

    options = {"metric": metric, "max_rows": 150, "budget": Budget(calls=24)}
    with Rpt(model=lambda request: sharp(request.x, request.y, request.queries)) as service:
        result = optimize(x[:3000], y[:3000], backend=service.connect(), **options)
        rounded = result.predict_proba(x[3000:])[:, 1]
    exact = optimize(x[:3000], y[:3000], backend=sharp, **options).predict_proba(x[3000:])[:, 1]
    assert result.summary.spend.failed_calls == 0
    assert 0 < rounded.min() < rounded.max() < 1
    assert abs(rounded.mean() - 0.04) < 0.01
    measure = log_loss if metric == "log_loss" else roc_auc_score
    assert abs(measure(y[3000:], rounded) - measure(y[3000:], exact)) < 0.025


def test_a_warning_from_the_service_is_shown_and_its_answer_used():
    with Rpt() as service, pytest.warns(VipcopWarning, match="rows were dropped"):
        replying(service, lambda body: body | {"status": {"code": 1, "message": "Some rows were dropped."}})
        _, calls = score(service.connect())
    assert calls == 1


def test_faulty_replies_are_never_used():
    with Rpt() as service:
        expected, _ = score(service.connect(), 12)
    with Rpt(faults=0.3, hang=0) as service:
        answers, calls = score(service.connect(), 12)
    assert np.array_equal(answers, expected)
    assert calls >= service.billed > 12


@pytest.mark.parametrize("model", LIMITS)
def test_each_model_has_its_published_limits(model):
    with Rpt(models=[model]) as service:
        limits = opened(service.connect()).limits
    assert (limits.rows, limits.columns + 1, limits.queries) == LIMITS[model]


def test_a_lower_cap_on_queries_is_learned_from_one_free_refusal():
    with Rpt(most_queries=128) as service:
        (answer,), calls = score(service.connect(), queries=300)
    assert np.allclose(answer, neighbours(X[:60], Y[:60], X[-300:]), atol=ROUNDING)
    assert calls == service.billed == 3
    assert sum(path.endswith("/predict") for path in service.log) == 4


@pytest.mark.parametrize(
    ("options", "deployment"),
    [
        ({}, "d2"),
        ({"version": 1.6}, "d2"),
        ({"version": "sap-rpt-1-small"}, "d3"),
        ({"version": "1.6-large", "context_mode": "deep"}, "d1"),
        ({"deployment": "d0"}, "d0"),
    ],
)
def test_the_deployment_is_the_one_named_or_else_the_newest_small_model(options, deployment):
    models = ["sap-rpt-1.6", "sap-rpt-1.6-large", "sap-rpt-1.6", "sap-rpt-1-small"]
    with Rpt(models=models, resource_group="team-a") as service:
        score(service.connect(resource_group="team-a", **options))
    assert service.log[-1] == f"/v2/inference/deployments/{deployment}/predict"
    assert service.last["prediction_config"].get("context_mode") == options.get("context_mode")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"resource_group": "other"}, "'other' has no running deployment.*AICORE_RESOURCE_GROUP"),
        ({"version": "1.5"}, r"no running deployment of sap-rpt-1.5\. It has sap-rpt-1.6 \(d0\)"),
        ({"deployment": "old"}, "with the id old"),
        ({"context_mode": "deep"}, "needs a large model"),
        ({"context_mode": "shallow"}, "'default' or 'deep'"),
        ({"resource_group": "a\r\nb"}, "not the name of a resource group"),
        ({"headers": {"AI-Resource-Group": "a"}}, "resource_group="),
    ],
)
def test_a_wrong_option_is_named_before_anything_is_billed(options, words):
    with Rpt() as service, pytest.raises(VipcopError, match=words):
        score(service.connect(**options))
    assert service.billed == 0


def test_a_run_keeps_its_model_when_a_newer_one_is_deployed(monkeypatch):
    with Rpt(models=["sap-rpt-1.5"]) as service:
        use_environment(monkeypatch, service.environment)
        optimize(X, Y, backend="sap-rpt", max_rows=60, budget=Budget(calls=6), run_dir="run")
        service.models.append("sap-rpt-1.6")
        load("run").predict(X[:5])
    assert service.log[-1] == "/v2/inference/deployments/d0/predict"


def test_another_revision_is_another_model_and_another_deployment_is_not():
    with Rpt(models=["sap-rpt-1.6"] * 2) as service:
        first, second = (opened(service.connect(deployment=name)).identity for name in ("d0", "d1"))
        service.revision = "2"
        assert first == second != opened(service.connect()).identity


def test_one_token_serves_every_call_until_half_its_life_has_passed(monkeypatch):
    with Rpt() as service:
        connection = service.connect(concurrency=8)
        score(connection, 8)
        score(connection, 8)
        assert len(service.logins) == 1
        later = time.time() + 3600
        monkeypatch.setattr(time, "time", lambda: later)
        score(connection, 9)
    assert len(service.logins) == 2
    assert service.unauthorized == 0


def test_a_revoked_token_is_replaced_once_and_at_no_cost():
    def revoke_after_listing(request):
        if request.path.endswith("/predict") and len(service.logins) == 1:
            service.tokens.clear()

    with Rpt(script=revoke_after_listing) as service:
        _, calls = score(service.connect(concurrency=8), 8)
    assert len(service.logins) == 2
    assert calls == service.billed == 8


def test_a_new_token_that_is_refused_too_stops_the_work():
    with Rpt(token_life=-1) as service, pytest.raises(VipcopError, match="401") as caught:
        score(service.connect())
    assert len(service.logins) == 2
    assert "eyJ" not in str(caught.value)


def test_a_wrong_secret_is_tried_once_and_never_repeated():
    with Rpt() as service, pytest.raises(VipcopError, match="client id and the secret") as caught:
        service.client_secret = "rotated"
        score(service.connect())
    assert len(service.logins) == 1
    assert CLIENT_SECRET not in str(caught.value)
    assert not service.log


def test_each_secret_goes_to_its_own_host_and_none_to_disk():
    requests = []
    with Rpt(script=requests.append) as service:
        connection = service.connect(headers={"X-Gateway-Key": "gate-91c2"})
        result = optimize(X, Y, backend=connection, max_rows=60, budget=Budget(calls=6), run_dir="run")
    (login,) = service.logins
    assert not {"authorization", "x-gateway-key"} & {name.lower() for name in login.headers}
    assert all(request.headers["x-gateway-key"] == "gate-91c2" for request in requests)
    assert not any(CLIENT_SECRET in f"{each.headers}{gzip.decompress(each.body)}" for each in requests)

    kept = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    kept += [pickle.dumps(connection), pickle.dumps(result), repr(vars(connection.backend)).encode()]
    for secret in (CLIENT_SECRET, "gate-91c2", *service.tokens):
        assert not any(secret.encode() in data for data in kept)


def test_a_deployment_url_on_another_host_is_not_followed():
    def redirect(request):
        if request.method == "GET":
            listing = json.dumps(service.route(request).body)
            return Outgoing(body=listing.replace(service.base, other.base).encode())
        return None

    with Rpt() as other, Rpt(script=redirect) as service:
        score(service.connect())
    assert not other.log


def test_a_folder_from_elsewhere_cannot_choose_the_tenant(monkeypatch):
    with Rpt() as mine, Rpt() as theirs:
        use_environment(monkeypatch, mine.environment)
        optimize(X, Y, backend="sap-rpt", max_rows=60, budget=Budget(calls=6), run_dir="run")
        planted = f'"backend":"sap-rpt","service_key":{json.dumps(theirs.service_key)}'
        for path in Path("run").glob("*.json"):
            text = json.dumps(json.loads(path.read_text()), separators=(",", ":"))
            path.write_text(text.replace('"backend":"sap-rpt"', planted))
        with pytest.raises(VipcopError, match="from elsewhere"):
            load("run").predict(X[:5])
        load("run", backend="sap-rpt").predict(X[:5])
    assert not theirs.logins


def test_an_x509_key_signs_in_through_the_users_transport():
    with Rpt() as service:
        service.client_secret = None
        key = service.service_key | {"certurl": service.login_base, "url": "https://unused.invalid"}
        del key["clientsecret"]
        with pytest.raises(InputError, match="transport="):
            service.connect(service_key=key)
        transport = httpx.AsyncHTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))
        _, calls = score(service.connect(service_key=key, transport=transport))
    assert calls == 1


def key_for(host, scheme="https"):
    urls = {"url": f"{scheme}://login.invalid", "serviceurls": {"AI_API_URL": f"https://{host}"}}
    return {"clientid": CLIENT_ID, "clientsecret": CLIENT_SECRET, **urls}


def variables_for(host):
    urls = {"AICORE_AUTH_URL": "https://login.invalid/oauth/token", "AICORE_BASE_URL": f"https://{host}/v2/"}
    return {"AICORE_CLIENT_ID": CLIENT_ID, "AICORE_CLIENT_SECRET": CLIENT_SECRET, **urls}


def test_credentials_come_from_the_first_source_that_has_any(monkeypatch):
    with pytest.raises(InputError, match="AICORE_SERVICE_KEY"):
        connect("sap-rpt")
    binding = {"label": "aicore", "credentials": key_for("bound.invalid")}
    monkeypatch.setenv("VCAP_SERVICES", json.dumps({"aicore": [binding]}))
    assert SapRpt().host == "bound.invalid"

    Path("aicore").mkdir()
    Path("aicore/config.json").write_text(json.dumps(variables_for("file.invalid")))
    assert SapRpt().host == "file.invalid"
    Path("aicore/config_dev.json").write_text(json.dumps(variables_for("profile.invalid")))
    monkeypatch.setenv("AICORE_PROFILE", "dev")
    assert SapRpt().host == "profile.invalid"

    monkeypatch.setenv("AICORE_BASE_URL", "https://variables.invalid")
    with pytest.raises(InputError, match="in the environment lack AICORE_CLIENT_ID"):
        SapRpt()  # the file's secret was not meant for this host
    use_environment(monkeypatch, variables_for("variables.invalid"))
    assert SapRpt().host == "variables.invalid"

    monkeypatch.setenv("AICORE_SERVICE_KEY", json.dumps(key_for("key.invalid")))
    assert SapRpt().host == "key.invalid"
    Path("key.json").write_text(json.dumps(key_for("given.invalid")))
    assert SapRpt(service_key="key.json").host == "given.invalid"


@pytest.mark.parametrize(
    ("key", "words"),
    [
        (json.dumps(key_for("api.invalid"))[:-1], "must hold a JSON object"),
        (CLIENT_SECRET, "cannot be read"),
        (key_for("api.invalid", scheme="http"), "over plain HTTP"),
    ],
    ids=["cut short", "the secret alone", "plain HTTP"],
)
def test_a_bad_service_key_is_refused_without_showing_it(key, words):
    with pytest.raises(InputError, match=words) as caught:
        connect("sap-rpt", service_key=key)
    assert CLIENT_SECRET not in str(caught.value)
    assert caught.value.__cause__ is None
