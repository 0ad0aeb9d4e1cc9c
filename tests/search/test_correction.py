"""Numbers are corrected for the run's metric, and left alone where nothing is to be gained."""

from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_pinball_loss

from vipcop_remote import load, optimize
from vipcop_remote.search.correction import Correction


def linear_table(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    return x, 10 + x @ [2.0, 1.0, 0.0] + rng.normal(size=rows)


class TooFlat(LinearRegression):
    def predict(self, X):
        return 3 + super().predict(X) / 2


def search(**options):
    return optimize(*linear_table(3000, 0), max_rows=300, strategy="random", **options)


def test_a_pinball_loss_gets_its_quantile_and_so_do_the_baselines(tmp_path):
    metric = partial(mean_pinball_loss, alpha=0.9)
    result = search(backend=LinearRegression(), metric=metric, run_dir=tmp_path)
    x, y = linear_table(4000, 1)
    assert (y <= result.predict(x)).mean() == pytest.approx(0.9, abs=0.03)
    assert (y <= result.predict(x, calibrated=False)).mean() == pytest.approx(0.5, abs=0.06)
    for gain in result.summary.check.comparisons:
        assert gain.value == pytest.approx(result.summary.check.value, rel=0.1)
    assert load(tmp_path).summary.predictor.correction == result.summary.predictor.correction


@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_a_biased_model_is_straightened(metric):
    x, y = linear_table(1000, 1)
    errors = search(backend=TooFlat(), metric=metric).predict(x) - y
    assert np.sqrt(np.mean(errors**2)) < 1.1


def test_a_model_that_is_right_is_left_alone():
    assert search(backend=LinearRegression()).summary.predictor.correction is None


def test_a_table_that_fits_whole_says_that_its_means_are_not_tuned():
    result = optimize(*linear_table(100, 0), metric="mae")
    assert "untuned to mae" in " ".join(result.summary.notes)


def test_a_correction_keeps_the_order_and_makes_no_amount_negative():
    corrected = Correction(slope=1.5, offset=-4.0, lowest=0.0).apply(np.arange(-2.0, 6.0))
    assert corrected.tolist() == [-2, -1, 0, 0, 0, 0.5, 2, 3.5]
