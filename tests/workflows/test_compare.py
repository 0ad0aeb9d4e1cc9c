import json

import numpy as np
import pytest

from tests.cli.test_commands import run
from tests.fakes.cloud import Cloud
from tests.fakes.hosted import Hosted
from tests.fakes.models import Spy, messy, table
from tests.fakes.service import TOKEN
from vipcop_remote import Budget, Ensemble, Price, VipcopError, compare, connect, dry_run_compare
from vipcop_remote.workflows.compare.money import bill

X, Y = table(900)
SMALL = {"max_rows": 40, "draws": 3, "boosting": False}


def entry(comparison, model, strategy):
    return next(each for each in comparison.findings.entries if (each.model, each.strategy) == (model, strategy))


def test_one_model_twice_gives_the_same_scores_and_a_perfect_transfer():
    comparison = compare(X, Y, backends=[Spy(), connect(Spy(), concurrency=5)], seeds=[0, 1], **SMALL)
    scores = comparison.table()["value"].to_numpy().reshape(2, 4)
    (transfer,) = comparison.findings.transfers
    assert np.array_equal(*scores)
    assert (transfer.shared_rows, transfer.row_agreement, transfer.gains[0].verdict) == (
        1,
        pytest.approx(1),
        "the same",
    )


def test_a_worse_model_is_called_worse_and_boosting_is_a_reference():
    rng = np.random.default_rng(0)
    guessing = Spy(lambda _, __, answer: rng.dirichlet([1, 1], len(answer)))
    comparison = compare(X, Y, backends=[guessing, Spy()], strategies=[], max_rows=40, test=table(500, seed=1))
    assert entry(comparison, 0, "balanced").gains[-1].verdict == "worse"
    assert entry(comparison, 0, "random").calls == 15
    assert comparison.findings.holdout_rows == 500
    assert entry(comparison, None, "gradient boosting").value > 0.9


def test_one_budget_holds_under_faults_and_the_quote_is_an_upper_bound(fake):
    with fake(faults=0.1, kinds=["5xx", "nan"]) as service:
        options = {"backends": [Spy(), service.connect()], "budget": Budget(calls=70), **SMALL}
        quotes = dry_run_compare(X, Y, **options)
        assert not service.billed
        assert sum(quote.calls for quote in quotes) <= 70
        comparison = compare(X, Y, **options)
    assert service.billed + len(options["backends"][0].requests) <= comparison.findings.calls <= 70
    remote = entry(comparison, 1, "guided")
    assert remote.bytes_sent > 10_000
    assert remote.latency > 0
    assert not entry(comparison, 0, "guided").bytes_sent


def test_it_resumes_after_a_quota_and_then_costs_nothing(fake):
    with fake(quota=12) as service:

        def attempt(**options):
            return compare(X, Y, backends=[Spy(), service.connect(concurrency=1)], run_dir="both", **SMALL | options)

        stopped = attempt()
        assert stopped.findings.stop_reason == "quota"
        assert "No result for guided" in str(stopped)
        service.quota = None
        resumed, again = attempt(), attempt()
        assert service.billed == len(set(service.asked))
        assert again.findings.new_calls == 0
        assert again.table()["value"].equals(resumed.table()["value"])
        with pytest.raises(VipcopError, match="different max_rows"):
            attempt(max_rows=50)


def test_the_largest_context_follows_the_tariff_and_prices_give_a_bill():
    with Cloud() as flat, Cloud() as linear:
        comparison = compare(
            X,
            Y,
            backends=[flat.connect(n_estimators=4), linear.connect(version="v2")],
            strategies=["guided", Ensemble(4)],
            prices=Price(per_million_tokens=100),
            monthly_rows=30_000,
            batch_rows=1000,
            **SMALL,
        )
    assert entry(comparison, 0, "largest").rows == 720
    assert [each.model for each in comparison.findings.entries if each.strategy == "largest"] == [0]
    assert (entry(comparison, 0, "guided").bill.monthly, entry(comparison, 0, "ensemble").bill.monthly) == (30, 120)
    assert entry(comparison, 0, "guided").bill.search == entry(comparison, 0, "guided").calls
    assert comparison.findings.tokens == flat.tokens_billed + linear.tokens_billed
    assert "version v3, ensemble size 4" in str(comparison)


