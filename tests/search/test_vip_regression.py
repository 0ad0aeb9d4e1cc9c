"""The per-query regression and its optimizer, on games that are small enough to solve."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.stats import spearmanr
from sklearn.metrics import make_scorer, mean_pinball_loss

from tests.fakes.models import Spy, neighbours, table
from vipcop_remote import Budget, Context, Scorer, VipcopError, VipOptimizer, connect, optimize
from vipcop_remote.core.metrics import METRICS
from vipcop_remote.data.building import build_problem
from vipcop_remote.search.labels import Labelling
from vipcop_remote.search.vip.query_scores import QueryScores

CANDIDATES, SIZE = 120, 24
PINBALL = make_scorer(mean_pinball_loss, alpha=0.8, greater_is_better=False)


def game(metric):
    """A table, and each row's true value: its coefficient in the regression of the score on membership."""
    is_regression = metric in ("rmse", "mae", PINBALL)
    x, y = table(CANDIDATES + 600, columns=2, classes=0 if is_regression else 2, noise=0.7)
    validation = (x[CANDIDATES:], y[CANDIDATES:])
    measure = build_problem(x, y, metric=metric).metric
    rng = np.random.default_rng(1)
    members = np.array([rng.permutation(CANDIDATES) < SIZE for _ in range(2500)])
    answers = (
        neighbours(x[:CANDIDATES][held], y[:CANDIDATES][held], validation[0], not is_regression) for held in members
    )
    scores = measure.sign * np.array([measure(validation[1], answer) for answer in answers])
    truth = np.linalg.lstsq(members - members.mean(0), scores - scores.mean())[0]
    return x[:CANDIDATES], y[:CANDIDATES], validation, truth


async def play(scorer, rounds, count=8, **options):
    optimizer = VipOptimizer(scorer, **options)
    for _ in range(rounds):
        contexts = optimizer.ask(count)
        optimizer.tell(contexts, await scorer.score(contexts))
    return optimizer


@pytest.mark.parametrize("metric", [*METRICS, pytest.param(PINBALL, id="pinball")])
async def test_32_calls_give_values_that_agree_with_the_truth_in_order_and_size(metric):
    x, y, validation, truth = game(metric)
    async with Scorer(x, y, validation=validation, backend=Spy(), metric=metric) as scorer:
        optimizer = await play(scorer, rounds=4, max_rows=SIZE)
    values = optimizer.row_values - optimizer.row_values.mean()
    assert spearmanr(values, truth).statistic > 0.7
    assert 0.4 < values.std() / truth.std() < 1.5
    assert np.mean(np.abs(values - truth) < 1.645 * optimizer.row_errors) >= 0.8


@pytest.mark.parametrize("strategy", ["guided", "vipcop", "routed"])
def test_every_search_reports_the_same_kind_of_values(strategy):
    x, y, validation, truth = game("roc_auc")
    result = optimize(x, y, validation=validation, backend=Spy(), strategy=strategy, max_rows=SIZE)
    assert spearmanr(result.row_values, truth).statistic > 0.6
    assert 0.4 < result.row_values.std() / truth.std() < 1.6


@given(st.sampled_from(list(METRICS)), st.integers(2, 4), st.integers(0, 99))
def test_the_queries_parts_follow_the_metric(name, classes, seed):
    is_regression = METRICS[name].task == "regression"
    x, y = table(1500, classes=0 if is_regression else classes, seed=seed)
    problem = build_problem(x, y, metric=name)
    labelling = Labelling(problem)
    queries = np.arange(500, 1500)
    answers = [neighbours(x[:size], y[:size], x[queries], not is_regression) for size in (30, 500)]
    said = [labelling.matrix(answer) for answer in answers]
    parts = QueryScores(problem, queries, np.mean(said, 0), spread=0.02)
    gain = problem.metric.sign * (problem.metric(y[queries], answers[1]) - problem.metric(y[queries], answers[0]))
    assert (parts.scores(said[1]) - parts.scores(said[0])).sum() == pytest.approx(gain, rel=0.5, abs=0.02)


