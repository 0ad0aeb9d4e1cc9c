"""The cloud protocol's own rules."""

import numpy as np
import pytest

from tests.fakes.cloud import Cloud, tariff
from tests.fakes.http import Outgoing
from tests.fakes.models import Spy, neighbours, table
from tests.fakes.official import official_estimator
from tests.scoring.test_faults import X, Y, search
from tests.scoring.test_scorer import CONTEXTS, values
from vipcop_remote import Budget, Context, Scorer, VipcopError, connect, dry_run, load, optimize


@pytest.mark.parametrize(
    "quirk",
    ["chunks", "slow fit", "fit job", "202", "download", "reversed classes", "refit"],
)
async def test_every_form_of_reply_gives_the_right_answer(quirk):
    with Cloud(quirk) as cloud:
        assert await values(cloud.connect(), CONTEXTS[:3]) == pytest.approx(
            await values(Spy(), CONTEXTS[:3]),
        )
    assert cloud.billed == 3
    assert not cloud.uploads
    assert not cloud.tokens_at_storage


@pytest.mark.parametrize("quirk", ["chunks", "fit job", "download"])
def test_the_official_client_gets_right_answers_from_the_fake(quirk):
    with Cloud(quirk) as cloud:
        model = official_estimator(cloud).fit(X[:50], Y[:50])
        assert np.allclose(model.predict_proba(X[50:]), neighbours(X[:50], Y[:50], X[50:]))


async def test_a_409_is_success_and_the_users_own_upload_is_never_deleted():
    with Cloud() as cloud:
        x, y = table(400)
        official_estimator(cloud).fit(x[:30], y[:30])
        (own,) = cloud.uploads
        known = Outgoing(
            409,
            {"error_code": "DUPLICATE_TRAIN_SET_UPLOAD", "train_set_upload_id": own},
        )
        cloud.script = lambda request: "prepare_train" in request.path and known
        assert await values(cloud.connect(), CONTEXTS[:1]) == pytest.approx(
            await values(Spy(), CONTEXTS[:1]),
        )
    assert list(cloud.uploads) == [own]
    assert not any("delete" in path for path in cloud.log)


async def test_an_upload_whose_reply_was_lost_is_found_and_deleted():
    def lose_the_first(request):
        if "prepare_train" in request.path and len(cloud.uploads) == 1:
            cloud.route(request)
            cloud.script = None
            return Outgoing(drop=True)
        return None

    with Cloud(script=lose_the_first) as cloud:
        cloud.uploads["theirs"] = {"description": "my table", "tests": []}
        await values(cloud.connect(), CONTEXTS[:1])
    assert list(cloud.uploads) == ["theirs"]


def test_uploads_that_cannot_be_deleted_are_reported_and_deleted_on_resume(caplog):
    with Cloud(script=lambda request: request.method == "DELETE" and Outgoing(500, {})) as cloud:
        search(cloud.connect(), calls=3, run_dir="run")
        assert len(cloud.uploads) == 3
        assert all(upload in caplog.text for upload in cloud.uploads)
        cloud.script = None
        search(cloud.connect(), calls=3, run_dir="run")
    assert not cloud.uploads
    assert cloud.billed == 3


def test_the_version_is_pinned_for_resumes_and_predictions(monkeypatch):
    with Cloud() as cloud:
        monkeypatch.setenv("TABPFN_TOKEN", cloud.token)
        monkeypatch.setenv("TABPFN_CLIENT_API_URL", cloud.base)
        search("priorlabs", calls=7, run_dir="run")
        cloud.default_version = "v3.5"
        search("priorlabs", calls=15, run_dir="run")
        load("run").predict(X[:5])
        load("run", backend=connect("priorlabs", rate="9/s")).predict(X[:6])
        assert set(cloud.versions) == {"v3"}
        with pytest.raises(VipcopError, match="different model"):
            search(connect("priorlabs", version="v3.5"), run_dir="run")


