import pytest

from tests.fakes.models import Spy, table
from tests.strategies.test_routed import intricate
from vipcop_remote import AutoRows, Budget, Limits, VipcopError, dry_run, load, optimize


class Priced(Spy):
    def __init__(self, flat_up_to):
        super().__init__()
        self.flat_up_to = flat_up_to

    async def price(self, shape, call):
        return max(shape.rows, self.flat_up_to)


def test_an_easy_table_gets_a_small_context_and_a_hard_one_a_large_one():
    easy, hard = (
        optimize(*data, max_rows=AutoRows(largest=800), run_dir=name)
        for name, data in (("easy", table(4000, noise=0.05)), ("hard", intricate(4000)))
    )
    assert len(easy.rows) <= 100
    assert len(hard.rows) >= 200
    sizes = {each.rows: each.value for each in load("easy").summary.sizes}
    assert sizes[len(easy.rows)] >= max(sizes.values()) - 0.01
    assert "Quality against size and cost" in easy.report()
    assert "within 0.01" in str(easy)


def test_nothing_is_given_up_where_the_tariff_saves_nothing():
    x, y = table(3000, noise=0.05)
    assert len(optimize(x, y, backend=Priced(400), max_rows=AutoRows(largest=1600)).rows) == 400
    flat = optimize(x, y, backend=Priced(10**6), max_rows="auto")
    assert len(flat.rows) == 2400
    assert "the size was not cut" in str(flat)


class SmallCalls(Spy):
    """It bills by the cell, and takes few queries."""

    limits = Limits(rows=800, queries=200)

    async def price(self, shape, call):
        return (shape.rows + shape.queries) * shape.columns


def test_where_calls_are_too_small_to_compare_sizes_the_price_is_halved():
    spy = SmallCalls()
    result = optimize(*table(3000, noise=1.5), backend=spy, max_rows="auto", budget=Budget(calls=32))
    assert len(result.rows) == 200
    assert {len(each.x) for each in spy.requests} == {800, 200}


def test_small_calls_still_give_up_a_size_that_is_clearly_worse():
    def useless_when_small(_, request, answer):
        return answer if len(request.x) > 200 else answer[::-1]

    backend = SmallCalls(useless_when_small)
    result = optimize(*table(3000), backend=backend, max_rows="auto", budget=Budget(calls=32))
    assert len(result.rows) > 200


def test_the_baselines_have_the_chosen_size_and_the_budget_holds():
    spy = Spy()
    budget = Budget(calls=20)
    quote = dry_run(*table(2000), backend=spy, max_rows="auto", budget=budget)
    result = optimize(*table(2000), backend=spy, max_rows=AutoRows(largest=400), budget=budget)
    assert {len(each.x) for each in spy.requests[-3:]} == {len(result.rows)}
    assert len(spy.requests) <= quote.calls == 20


def test_it_needs_the_guided_strategy():
    with pytest.raises(VipcopError, match="guided strategy, not with vipcop"):
        optimize(*table(), max_rows="auto", strategy="vipcop")