def test_vipcop_keeps_junk_rows_out():
    rng = np.random.default_rng(0)
    x, y = table(4000, columns=2)
    x = np.tile(x, 4) + 0.1 * rng.normal(size=(4000, 8))  # real rows lie near a plane, and junk does not
    x[:1000] = rng.permuted(x[:1000], axis=0)
    y[:1000] = rng.permutation(y[:1000])
    options = {"backend": Spy(), "strategy": "vipcop", "max_rows": 100, "budget": Budget(calls=64)}
    result = optimize(x[:2000], y[:2000], validation=(x[2000:], y[2000:]), **options)
    assert (result.rows < 1000).mean() < 0.25


@pytest.mark.parametrize("rows", [3000, 13_000])
def test_the_default_search_takes_at_most_nine_round_trips(rows):
    trips = []

    def note_a_first_answer(_, request, answer):
        trips.append(spy.active == 1)
        return answer

    spy = Spy(note_a_first_answer, delay=0.05)
    result = optimize(*table(rows), backend=connect(spy, concurrency=16), max_rows=100)
    assert result.calls >= 27
    assert sum(trips) <= 9
    assert max(len(request.queries) for request in spy.requests[:24]) <= Spy.query_rows


async def test_a_loop_of_ones_own_improves_on_random_contexts_and_repeats_itself():
    x, y = table(2000, noise=0.8)
    async with Scorer(x[:1000], y[:1000], validation=(x[1000:], y[1000:]), backend=Spy()) as scorer:
        first, second = [await play(scorer, rounds=5, max_rows=40, seed=3) for _ in range(2)]
        drawn = [Context(np.arange(at, at + 40), range(4)) for at in range(0, 400, 40)]
        best, *others = await scorer.score([first.best, *drawn])
    assert first.best == second.best
    assert best.value > max(score.value for score in others)


async def test_contexts_of_ones_own_count_and_failed_ones_do_not():
    x, y, validation, truth = game("roc_auc")

    def fail_sometimes(number, request, answer):
        if number % 5 == 0:
            raise ValueError("no")
        return answer

    rng = np.random.default_rng(0)
    contexts = [Context(rng.permutation(CANDIDATES)[:SIZE], [0, 1]) for _ in range(12)]
    async with Scorer(x, y, validation=validation, backend=Spy(fail_sometimes)) as scorer:
        optimizer = VipOptimizer(scorer, max_rows=SIZE)
        assert np.isnan(optimizer.row_errors).all()
        scores = await scorer.score(contexts)
    optimizer.tell(contexts, scores)
    assert spearmanr(optimizer.row_values, truth).statistic > 0.7
    with pytest.raises(VipcopError, match="not those of these contexts"):
        optimizer.tell(contexts[::-1], scores)


async def test_a_part_of_a_round_an_earlier_round_and_a_late_start_are_refused():
    x, y = table(400)
    async with Scorer(x[:300], y[:300], validation=(x[300:], y[300:]), backend=Spy()) as scorer:
        optimizer = VipOptimizer(scorer, max_rows=SIZE)
        first = optimizer.ask(4)
        scores = await scorer.score(first)
    with pytest.raises(VipcopError, match="all the contexts of the latest ask"):
        optimizer.tell(first[:1], scores[:1])
    optimizer.ask(4)
    with pytest.raises(VipcopError, match="all the contexts of the latest ask"):
        optimizer.tell(first, scores)
    with pytest.raises(VipcopError, match="start_from must come before"):
        optimizer.start_from(first[0])


@pytest.mark.parametrize("metric", ["neg_brier_score", "neg_mean_gamma_deviance"])
def test_a_users_metric_is_never_given_an_answer_out_of_its_range(metric):
    x, y = table(200, classes=2 if "brier" in metric else 0)
    problem = build_problem(x, y if "brier" in metric else np.exp(y), metric=metric)
    queries = np.arange(200)
    labels = Labelling(problem).of(queries)
    too_far = 3 * labels - 2 * labels.mean(0)
    assert np.isfinite(QueryScores(problem, queries, too_far, 0.1).scores(too_far)).all()
