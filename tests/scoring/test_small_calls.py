"""Searches, comparisons and predictions on services that take only small calls."""

import json
import pickle
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.fakes.hosted import Hosted
from tests.fakes.models import Spy, table
from tests.scoring.test_splitting import Gateway
from vipcop_remote import (
    Budget,
    Limits,
    VipcopError,
    VipcopWarning,
    compare,
    connect,
    dry_run,
    dry_run_compare,
    load,
    optimize,
    read_options,
)
from vipcop_remote.cli.app import app

X, Y = table(rows=3000)
HOLDOUT = 300
KEY = "gateway-key-7c1e"


def run(*arguments):
    return CliRunner().invoke(app, arguments)


def test_under_a_cap_the_check_takes_the_whole_holdout_within_the_dry_run():
    spy = Spy()
    options = {"backend": connect(spy, limits=Limits(queries=64)), "max_rows": 40}
    quote = dry_run(X, Y, **options)
    result = optimize(X, Y, **options)
    assert result.summary.check.rows == HOLDOUT
    assert len(result.summary.check.comparisons) == 2
    assert 32 < len(spy.requests) == result.calls <= quote.calls
    assert f"default budget is {quote.calls} calls" in str(quote)


def test_a_default_budget_grows_only_so_far():
    quote = dry_run(X, Y, backend=connect(Spy(), limits="queries=2"), max_rows=40)
    assert quote.calls == 320
    assert f"of the {HOLDOUT} holdout rows" in str(quote)


@pytest.mark.parametrize("cap", [128, 16])
def test_an_unstated_cap_costs_no_more_than_the_dry_run_said(cap):
    with Gateway(lambda _, queries: queries > cap, 422, f"At most {cap} queries") as service:
        options = {"backend": service.connect(), "max_rows": 40, "run_dir": "run"}
        quote = dry_run(X, Y, **options)
        assert "no more than 32 unless the service refuses" in str(quote)
        with pytest.warns(VipcopWarning, match=f"grows from 32 calls to at most {quote.calls}"):
            result = optimize(X, Y, **options)
        assert dry_run(X, Y, **options).calls == quote.calls < 100
        assert optimize(X, Y, **options).calls == result.calls
    assert 32 < result.calls == service.billed + service.refusals <= quote.calls
    assert len(result.summary.check.comparisons) == 2
    assert result.summary.check.rows == HOLDOUT or cap < 128


def test_a_resume_knows_the_limit_though_the_cache_has_forgotten_it(monkeypatch, tmp_path):
    with Gateway(lambda _, queries: queries > 64) as service:

        def search():
            options = {"max_rows": 40, "strategy": "random", "budget": Budget(calls=40)}
            return optimize(X, Y, backend=service.connect(), run_dir="run", **options)

        service.quota = 10
        assert search().stop_reason == "quota"
        monkeypatch.setenv("VIPCOP_CACHE_DIR", str(tmp_path / "another"))
        service.quota = None
        service.refusals = 0
        assert search().summary.check.rows == HOLDOUT
    assert service.refusals == 0


def test_a_dry_run_of_few_contexts_allows_for_an_unstated_cap():
    with Gateway(lambda _, queries: queries > 64) as service:
        options = {"backend": service.connect(), "max_rows": 40, "strategy": "random"}
        quote = dry_run(X, Y, budget=Budget(calls=40), **options)
        optimize(X, Y, budget=Budget(calls=40), **options)
    assert quote.usual_calls < service.billed <= quote.calls == 40


@pytest.mark.parametrize(
    ("status", "limits"),
    [(413, "queries=5000"), (504, None)],
    ids=["a limit that was stated too high", "timeouts"],
)
def test_the_default_budget_stays_at_32(status, limits):
    with Gateway(lambda _, queries: queries > (64 if limits else 256), status) as service:
        result = optimize(X, Y, backend=service.connect(limits=limits), max_rows=40)
    assert result.calls <= 32
    assert len(result.summary.check.comparisons) == 2


def test_a_service_that_always_times_out_is_given_up_as_soon_as_any_dead_one():
    x, y = table(rows=6000)
    with Gateway(lambda *_: True, 504) as service, pytest.raises(VipcopError, match="504"):
        optimize(x, y, backend=service.connect(concurrency=1), max_rows=40)
    assert service.refusals == 4


def test_a_users_budget_is_never_raised_and_the_check_is_cut_to_it():
    spy = Spy()
    result = optimize(X, Y, backend=connect(spy, limits="queries=64"), max_rows=40, budget=Budget(calls=16))
    assert len(spy.requests) <= 16
    assert len(result.summary.check.comparisons) == 2
    assert f"on {result.summary.check.rows} of the {HOLDOUT} holdout rows" in str(result)


