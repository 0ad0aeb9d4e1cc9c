import numpy as np
import pytest

from tests.fakes.models import messy
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.splitting import split
from vipcop_remote.workflows.compare.noise import add_noise

RNG = np.random.default_rng(0)
BASE = RNG.exponential(size=(6000, 1))
X = BASE + 0.1 * RNG.normal(size=(6000, 40))
CLEAN = split(build_problem(X, BASE[:, 0] > 1), RNG)


@pytest.mark.parametrize(("kind", "correlation"), [("S1", 0), ("S2", 0.99)])
def test_row_noise_replaces_half_the_training_rows_and_nothing_else(kind, correlation):
    noisy = add_noise(CLEAN, kind, np.random.default_rng(1))
    x, y = noisy.problem.x[noisy.junk_rows], noisy.problem.y[noisy.junk_rows]
    assert np.array_equal(np.flatnonzero((noisy.problem.x != X).any(1)), noisy.junk_rows)
    assert len(x) == len(CLEAN.train) // 2
    assert set(noisy.junk_rows) <= set(CLEAN.train)
    assert np.corrcoef(x[:, 0], x[:, 1])[0, 1] == pytest.approx(correlation, abs=0.06)
    assert np.corrcoef(x[:, 0], y)[0, 1] == pytest.approx(0, abs=0.06)
    assert (x.mean(), x.std(), y.mean()) == pytest.approx((1, 1, CLEAN.y.mean()), abs=0.07)
    assert np.isin(x[:, 0], X[:, 0]).all() == (kind == "S1")


@pytest.mark.parametrize(("kind", "spreads"), [("F1", {2}), ("F2", {1}), ("F", {1, 2})])
def test_column_noise_replaces_half_the_columns(kind, spreads):
    noisy = add_noise(CLEAN, kind, np.random.default_rng(1))
    junk = noisy.problem.x[:, noisy.junk_columns]
    assert np.array_equal(np.flatnonzero((noisy.problem.x != X).any(0)), noisy.junk_columns)
    assert junk.shape[1] == 20
    assert set(junk.std(0).round()) == spreads
    for column in junk.T:
        assert np.corrcoef(column, BASE[:, 0])[0, 1] == pytest.approx(0.5 * (column.std() > 1.5), abs=0.06)


@pytest.mark.parametrize("kind", ["S1", "S2", "F"])
def test_junk_has_valid_categories(kind):
    problem = add_noise(split(build_problem(*messy()), RNG), kind, np.random.default_rng(1)).problem
    for column, values in zip(problem.columns, problem.x.T, strict=True):
        assert np.array_equal(column.encode(column.decode(values)), values, equal_nan=True) or column.kind == "date"
