"""Copies of a row, and columns that act as a group."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from tests.fakes.models import Spy, table
from vipcop_remote import Budget, dry_run, optimize
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.splitting import split


def notes_on(x, y, **options):
    return " ".join(dry_run(x, y, max_rows=50, **options).notes)


@given(st.integers(0, 1000), st.sampled_from([{}, {"time": "when"}, {"group": "shop"}]), st.sampled_from([0, 2]))
def test_no_row_has_a_copy_in_another_part_of_the_split(seed, roles, classes):
    rng = np.random.default_rng(seed)
    x, y = table(600, classes=classes)
    x[rng.random(600) < 0.1, 2] = np.nan
    source = rng.integers(600, size=900)
    frame = pd.DataFrame(x[source]).assign(when=np.arange(900), shop=rng.integers(60, size=900))
    ignore = [name for name in ("when", "shop") if name not in roles.values()]
    problem = split(build_problem(frame, y[source], ignore=ignore, **roles), rng)
    parts = [set(source[rows]) for rows in (problem.train, problem.validation, problem.holdout)]
    assert sum(map(len, parts)) == len(set.union(*parts))


def test_oversampled_noise_scores_as_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 4))
    y = rng.random(1500) < 0.2
    rows = np.concatenate([np.arange(1500), np.repeat(np.flatnonzero(y), 3)])
    result = optimize(x[rows], y[rows], backend=Spy(), max_rows=1000, budget=Budget(calls=3))
    assert result.summary.check.value < 0.62


def test_rows_that_are_equal_by_chance_are_not_copies():
    x = np.random.default_rng(0).integers(3, size=(3000, 5))
    assert "copies" not in notes_on(x, x[:, 0] > x[:, 1])


def test_validation_rows_that_copy_training_rows_are_counted():
    x, y = table(700)
    assert "copies of a training row, which flatters the score: 100" in notes_on(
        x[:500], y[:500], validation=(x[400:], y[400:])
    )


@pytest.mark.parametrize("spell", [str, int])
@pytest.mark.parametrize("classes", [0, 2])
def test_a_column_that_acts_as_a_group_is_named_until_it_is_declared(spell, classes):
    x, y = table(300, classes=classes)
    customer = np.repeat(np.arange(300), 5)
    visits = x[customer] + 0.05 * np.random.default_rng(0).normal(size=(1500, 4))
    frame = pd.DataFrame(visits).assign(customer=[spell(7 * each) for each in customer])
    assert "group='customer'" in notes_on(frame, y[customer])
    assert "group='customer'" not in notes_on(frame, y[customer], group="customer")


def test_a_whole_number_that_predicts_smoothly_is_no_group():
    rng = np.random.default_rng(0)
    age = rng.integers(18, 90, 5000)
    frame = pd.DataFrame({"age": age, "other": rng.normal(size=5000)})
    assert "group=" not in notes_on(frame, age + rng.normal(size=5000) > 50)


def test_a_class_with_no_rows_to_judge_on_is_named():
    x, y = table(300)
    labels = np.where(y, "high", "low").astype(object)
    labels[:2] = "scarce"
    assert "'scarce'" in notes_on(x[:200], labels[:200], validation=(x[200:], labels[200:]))
