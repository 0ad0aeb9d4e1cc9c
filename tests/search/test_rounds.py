"""A strategy that asks through `search.scorer` gets the rounds, the proxy and the held-back calls."""

import itertools

from tests.fakes.models import Spy
from tests.scoring.test_faults import search as run_search
from vipcop_remote.search.baselines import random_context
from vipcop_remote.search.plan import Cost, Plan


class RandomSearch:
    """Scores one context in each round, and notes whether the proxy answered."""

    name = "random search"

    def __init__(self, leaves_proxy_at=None):
        self._leaves_proxy_at = leaves_proxy_at
        self.on_proxy_by_round = []

    def cost(self, search):
        return Cost(None)

    async def search(self, search):
        for number in itertools.count():
            if number == self._leaves_proxy_at:
                search.leave_proxy()
            (score,) = await search.scorer.score([random_context(search, search.rng)])
            self.on_proxy_by_round.append(search.on_proxy)
            yield Plan([score.context])


def test_the_scorer_holds_back_the_calls_of_the_final_check():
    strategy = RandomSearch()
    result = run_search(Spy(), calls=8, strategy=strategy)
    assert len(strategy.on_proxy_by_round) == 8 - 3
    assert len(result.summary.check.comparisons) == 2


def test_the_main_backend_takes_over_when_the_proxys_budget_is_spent():
    strategy = RandomSearch()
    proxy = Spy()
    run_search(Spy(), calls=5, strategy=strategy, search_backend=proxy, search_calls=3)
    assert strategy.on_proxy_by_round == [True, True, True, False, False]
    assert len(proxy.requests) == 3


def test_a_strategy_can_leave_the_proxy_early():
    strategy = RandomSearch(leaves_proxy_at=1)
    proxy = Spy()
    result = run_search(Spy(), calls=5, strategy=strategy, search_backend=proxy, search_calls=3)
    assert strategy.on_proxy_by_round == [True, False, False]
    assert result.summary.search_spend.calls == len(proxy.requests) == 1


def test_by_default_it_asks_about_no_more_rows_than_a_call_takes():
    spy = Spy()
    spy.query_rows = 20
    run_search(spy, calls=4, strategy=RandomSearch())
    assert len(spy.requests[0].queries) == 20
