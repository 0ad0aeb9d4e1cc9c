import numpy as np
import pandas as pd
import pytest

from tests.fakes.models import Spy, messy, table
from vipcop_remote import Augment, Budget, VipcopError, load, optimize
from vipcop_remote.data.augment import augmented
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.splitting import split


def augmented_problem(x, y, augment):
    rng = np.random.default_rng(0)
    return augmented(split(build_problem(x, y), rng), augment, rng)


def test_a_mixed_row_takes_its_label_and_category_from_the_heavier_training_parent():
    y = np.arange(60) % 3
    frame = pd.DataFrame(np.eye(60)).assign(kind=np.array(["a", "b", "c", "d"])[np.arange(60) % 4])
    problem = augmented_problem(frame, y.astype(str), Augment(rows=500))
    rows = problem.x[60:]
    heavier = rows[:, :60].argmax(1)
    assert len(problem.train) == 500
    assert np.allclose(rows[:, :60].sum(1), 1)
    assert np.array_equal(problem.y[60:], y[heavier])
    assert np.array_equal(rows[:, 60], heavier % 4)
    assert not rows[:, np.concatenate([problem.validation, problem.holdout])].any()


def test_a_mixed_rows_number_is_mixed_as_its_features_are():
    x, _ = table(100)
    problem = augmented_problem(x, 2 * x[:, 0], Augment(rows=300))
    assert np.allclose(problem.y, 2 * problem.x[:, 0])


@pytest.mark.parametrize("strategy", ["guided", "vipcop", "tree"])
def test_made_items_are_flagged_and_new_rows_get_the_same_projections(strategy):
    (frame, labels), spy = messy(300), Spy()
    options = {"max_rows": 100, "max_columns": 8, "budget": Budget(calls=15), "validation": messy(80, seed=1)}
    optimize(frame, labels, backend=spy, strategy=strategy, augment=Augment(500, 20), run_dir="run", **options)
    result = load("run", backend=spy)
    assert np.array_equal(np.flatnonzero(result.made.rows), np.arange(300, 500))
    assert np.array_equal(np.flatnonzero(result.made.columns), np.arange(6, 20))
    assert result.made.rows[result.rows].any()
    assert strategy == "guided" or result.made.columns[result.columns].any()
    assert pd.read_parquet("run/row_values.parquet")["made"].sum() == 200
    context = next(
        each
        for each in result.contexts
        if len(set(result.context_table()["outcome"][np.isin(result.rows, each.rows)])) > 1
    )
    own = context.rows < 300
    result.predict(frame.iloc[context.rows[own]])
    assert np.allclose(spy.requests[-1].queries, spy.requests[-1].x[own], equal_nan=True)


def test_an_unknown_or_huge_augmentation_is_refused():
    with pytest.raises(VipcopError, match="Unknown augmentation"):
        optimize(*table(), augment="more")
    with pytest.raises(VipcopError, match="limit is"):
        optimize(*table(), augment=Augment(rows=10**10))
