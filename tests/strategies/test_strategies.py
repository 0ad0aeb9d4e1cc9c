"""What every registered strategy must do."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

from tests.fakes.models import Spy, table
from vipcop_remote import Budget, connect, optimize
from vipcop_remote.search.check import MOST_DRAWS
from vipcop_remote.search.sampling import top_covering
from vipcop_remote.strategies.registry import STRATEGIES

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


@every_strategy
@pytest.mark.parametrize("classes", [0, 3])
def test_one_seed_gives_one_context_at_any_concurrency(strategy, classes):
    x, y = table(columns=9, classes=classes)
    slow = Spy()
    fast = Spy(delay=lambda number: number * 7 % 5 / 1000)
    task = "classification" if classes else "regression"
    options = {"strategy": strategy, "task": task, "max_rows": 50, "max_columns": 4}
    first, second, other = (
        optimize(x, y, backend=backend, seed=seed, **options)
        for backend, seed in ((slow, 0), (connect(fast, concurrency=8), 0), (Spy(), 1))
    )
    assert first.contexts == second.contexts
    assert first.contexts != other.contexts
    assert first.calls == len(slow.requests) == len(fast.requests) <= 32
    for context in first.contexts:
        assert len(context.rows) == len(set(context.rows))
        assert len(context.rows) <= (600 if strategy == "full" else 50)
        assert len(context.columns) <= 4
    assert first.row_values.shape == (600,)
    assert first.column_values.shape == (9,)
    assert np.isfinite(first.row_values).all()


@every_strategy
@pytest.mark.parametrize("calls", [1, 2, 3, 6, 9])
def test_any_budget_gives_a_usable_context(strategy, calls):
    x, y = table()
    spy = Spy()
    result = optimize(x, y, backend=spy, strategy=strategy, max_rows=50, budget=Budget(calls=calls))
    assert len(spy.requests) == result.calls <= calls
    assert (result.predict(x) == y).mean() > 0.7


@every_strategy
def test_the_holdout_is_seen_only_by_the_final_check(strategy):
    x, y = table()
    spy = Spy()
    result = optimize(x, y, backend=spy, strategy=strategy, max_rows=50)
    holdout = set(spy.requests[-1].queries[-result.summary.check.rows :, 0])
    assert not any(holdout & set(request.x[:, 0]) for request in spy.requests)
    sees_it = [bool(holdout & set(request.queries[:, 0])) for request in spy.requests]
    assert sees_it == sorted(sees_it), "no round of the search follows a look at the holdout"
    assert sum(sees_it) <= len(result.contexts) + 2 * MOST_DRAWS
    assert not holdout & set(x[result.row_searched, 0])


@pytest.mark.parametrize("strategy", ["guided", "vipcop", "random", "balanced"])
def test_every_context_holds_every_class(strategy):
    x, y = table(60)
    y[17] = 4
    spy = Spy()
    result = optimize(x, y, backend=spy, strategy=strategy, task="classification", max_rows=10)
    assert all(request.y.max() == 2 for request in spy.requests)
    assert 17 in result.rows
    assert list(result.classes) == [0, 1, 4]
    assert result.predict_proba(x).shape == (60, 3)


@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 6))
def test_a_covering_pick_keeps_the_best_of_each_stratum(seed, count, floor):
    rng = np.random.default_rng(seed)
    strata = rng.geometric(0.6, 40)
    values = rng.normal(size=40)
    chosen = top_covering(values, count, strata, floor)
    present = np.unique(strata)
    assert len(set(chosen)) == count
    assert len(set(strata[chosen])) == min(count, len(present))
    for stratum in present:
        inside = np.isin(np.flatnonzero(strata == stratum), chosen)
        own = values[strata == stratum]
        assert inside.sum() >= min(floor, count // len(present), len(own))
        assert own[inside].min(initial=np.inf) > own[~inside].max(initial=-np.inf)