def test_behind_an_unknown_body_limit_a_search_shrinks_its_context_and_then_predicts():
    with Gateway(lambda size, _: size > 50_000) as service:
        with pytest.warns(VipcopWarning, match="default budget grows from 32"):
            result = optimize(X, Y, backend=service.connect(), run_dir="run")
        assert 200 < len(result.rows) < 500
        assert result.summary.check.rows == HOLDOUT
        assert result.calls == service.billed

        service.refusals = service.billed = 0
        loaded = load("run", backend=service.connect())
        quote = loaded.dry_run(X)
        assert len(loaded.predict(X)) == len(X)
        assert (service.billed, service.refusals) == (quote.calls, 0)
        assert optimize(X, Y, backend=service.connect(), run_dir="run").contexts == result.contexts
        assert service.billed == quote.calls


def test_output_codes_count_in_the_budget_and_the_dry_runs():
    x, y = table(rows=900, classes=12, noise=0.05)
    spy = Spy()
    options = {"backend": connect(spy, limits="classes=10"), "max_rows": 120, "task": "classification"}
    result = optimize(x, y, strategy="balanced", **options)
    assert len(spy.requests) == result.calls <= dry_run(x, y, strategy="balanced", **options).calls
    assert result.dry_run(x).calls == 2
    assert result.predict_proba(x).shape == (len(x), 12)
    assert len(spy.requests) == result.calls + 2


def test_a_comparison_under_a_cap_keeps_to_its_dry_run():
    spy = Spy()
    options = {"backends": [connect(spy, limits="queries=64")], "max_rows": 40, "seeds": [0], "draws": 1}
    (quote,) = dry_run_compare(X[:1000], Y[:1000], strategies=["kmeans"], **options)
    compare(X[:1000], Y[:1000], strategies=["kmeans"], **options)
    assert 4 < len(spy.requests) <= quote.calls


def test_the_commands_keep_limits_and_never_keep_headers(monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", KEY)
    pd.DataFrame(X[:1000], columns=list("abcd")).assign(y=Y[:1000]).to_csv("t.csv", index=False)
    keys = set()
    with Gateway(lambda _, queries: queries > 64) as service:
        service.token = None
        guard = service.script
        service.script = lambda request: keys.add(request.headers["x-api-key"]) or guard(request)
        Path("team.toml").write_text(
            f'[backends.ours]\nbackend = "{service.url}"\nlimits = {{ queries = 64 }}\n'
            'headers = { X-Api-Key = "${GATEWAY_KEY}" }\n'
        )
        search = "optimize t.csv --target y --max-rows 40 --out run --config team.toml --backend ours"
        assert run(*search.split()).exit_code == 0
        billed = service.billed
        header = ("--http-header", "X-Api-Key: ${GATEWAY_KEY}")
        assert run("resume", "run", *header).exit_code == 0
        assert "--http-header" in str(run("predict", "run", "t.csv", "--out", "p.csv").exception)
        assert service.billed == billed > 32
        assert run("predict", "run", "t.csv", "--out", "p.csv", *header).exit_code == 0
        assert (keys, service.refusals) == ({KEY}, 0)
    assert json.loads(Path("run/run.json").read_text())["model"]["recipe"]["limits"] == {"queries": 64}
    assert not [path for path in Path().rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_headers_stay_out_of_pickles_and_of_a_local_models_recipe():
    with Hosted() as service:
        assert KEY.encode() not in pickle.dumps(service.connect(headers={"X-Api-Key": KEY}))
    with pytest.warns(VipcopWarning, match="headers are not used"):
        assert KEY not in repr(connect("tabpfn", headers={"X-Api-Key": KEY}).backend.recipe)


def test_a_file_that_holds_a_key_in_a_header_is_refused():
    Path("team.toml").write_text(f'[backends.a]\nbackend = "https://a.example"\nheaders.X-Api-Key = "{KEY}"')
    with pytest.raises(VipcopError, match="Keep it in the environment") as refusal:
        read_options("team.toml")
    assert KEY not in str(refusal.value)


def test_a_limit_that_only_the_final_check_meets_still_ends_in_a_verdict():
    x, y = table(rows=1000)
    validation = table(rows=9000, seed=1)
    with Gateway(lambda _, queries: queries > 5000, 422, "At most 5000 queries") as service:
        result = optimize(x, y, validation=validation, backend=service.connect(), max_rows=20, strategy="kmeans")
    assert service.refusals > 0
    assert result.summary.check.rows > 4000
    assert len(result.summary.check.comparisons) == 2
