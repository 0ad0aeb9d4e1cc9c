"""What a service's failures and notices come to mean."""

import json

import pytest
from tabpfn_client import foundry

from tests.fakes.cloud import NO_ROUTE, Cloud
from tests.fakes.hosted import Hosted
from tests.fakes.http import Outgoing
from tests.scoring.test_faults import X, Y, predicts, search
from tests.scoring.test_scorer import CONTEXTS, values
from vipcop_backends.remote.http.response import Response
from vipcop_backends.remote.priorlabs import api
from vipcop_remote import Budget, VipcopError, connect, dry_run
from vipcop_remote.errors import (
    Fatal,
    ModelFailed,
    QuotaSpent,
    Throttled,
    TimedOut,
    TooLarge,
    Transient,
    VipcopWarning,
)

AZURE_STATUS = "ms-azureml-model-error-statuscode"
TRACE = "3373ccbe99ff4152ab546cbc1739c96f"


def failure(status, body=None, headers=None):
    return Response("a.example", status, headers or {}, json.dumps(body).encode(), ["hunter2"]).failure()


@pytest.mark.parametrize(
    ("status", "kind", "billed"),
    [
        (401, Fatal, False),
        (413, TooLarge, False),
        (422, ModelFailed, True),
        (426, Fatal, False),
        (429, Throttled, False),
        (503, Transient, True),
        (504, TimedOut, True),
    ],
)
def test_a_status_means_the_same_inside_a_200_or_a_424(status, kind, billed):
    for error in (
        failure(status),
        failure(200, {"_streamed_error": True, "status_code": status}),
        failure(424, headers={AZURE_STATUS: str(status)}),
    ):
        assert (type(error), error.billed) == (kind, billed)


@pytest.mark.parametrize("headers", [{}, {AZURE_STATUS: "0"}, {AZURE_STATUS: "soon"}])
def test_a_424_without_a_real_status_is_not_retried(headers):
    assert type(failure(424, headers=headers)) is ModelFailed


async def test_a_424_is_unwrapped_when_it_comes_through_the_vendors_estimator():
    def on_azure(x, y, queries):
        return foundry.TabPFNClassifier(service.url, service.token).fit(x, y).predict_proba(queries)

    busy = Outgoing(424, {"message": "Overloaded"}, {AZURE_STATUS: 503})
    with Hosted(script=lambda request: len(service.log) == 1 and busy) as service:
        assert None not in await values(connect(on_azure, identity="azure"), CONTEXTS[:1])


@pytest.mark.parametrize(
    "body",
    [
        {"message": "No GPU for hunter2", "trace_id": TRACE},
        {"error": {"code": 7, "message": "No GPU for hunter2", "trace_id": TRACE}},
        {"detail": {"error": {"message": "No GPU for hunter2"}}, "request_id": TRACE},
        {"errors": [{"message": "No GPU for hunter2", "input": [1.5]}], "trace_id": TRACE},
        {"message": json.dumps({"message": "No GPU for hunter2"}), "trace_id": TRACE},
        f"No GPU for hunter2. Report trace ID: {TRACE}.",
    ],
)
def test_a_message_keeps_nested_words_and_the_trace_id(body):
    assert str(failure(500, body)) == f"a.example answered 500: No GPU for ***. Trace id: {TRACE}."


def test_the_trace_id_outlasts_a_message_that_is_cut():
    assert TRACE in str(failure(422, {"message": "Cannot read [1.5, 2.5]", "trace_id": TRACE}))
    assert TRACE in str(failure(502, headers={"x-request-id": TRACE}))


@pytest.mark.parametrize(("wait", "kind"), [("0", Throttled), ("60", Throttled), ("1800", QuotaSpent)])
def test_a_429_with_a_short_wait_is_a_pause_whatever_its_words(wait, kind):
    body = {"message": "Quota exceeded", "error_code": "INSUFFICIENT_QUOTA"}
    assert type(failure(429, body, {"retry-after": wait})) is kind


async def test_a_426_says_that_the_client_is_too_old(fake):
    with fake(script=lambda request: Outgoing(426, {"message": "Upgrade Required"})) as service:
        with pytest.raises(VipcopError, match="client is too old"):
            await values(service.connect(), CONTEXTS[:1])
        assert len(service.log) <= 2


async def test_a_deprecation_warns_once_with_its_date_and_page(fake):
    class Retiring(fake):
        def respond(self, request):
            reply = super().respond(request)
            reply.headers = {
                "Deprecation": "true",
                "Sunset": "Tue, 01 Jun 2027 00:00:00 GMT",
                "Link": '<https://a.example/terms>; rel="license", <https://a.example/upgrade>; rel="deprecation"',
            }
            return reply

    with Retiring() as service, pytest.warns(VipcopWarning, match="2027-06-01.*a.example/upgrade") as caught:
        assert None not in await values(service.connect(), CONTEXTS[:3])
    assert len(caught) == 1


def test_without_a_price_route_only_a_budget_in_tokens_is_refused():
    with Cloud(script=lambda request: "estimate_cost" in request.path and NO_ROUTE) as cloud:
        assert dry_run(X, Y, backend=cloud.connect(), max_rows=40).calls
        assert len(search(cloud.connect(), calls=3).predict(X[:5])) == 5
        with pytest.raises(VipcopError, match="budget in calls"):
            dry_run(X, Y, backend=cloud.connect(), max_rows=40, budget=Budget(tokens=10**6))


async def test_the_cloud_may_take_as_long_as_its_vendor_allows_but_not_stay_silent(monkeypatch):
    assert connect("priorlabs", token="x").timeout == 7200
    assert connect("priorlabs", token="x", timeout=5).timeout == 5
    monkeypatch.setitem(api.Api.send.__kwdefaults__, "silence", 0.5)
    hang = Outgoing(drop=True, delay=30)
    with Cloud(script=lambda request: predicts(request) and cloud.log.count(request.path) == 1 and hang) as cloud:
        assert None not in await values(cloud.connect(), CONTEXTS[:1])
