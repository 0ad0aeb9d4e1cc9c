"""`augment="learned"`, and the booster behind it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.metrics import make_scorer, mean_pinball_loss

from tests.data.test_encoding import shops
from tests.fakes.models import Spy, table
from vipcop_remote import Augment, Budget, VipcopError, dry_run, load, optimize
from vipcop_remote.data.boosted_trees import BoostedTrees
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.splitting import split
from vipcop_remote.search.booster import Booster, wanted_quantile
from vipcop_remote.search.learned import with_made_items

SMALL = {"max_rows": 60, "budget": Budget(calls=12)}
PINBALL = make_scorer(mean_pinball_loss, alpha=0.9, greater_is_better=False)


def split_problem(x, y, **options):
    return split(build_problem(x, y, **options), np.random.default_rng(0))


def learned(problem):
    problem = with_made_items(problem, Augment(learned=True), np.random.default_rng(0))
    return problem.x[:, problem.original_columns : problem.width]


@settings(max_examples=6)
@given(st.integers(0, 99), st.sampled_from([0, 2, 3]))
def test_stored_trees_give_scikit_learns_own_logits(seed, classes):
    x, y = table(300, classes=classes, seed=seed)
    x[np.random.default_rng(seed).random(x.shape) < 0.1] = np.nan
    problem = split_problem(x, y, task="classification" if classes else "regression")
    booster = Booster(problem, problem.train, seed)
    stored = BoostedTrees.of(booster.model, booster.columns)
    assert np.allclose(stored.apply(problem.x), booster.logits(np.arange(300), booster.classes))


@pytest.mark.parametrize("columns", [4, 160])
def test_no_row_is_told_its_own_label_and_no_held_out_label_enters(columns):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    problem = split_problem(rng.normal(size=(300, columns)), y)
    cells = learned(problem)
    assert cells.shape[1] == (1 if columns == 4 else 3)
    assert np.corrcoef(cells[problem.train].T, y[problem.train])[-1, :-1].max() < 0.2

    problem.y[np.concatenate([problem.validation, problem.holdout])] = 0
    assert np.array_equal(learned(problem), cells)


@pytest.mark.parametrize("strategy", ["guided", "vipcop"])
def test_new_rows_get_the_columns_that_the_check_measured(strategy):
    frame, y = shops(1500, 60)
    spy = Spy()
    result = optimize(frame, y, backend=spy, augment="learned", strategy=strategy, run_dir="run", **SMALL)
    assert result.made.columns[result.columns].any()
    assert not [path for path in Path("run").iterdir() if path.read_bytes().startswith(b"\x80")]
    assert "booster alone" in str(result)

    evaluation = load("run", backend=spy).evaluate(*shops(500, 60, seed=1))
    assert evaluation.value == pytest.approx(result.summary.check.value, abs=0.05)
    assert evaluation.value > 0.9


def test_a_wide_table_is_sent_as_a_few_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 200))
    y = x[:, :100].sum(1) > 0
    result = optimize(x[:1200], y[:1200], augment="learned", max_columns=4, **SMALL)
    assert any(name.startswith("projection") for name in result.column_names)
    assert result.evaluate(x[1200:], y[1200:]).value > 0.88


def test_the_dry_run_names_every_column_that_may_leave():
    frame, y = shops(600, 20)
    assert {"shop", "boosted 1"} <= set(dry_run(frame, y, augment="learned", **SMALL).columns)


def test_what_cannot_be_learned_is_refused():
    with pytest.raises(VipcopError, match="cannot be combined"):
        Augment(rows=100, learned=True)
    with pytest.raises(VipcopError, match="up to 50 classes"):
        optimize(*table(600, classes=60), task="classification", augment="learned", max_rows=200)


@pytest.mark.parametrize(("metric", "level"), [("rmse", None), ("r2", None), ("mae", 0.5), (PINBALL, 0.9)])
def test_a_metric_shows_which_quantile_it_wants(metric, level):
    x, y = table(classes=0)
    assert wanted_quantile(build_problem(x, y, metric=metric).metric, y) == pytest.approx(level)


def test_a_pinball_loss_gets_a_context_for_its_quantile():
    """The mean is flat and the spread is not, so no line through a model's means finds the quantile."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"spread": rng.random(8000), "noise": rng.random(8000)})
    y = rng.normal(size=8000) * (0.1 + 3 * x["spread"] ** 2)
    result = optimize(x, y, metric=PINBALL, max_rows=100)
    assert all(gain.verdict == "better" for gain in result.summary.check.comparisons)
