"""Dry runs in the user's currency, and what `compare` says of time and of hosted models."""

import asyncio
import json

import pandas as pd
import pytest

from tests.cli.test_commands import run
from tests.fakes.cloud import Cloud
from tests.fakes.models import Spy, table
from tests.fakes.service import TOKEN
from vipcop_remote import Budget, Price, VipcopError, VipcopWarning, compare, connect, dry_run, dry_run_compare

X, Y = table(600)
SMALL = {"max_rows": 40, "budget": Budget(calls=6)}
PRICE = Price(per_call=0.5, per_million_tokens=200)


def test_a_quote_has_a_cost_and_warns_only_when_it_exceeds_the_allowance():
    with Cloud(quota=6) as cloud:
        quote = dry_run(X, Y, backend=cloud.connect(), prices=PRICE, **SMALL)
        assert (quote.tokens, quote.tokens_left, quote.cost) == (60_000, 60_000, 15)
        assert "15.00 at your prices" in str(quote)
        cloud.quota = 5
        with pytest.warns(VipcopWarning, match="60,000 tokens .* exceeds the 50,000 left"):
            quote = dry_run(X, Y, backend=cloud.connect(), **SMALL)
        assert quote.cost is None
        assert "Warning:" in str(quote)
        assert not cloud.billed


def test_a_price_for_tokens_is_not_taken_for_nothing_where_none_are_counted():
    quote = dry_run(X, Y, prices=Price(per_million_tokens=2), **SMALL)
    assert quote.cost is None
    assert "counts no tokens" in str(quote)
    with pytest.raises(VipcopError, match="must be a Price"):
        dry_run(X, Y, prices=2, **SMALL)


def test_a_comparisons_dry_run_prices_the_remote_models():
    with Cloud() as cloud:
        local, hosted = dry_run_compare(X, Y, backends=[Spy(), cloud.connect()], max_rows=40, prices=PRICE)
    assert (local.cost, hosted.cost) == (None, PRICE.of(hosted.calls, hosted.tokens))


def test_the_commands_take_prices(monkeypatch):
    pd.DataFrame(X, columns=list("abcd")).assign(y=Y).to_csv("table.csv", index=False)
    search = ["optimize", "table.csv", "--target", "y", "--backend", "priorlabs", "--max-rows", 40, "--calls", 2]
    prices = ["--price-per-call", 0.5, "--price-per-million-tokens", 200]
    with Cloud() as cloud:
        monkeypatch.setenv("TABPFN_TOKEN", TOKEN)
        monkeypatch.setenv("TABPFN_CLIENT_API_URL", cloud.base)
        assert json.loads(run(*search, *prices, "--dry-run", "--json").stdout)["cost"] == 5
        run(*search, "--out", "a")
        cloud.quota = cloud.billed
        with pytest.warns(VipcopWarning, match="exceeds the 0 left"):
            said = run("predict", "a", "table.csv", "--dry-run", *prices).stdout
    assert "2.50 at your prices" in said


class OneAtATime(Spy):
    """Its calls queue, as on one GPU. It notes how many were in flight as each began."""

    def __init__(self):
        super().__init__(delay=0.002)
        self.in_flight = 0
        self.crowds = []
        self.device = asyncio.Lock()

    async def predict(self, request):
        self.in_flight += 1
        self.crowds.append(self.in_flight)
        async with self.device:
            answer = await super().predict(request)
        self.in_flight -= 1
        return answer


def test_like_contexts_share_one_latency_which_was_timed_with_nothing_else_in_flight():
    model = OneAtATime()
    found = compare(X, Y, backends=[connect(model, concurrency=8)], max_rows=40, draws=6, boosting=False, largest=False)
    assert model.crowds[:3] == [1, 1, 1]
    assert max(model.crowds) > 1
    assert found.table()["latency"].nunique(dropna=False) == 1
    assert found.findings.calls == len(model.requests)


def test_a_hosted_model_is_paired_with_a_local_one():
    blurred = Spy(lambda _, request, answer: 0.5 * answer + 0.5 * (request.queries[:, [2, 2]] * [1, -1] > 0))
    blurred.host = "models.example"
    found = compare(
        X, Y, backends=[blurred, Spy()], strategies=[], max_rows=40, draws=2, boosting=False, test=table(seed=1)
    )
    values = {(each.model, each.strategy): each.value for each in found.findings.entries}
    for matchup in found.findings.matchups:
        assert (matchup.model, matchup.rival, matchup.gain.verdict) == (0, 1, "worse")
        assert matchup.gain.gain == pytest.approx(values[0, matchup.strategy] - values[1, matchup.strategy])
    assert "Hosted A against local B" in str(found)
    assert found.table()["high_on_model_B"].count() == len(found.findings.matchups) == 3