def test_a_search_pays_back_against_the_cheapest_rival_that_is_as_good():
    assert bill(30, 10, {"ensemble": 200, "tree": 25}).payback_months == 2
    assert bill(30, 10, {"ensemble": 200, "balanced": 10}).payback.startswith("never")
    assert bill(30, 10, {}).payback_months is None


def test_noise_is_remembered_and_guided_takes_less_of_it():
    comparison = compare(*table(3000, noise=0.05), noise="S1", metric="accuracy", **SMALL | {"max_rows": 150})
    assert entry(comparison, 0, "random").junk_rows == pytest.approx(0.5, abs=0.08)
    assert entry(comparison, 0, "guided").junk_rows < entry(comparison, 0, "random").junk_rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": Budget(calls=2)}, "needs at least 4 calls"),
        ({"budget": Budget(tokens=99)}, "states a price"),
        ({"noise": "S9"}, "Unknown noise"),
        ({"strategies": "guided"}, "must be a list"),
        ({"monthly_rows": 5}, "both prices"),
    ],
)
def test_bad_options_are_refused_before_any_call(options, message):
    spy = Spy()
    with pytest.raises(VipcopError, match=message):
        compare(X, Y, backends=[spy], **SMALL | options)
    assert not spy.requests


def test_the_command_and_the_environments_token(monkeypatch):
    frame, labels = messy()
    frame.assign(outcome=labels).to_csv("table.csv", index=False)
    command = ["compare", "table.csv", "--target", "outcome", "--max-rows", 50, "--calls", 50, "--backend", "builtin"]
    monkeypatch.setenv("VIPCOP_ENDPOINT_TOKEN", TOKEN)
    with Hosted() as first, Hosted() as second:
        with pytest.raises(VipcopError, match="one host only"):
            run(*command, "--backend", first.url, "--backend", second.url)
        assert not first.log
        assert not second.log
        findings = json.loads(
            run(*command, "--backend", f"{first.url},concurrency=2", "--out", "both", "--json").stdout
        )
    assert findings["calls"] <= 50
    assert len(findings["entries"]) == 9
    assert json.loads(run("report", "both", "--json").stdout)["entries"] == findings["entries"]


def test_no_question_is_paid_for_twice_across_strategies():
    with Hosted() as service:
        comparison = compare(*table(400), backends=[service.connect()], strategies=["full", "ensemble"], **SMALL)
    assert service.billed == len(set(service.asked)) == comparison.findings.calls


def test_a_token_budget_goes_on_the_search_before_the_random_draws():
    with Cloud() as cloud:
        options = {"backends": [cloud.connect()], "max_rows": 40, "boosting": False}
        with pytest.raises(VipcopError, match="at least 40,000 tokens"):
            compare(X, Y, budget=Budget(tokens=30_000), **options)
        comparison = compare(X, Y, budget=Budget(tokens=220_000), **options)
    assert (comparison.findings.draws, entry(comparison, 0, "guided").calls) == (
        2,
        17,
    )
    assert cloud.tokens_billed <= 220_000


def test_a_resume_that_stops_early_keeps_the_finished_findings():
    with Hosted() as service:
        first = compare(X, Y, backends=[service.connect()], budget=Budget(calls=14), run_dir="both", **SMALL)
        service.quota = service.billed
        second = compare(X, Y, backends=[service.connect()], budget=Budget(calls=40), run_dir="both", **SMALL)
    assert second.findings.stop_reason == "quota"
    assert second.findings.entries == first.findings.entries
    assert "cut guided" in str(first)


def test_boosting_copes_with_a_tiny_table_and_an_almost_empty_column():
    x, y = table(45, noise=0)
    x[:, 2:] = np.nan
    x[[0, 1], [2, 3]] = 1
    comparison = compare(x, y, backends=[Spy()], strategies=[], max_rows=20, draws=1, seeds=range(8))
    assert entry(comparison, None, "gradient boosting").value > 0.7