def test_the_token_cap_holds_and_the_tariff_sets_the_queries():
    x, y = table(9000)
    with Cloud() as flat, Cloud() as linear:
        first = optimize(x, y, backend=flat.connect(), max_rows=400, budget=Budget(tokens=115_000))
        second = optimize(
            x,
            y,
            backend=linear.connect(version="v2"),
            max_rows=400,
            budget=Budget(tokens=400_000),
        )
    assert first.summary.spend.tokens == flat.tokens_billed == 110_000
    assert first.summary.check
    assert second.summary.spend.tokens == linear.tokens_billed <= 400_000
    assert second.summary.check
    assert second.calls >= 11, "4,500 queries a call would have paid for two calls"


def test_a_429_that_says_nothing_is_settled_by_the_usage_route():
    with Cloud(quota=4) as cloud:
        cloud.script = lambda request: cloud.billed >= 4 and request.path.endswith("predict") and Outgoing(429, {})
        assert search(cloud.connect(concurrency=1)).stop_reason == "quota"


def test_a_dry_run_quotes_the_run_and_sends_nothing():
    with Cloud(quota=500) as cloud:
        quote = dry_run(X, Y, backend=cloud.connect(rate="10/min"), max_rows=40)
        assert {path.strip("/").split("/")[-1] for path in cloud.log} == {
            "get_settings",
            "estimate_cost",
            "get_api_usage",
        }
        assert (quote.calls, quote.tokens, quote.least_seconds) == (32, 320_000, 180)
        for words in (
            cloud.base.removeprefix("http://"),
            "5,000,000 tokens",
            "whole table fits",
            "rows costs the same",
        ):
            assert words in str(quote)
        assert dry_run(X, Y, backend=cloud.connect()).calls == 0


def test_prediction_picks_the_cheapest_batches():
    with Cloud() as cloud:
        quote = search(cloud.connect(), calls=1).dry_run(np.zeros((500_000, 4)))
    cheapest = min(calls * tariff("v3", 40 + 500_000 // calls, 4) for calls in range(1, 100))
    assert quote.tokens == pytest.approx(cheapest, rel=0.03)
    assert cheapest < tariff("v3", 500_040, 4) / 3


async def test_limits_are_read_from_the_service_and_checked_first():
    x, y = table(200, columns=501)
    with Cloud() as cloud:
        async with Scorer(x[:100], y[:100], validation=(x[100:], y[100:]), backend=cloud.connect()) as scorer:
            with pytest.raises(VipcopError, match=r"at most 500 columns.* 501"):
                await scorer.score([Context(range(30), range(501))])
    assert not cloud.billed


async def test_a_context_that_storage_finds_too_large_is_blamed_and_sent_only_once():
    class SmallFiles(Cloud):
        def _store(self, request):
            return Outgoing(413, b"")

    with SmallFiles() as cloud, pytest.raises(VipcopError, match="context is too large"):
        await values(cloud.connect(), CONTEXTS[:1])
    assert cloud.log.count("/tabpfn/prepare_train_set_upload") == 1
    assert not cloud.uploads


def test_the_vendors_rates_are_preset_for_its_own_host_alone():
    def windows(**options):
        return connect("priorlabs", token="x", **options).throttle.windows

    assert windows()["fit"] == [(60, 60), (1000, 3600)]
    assert windows(url="https://tabpfn.example") == {}
    assert windows(rate="5/s") == {"predict": [(5, 1)], "fit": [(5, 1)], "upload": [(10, 1)]}


def test_an_upload_that_is_listed_under_another_id_is_found_by_its_description():
    class Renaming(Cloud):
        def _get_data_summary(self, _):
            return [{"uid": f"d{uid}", "description": each["description"]} for uid, each in self.uploads.items()]

        def _delete_dataset(self, query):
            return {
                "deleted_dataset_uids": [query["dataset_uid"]] * bool(self.uploads.pop(query["dataset_uid"][1:], None))
            }

    with Renaming() as cloud:
        search(cloud.connect(), calls=3)
    assert cloud.billed == 3
    assert not cloud.uploads


async def test_a_paid_prediction_outlasts_an_outage_of_the_poll_route():
    def outage(request):
        return "predict_result" in request.path and cloud.log.count(request.path) < 25 and Outgoing(503, {})

    with Cloud("202", script=outage) as cloud:
        assert None not in await values(cloud.connect(), CONTEXTS[:1])
    assert cloud.billed == 1
