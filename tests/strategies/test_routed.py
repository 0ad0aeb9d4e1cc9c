import numpy as np
import pytest
from sklearn.metrics import log_loss

from tests.fakes.models import Spy, table
from vipcop_remote import Budget, Limits, Routed, VipcopError, load, optimize


def intricate(rows=9000, classes=True):
    x = np.random.default_rng(0).uniform(-1, 1, (rows, 3))
    signal = np.sin(7 * x[:, 0]) * np.cos(7 * x[:, 1])
    return x, signal > 0.3 if classes else signal


@pytest.mark.parametrize("classes", [True, False])
def test_several_contexts_beat_one_on_an_intricate_table_and_the_default_says_so(classes):
    x, y = intricate(classes=classes)
    single = optimize(x, y, max_rows=100)
    routed = optimize(x, y, max_rows=100, strategy=Routed(contexts=16), budget=Budget(calls=80), run_dir="run")
    assert "leaves much of this table unused" in str(single)
    assert "leaves much" not in str(routed)
    assert 4 < len(routed.contexts) <= 16
    assert routed.calls <= 80
    assert (routed.summary.check.value > single.summary.check.value) == classes
    assert np.array_equal(load("run").predict(x), routed.predict(x))


def test_a_prediction_costs_one_call_a_context_and_sends_each_row_once():
    x, y = intricate()
    spy = Spy()
    result = optimize(x, y, backend=spy, max_rows=100, strategy="routed", metric="balanced_accuracy")
    spy.requests.clear()
    said = result.predict_proba(x[:3000])
    assert len(spy.requests) == len(result.contexts) > 1
    assert sum(len(each.queries) for each in spy.requests) == 3000
    assert abs(said[:, 1].mean() - y.mean()) < 0.03


def test_one_context_is_kept_where_more_gain_nothing():
    x = np.random.default_rng(0).normal(size=(4000, 2))
    y = np.random.default_rng(1).random(4000) < 1 / (1 + np.exp(-x[:, 0]))
    assert len(optimize(x, y, max_rows=300, strategy="routed", budget=Budget(calls=64)).contexts) == 1
    assert "leaves much" not in str(optimize(*table(4000), max_rows=300))


def test_a_users_metric_is_never_given_a_single_class():
    x, y = intricate(4000)
    result = optimize(x, y & (x[:, 0] > 0), max_rows=30, strategy="routed", metric=log_loss, budget=Budget(calls=64))
    assert len(result.contexts) > 1
    assert result.summary.check


@pytest.mark.parametrize("options", [{"strategy": "routed", "max_rows": 30}, {"max_rows": "auto"}])
def test_a_model_that_takes_two_queries_at_a_time(options):
    spy = Spy()
    spy.limits = Limits(queries=2)
    result = optimize(*table(), backend=spy, run_dir="run", budget=Budget(calls=32), **options)
    assert result.calls == len(spy.requests) <= 32
    with pytest.raises(VipcopError, match="need one model"):
        optimize(*table(), search_backend="builtin", **options)
