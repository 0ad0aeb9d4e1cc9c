import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn.tree import DecisionTreeClassifier

from tests.fakes.hosted import Hosted
from tests.fakes.http import Outgoing
from tests.fakes.models import Spy, messy, neighbours, table
from vipcop_remote import Budget, Ensemble, Limits, VipcopError, dry_run, load, optimize
from vipcop_remote.core.routing import Router

X, Y = table(columns=8)


@pytest.mark.parametrize("strategy", ["random", "balanced", "ensemble", "full", "kmeans", "tree"])
def test_each_predicts_from_its_run_folder_and_costs_no_more_than_quoted(strategy):
    frame, labels = messy()
    options = {"strategy": strategy, "max_rows": 60, "max_columns": 4}
    result = optimize(frame, labels, run_dir="run", **options)
    assert result.calls <= dry_run(frame, labels, **options).calls <= 32
    assert result.summary.check
    assert np.array_equal(load("run").predict_proba(frame), result.predict_proba(frame))
    assert load("run").contexts == result.contexts


def test_an_ensemble_averages_its_contexts():
    result = optimize(X, Y, backend=Spy(), strategy=Ensemble(5), max_rows=40, max_columns=3)
    each = [neighbours(X[np.ix_(c.rows, c.columns)], Y[c.rows], X[:9, c.columns]) for c in result.contexts]
    assert len(set(result.contexts)) == 5
    assert np.allclose(result.predict_proba(X[:9], calibrated=False), np.mean(each, axis=0))


def test_a_tree_answers_each_row_from_its_own_leaf_in_one_call_a_leaf():
    spy = Spy()
    result = optimize(X, Y, backend=spy, strategy="tree", max_rows=60)
    answers = result.predict_proba(X, calibrated=False)
    assert 1 < result.prediction_calls <= len(result.contexts)
    for context in result.contexts:
        own = X[context.rows]
        assert np.allclose(answers[context.rows][:, np.unique(Y[context.rows])], neighbours(own, Y[context.rows], own))


@given(st.integers(0, 999))
def test_a_router_agrees_with_the_tree_that_it_came_from(seed):
    x, y = table(200, seed=seed, noise=1)
    x[np.random.default_rng(seed).random(x.shape) < 0.1] = np.nan
    tree = DecisionTreeClassifier(min_samples_leaf=9, random_state=0).fit(x[:150, 1:], y[:150])
    leaves = np.flatnonzero(tree.tree_.children_left < 0)
    assert np.array_equal(leaves[Router.of(tree.tree_, np.arange(1, 4)).route(x, np.arange(200))], tree.apply(x[:, 1:]))


def test_full_shrinks_by_a_tenth_until_the_model_takes_it():
    def refuse_large(request):
        return request.body and len(request.json()["X_train"]) > 300 and Outgoing(413, {})

    with Hosted(script=refuse_large) as service:
        result, again = (optimize(X, Y, backend=service.connect(), strategy="full", max_rows=40) for _ in range(2))
    assert len(result.rows) == 282, "480, 432, 388, 349, 314, 282"
    assert service.billed == 8, "the one that fits, the two baselines, and five more draws of one"
    assert again.summary.spend.new_calls == 0
    assert again.contexts == result.contexts


def test_full_starts_at_a_known_limit_and_understands_a_models_own_words():
    def picky(_, request, answer):
        if len(request.x) > 190:
            raise ValueError("Number of samples is greater than the maximum")
        return answer

    spy = Spy(picky)
    spy.limits = Limits(rows=200)
    assert len(optimize(X, Y, backend=spy, strategy="full", max_rows=40).rows) == 180


def test_kmeans_takes_one_row_and_one_column_from_each_cluster():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(3), [360, 20, 20])
    x = np.repeat(np.column_stack([group == 1, group == 2]), 3, axis=1) + rng.normal(scale=0.01, size=(400, 6))
    result = optimize(x, group, strategy="kmeans", max_rows=6, max_columns=2, metric="log_loss")
    assert set(result.columns // 3) == {0, 1}
    assert set(group[result.rows]) == {0, 1, 2}


def test_a_cheap_model_can_do_most_of_the_search():
    cheap = Spy()
    dear = Spy(lambda _, __, answer: answer**2 / (answer**2).sum(1, keepdims=True))
    dear.host = "dear"
    options = {"backend": dear, "search_backend": cheap, "max_rows": 40, "run_dir": "run"}
    result = optimize(X, Y, **options)
    assert (len(cheap.requests), len(dear.requests), result.calls) == (32, 11, 11)
    assert "First on" in str(result)
    assert optimize(X, Y, **options).contexts == result.contexts
    assert len(dear.requests) == 11
    assert optimize(X, Y, budget=Budget(calls=16), **options).calls == len(dear.requests) <= 16
    assert len(cheap.requests) == 32


def test_a_dry_run_says_what_the_search_backend_is_sent_and_how_often():
    with Hosted() as service:
        quote = dry_run(X, Y, search_backend=service.connect(), search_calls=20, max_rows=40)
    first = quote.search_backend
    assert (quote.calls, first.calls, service.billed) == (11, 20, 0)
    assert f"Sends:    to {first.host}," in str(quote)


def test_the_main_backend_takes_over_from_a_search_backend_that_fails():
    with Hosted(quota=10) as service:
        result = optimize(X, Y, backend=Spy(), search_backend=service.connect(), max_rows=40)
    assert result.summary.check
    assert result.calls == 11
    assert "took over" in str(result)


def test_full_says_so_when_the_budget_ends_before_the_model_takes_it():
    with (
        Hosted(script=lambda _: Outgoing(400, {"message": "Too many rows"})) as service,
        pytest.raises(VipcopError, match="432 rows as too large"),
    ):
        optimize(X, Y, backend=service.connect(), strategy="full", max_rows=40, budget=Budget(calls=2))
