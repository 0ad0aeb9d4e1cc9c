"""The local models that guide a search, against plainer ways to the same numbers."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn.feature_selection import f_classif, f_regression

from tests.fakes.models import table
from vipcop_remote import optimize
from vipcop_remote.data.building import build_problem
from vipcop_remote.strategies.guided.priors.forest import Forest
from vipcop_remote.strategies.guided.priors.rankings import Rankings


@pytest.mark.parametrize("classes", [0, 2, 5])
def test_balanced_takes_the_columns_with_the_best_f_scores(classes):
    x, y = table(500, 40, classes)
    x[:, 20] = x[:, 0] * 1e-3 + 1e9
    task = "classification" if classes else "regression"
    result = optimize(x[:400], y[:400], validation=(x[400:], y[400:]), task=task, strategy="balanced", max_columns=8)
    scores = (f_classif if classes else f_regression)(x[:400] - x[0], y[:400])[0]
    assert set(result.columns) == set(np.argsort(-scores)[:8])


@pytest.mark.parametrize("classes", [None, 2, 4])
def test_a_forest_judges_its_own_rows_only_by_trees_that_have_not_seen_them(classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 3)).astype(np.float32)
    y = rng.integers(classes or 2, size=900)
    forest = Forest(x, y, classes, None, np.ones(900), seed=0)
    unseen, seen = (forest.vote(forest.leaves(x), out_of_bag=own)[0][:, -1] for own in (True, False))
    assert abs(np.corrcoef(unseen, y == y.max())[0, 1]) < 0.1
    assert np.corrcoef(seen, y == y.max())[0, 1] > 0.5


def test_a_rare_class_that_is_drawn_more_often_keeps_its_share_of_the_votes():
    y = (np.arange(40_000) < 200).astype(int)
    x = np.zeros((len(y), 1), np.float32)
    forest = Forest(x, y, 2, None, np.ones(len(y)), seed=0)
    assert forest.vote(forest.leaves(x[:1]))[0][0, 1] == pytest.approx(y.mean(), rel=0.05)


@given(st.integers(0, 99), st.sampled_from([0, 2, 4]), st.sampled_from([0.05, 1]), st.sampled_from([1e-12, 1, 1e30]))
def test_every_ranking_finds_the_telling_column_in_sparse_or_dense_tables_at_any_scale(seed, classes, filled, scale):
    rng = np.random.default_rng(seed)
    x = rng.random((200, 30)) * (rng.random((200, 30)) < filled)
    x[:, 7] = rng.permutation(200) * (np.arange(200) % 4 > 0) / 200
    y = np.digitize(x[:, 7], np.linspace(0, 1, classes + 1)[1:-1]) if classes else x[:, 7] + rng.normal(0, 0.1, 200)
    problem = build_problem(x * scale, y, task="classification" if classes else "regression")
    search = SimpleNamespace(problem=problem, rows=200, columns=5, rng=rng, earlier=None)
    for ranks in Rankings(search).without[None].values():
        assert problem.usable[ranks.argmin()] == 7
        assert sorted(ranks) == list(range(len(problem.usable)))
