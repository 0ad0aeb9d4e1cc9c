"""A model whose answers mean nothing stops the search. A hard table does not."""

import numpy as np
import pandas as pd
import pytest

from tests.fakes.models import Spy, table
from vipcop_remote import Budget, compare, optimize

FAULTS = {
    "swapped": lambda request, answer: answer[:, ::-1],
    "shuffled": lambda request, answer: np.random.default_rng(0).permutation(answer),
    "constant": lambda request, answer: np.full_like(answer, answer.mean()),
}


def faulty(name):
    return Spy(lambda _, request, answer: FAULTS[name](request, answer))


@pytest.mark.parametrize("strategy", ["guided", "vipcop", "random"])
@pytest.mark.parametrize("fault", FAULTS)
def test_meaningless_answers_stop_the_search_and_give_no_verdict(fault, strategy):
    result = optimize(*table(3000), backend=faulty(fault), strategy=strategy, max_rows=100)
    assert result.stop_reason == "at_chance"
    assert result.calls <= 10
    assert result.summary.check.comparisons == []
    assert "chance" in str(result).splitlines()[0]


def test_columns_in_the_order_of_first_appearance_are_noticed():
    spy = Spy(lambda _, request, answer: answer[:, pd.unique(request.y)])
    result = optimize(*table(3000, classes=4), backend=spy, task="classification", max_rows=100)
    assert result.stop_reason == "at_chance"


def test_a_regression_with_the_wrong_sign_is_noticed():
    spy = Spy(lambda _, request, answer: -answer)
    assert optimize(*table(3000, classes=0), backend=spy, max_rows=100).stop_reason == "at_chance"


@pytest.mark.parametrize("seed", range(3))
def test_a_sound_model_is_not_blamed_for_a_table_of_noise(seed):
    x, _ = table(2000, seed=seed)
    y = np.random.default_rng(seed + 100).random(2000) < 0.5
    assert optimize(x, y, backend=Spy(), max_rows=100, budget=Budget(calls=9)).stop_reason == "budget"


def test_a_sound_model_is_not_blamed_for_a_relation_that_has_turned_round():
    x, y = table(3000)
    result = optimize(x[:2000], y[:2000], validation=(x[2000:], 1 - y[2000:]), backend=Spy(), max_rows=100)
    assert result.stop_reason != "at_chance"


def test_a_comparison_names_such_a_model_and_spends_little_on_it():
    findings = compare(*table(3000), backends=[faulty("swapped")], max_rows=100, draws=1, boosting=False).findings
    assert "worse than chance" in findings.notes[0]
    assert findings.calls < 10


def test_a_service_that_has_been_mended_is_asked_again():
    service = faulty("swapped")
    service.host = "models.example"
    assert optimize(*table(3000), backend=service, max_rows=100).stop_reason == "at_chance"
    service.twist = None
    result = optimize(*table(3000), backend=service, max_rows=100)
    assert result.summary.check.value > 0.9
    assert len(service.requests) == result.calls <= 32
