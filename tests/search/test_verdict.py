"""The final check says only what the holdout and the baselines' draws can show."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from tests.fakes.models import Spy, table
from vipcop_remote import Budget, Context, compare, optimize
from vipcop_remote.data.building import build_problem
from vipcop_remote.search.judge import Judge
from vipcop_remote.search.plan import Cost, Plan

UNSURE = "too little data to tell"


def verdicts(result):
    return {gain.baseline: gain.verdict for gain in result.summary.check.comparisons}


def scores(value, noise, rng):
    """A metric's value and 200 bootstrap samples of it."""
    return np.append(value, value + noise * rng.normal(size=200))


@pytest.fixture(scope="module")
def judge():
    problem = build_problem(*table(400))
    return Judge(problem, problem.train, seed=0)


@pytest.mark.parametrize("luck", [0.001, 0.003, 0.03])
def test_one_more_draw_is_seldom_told_from_six_others_however_much_draws_vary(judge, luck):
    rng = np.random.default_rng(0)
    claims = 0
    for _ in range(1000):
        own, *draws = (scores(0.8 + luck * rng.normal(), 0.001, rng) for _ in range(7))
        claims += judge.against_draws("random", own, draws).verdict in ("better", "worse")
    assert claims <= 70


@given(st.lists(st.floats(0.5, 0.9), min_size=2, max_size=7))
def test_the_luck_of_a_draw_never_narrows_an_interval(judge, values):
    rng = np.random.default_rng(0)
    own, *draws = (scores(value, 0.01, rng) for value in values)
    general = judge.against_draws("random", own, draws)
    particular = judge.against_one("random", own, np.mean(draws, axis=0))
    assert general.low <= particular.low
    assert general.high >= particular.high


def test_a_random_context_is_not_called_better_than_random_for_holding_a_lucky_column():
    x, y = table(3000, columns=6)
    options = {"backend": Spy(), "strategy": "random", "max_rows": 60, "max_columns": 3}
    said = [verdicts(optimize(x, y, seed=seed, **options))["random"] for seed in range(20)]
    assert said.count("better") + said.count("worse") <= 2


def test_no_further_draws_are_paid_for_where_no_verdict_is_possible():
    result = optimize(*table(200), backend=Spy(), strategy="random", max_rows=20)
    assert result.calls == 3


@pytest.mark.parametrize("seed", range(3))
def test_a_handful_of_positives_gives_no_verdict(seed):
    x, _ = table(2500, seed=seed)
    y = np.arange(2500) < 20
    result = optimize(x, y, backend=Spy(), max_rows=100, budget=Budget(calls=5), seed=seed)
    assert set(verdicts(result).values()) == {UNSURE}


@pytest.mark.parametrize("thin", ["positives", "groups"])
def test_a_comparison_has_the_same_guards(thin):
    x, y = table(2000, columns=30)
    frame = pd.DataFrame(x).assign(shop=np.arange(2000) % 20)
    options = {"group": "shop"} if thin == "groups" else {}
    labels = y if thin == "groups" else x[:, 0] > 2.3
    findings = compare(frame, labels, backends=[Spy()], strategies=[], max_rows=50, max_columns=2, draws=3, **options)
    assert {gain.verdict for entry in findings.findings.entries for gain in entry.gains} == {UNSURE}


class OneCorner:
    """A poor search: it takes the rows with the largest first column, and one of the other class."""

    name = "one corner"

    def cost(self, search):
        return Cost(0)

    async def search(self, search):
        problem = search.problem
        ranked = problem.train[np.argsort(problem.x[problem.train, 0])]
        yield Plan([Context(np.append(ranked[0], ranked[1 - search.rows :]), problem.usable)])


def test_a_baseline_that_beats_the_search_on_the_validation_rows_is_delivered():
    x, y = table(3000)
    result = optimize(x, y, backend=Spy(), strategy=OneCorner(), max_rows=80)
    assert result.summary.check.delivered in ("random", "balanced")
    assert "worse" not in verdicts(result).values()
    assert (x[result.rows, 0] < 0).mean() > 0.25
    assert str(result).startswith("The search did not beat")


def test_the_holdout_has_no_say_in_what_is_delivered():
    x, y = table(3000)

    def scramble_the_holdout(_, request, answer):
        half = len(answer) // 2
        is_searched = (request.x[:, 0] < 0).sum() == 1
        return answer if is_searched else np.vstack([answer[:half], np.full((len(answer) - half, 2), 0.5)])

    result = optimize(x, y, backend=Spy(scramble_the_holdout), strategy=OneCorner(), max_rows=80)
    assert result.summary.check.delivered
    assert result.summary.check.value == pytest.approx(0.5, abs=0.01)


def test_a_baseline_that_the_user_named_is_delivered_though_it_is_worse():
    x, y = table(3000, columns=40)
    result = optimize(x, y, backend=Spy(), strategy="random", max_rows=80, max_columns=2)
    assert verdicts(result)["balanced"] == "worse"
    assert result.summary.check.delivered is None
    assert set(result.columns) != {0, 1}


@pytest.mark.parametrize("strategy", ["random", "balanced", "guided"])
def test_outliers_are_not_forced_into_a_context(strategy):
    rng = np.random.default_rng(0)
    x, y = table(3000, classes=0)
    y[:15] += rng.uniform(20, 2000, 15)
    result = optimize(x, y, backend=Spy(), strategy=strategy, max_rows=50, budget=Budget(calls=3))
    assert (result.rows < 15).sum() <= 2


@pytest.mark.parametrize("rare", [-1.0, 1.0])
def test_no_context_of_a_mostly_zero_target_is_constant(rare):
    x, y = table(400, classes=0)
    y = np.where(np.arange(400) < 12, rare * np.abs(y), 0)
    result = optimize(x, y, backend=Spy(), strategy="ensemble", task="regression", max_rows=10)
    assert all(np.ptp(y[context.rows]) > 0 for context in result.contexts)


def test_an_earlier_context_that_beats_the_new_search_is_delivered_again():
    x, y = table(3000, columns=30)
    earlier = optimize(x, y, backend=Spy(), max_rows=80, max_columns=10)
    result = optimize(x, y, backend=Spy(), strategy=OneCorner(), max_rows=80, max_columns=30, start_from=earlier)
    assert result.summary.check.delivered == "earlier"
    assert result.contexts == earlier.contexts
