"""`evaluate` parses a regression target as the training table wrote it."""

import numpy as np
import pandas as pd
import pytest

from vipcop_remote import VipcopWarning, load, optimize

X = np.random.default_rng(0).uniform(10, 40, (80, 2))
RATES = X[:, 0].round(3)


def saved_run(labels):
    optimize(X, labels, task="regression", run_dir="run")
    return load("run")


@pytest.mark.parametrize("scale", [1, 0.01])
def test_a_target_of_percentages_may_lose_its_sign(scale):
    signed = pd.Series([f"{rate}%" for rate in RATES])
    result = saved_run(signed)
    expected = result.evaluate(X, signed).value
    with pytest.warns(VipcopWarning, match="no percent sign"):
        assert result.evaluate(X, RATES * scale).value == pytest.approx(expected)


def test_a_target_of_plain_numbers_may_gain_a_percent_sign():
    result = saved_run(RATES)
    expected = result.evaluate(X, RATES).value
    with pytest.warns(VipcopWarning, match="no percent signs in training"):
        assert result.evaluate(X, [f"{rate}%" for rate in RATES]).value == pytest.approx(expected)


def test_a_target_keeps_its_decimal_comma():
    result = saved_run([f"{rate:.1f}".replace(".", ",") for rate in RATES])
    could_be_thousands = [f"{rate:.3f}".replace(".", ",") for rate in RATES]
    expected = result.evaluate(X, RATES).value
    assert result.evaluate(X, could_be_thousands).value == pytest.approx(expected)
