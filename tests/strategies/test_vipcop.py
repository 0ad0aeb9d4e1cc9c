"""Algorithm 1 on planted games, whose values are known."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

from tests.fakes.models import Spy
from vipcop_remote import Backend, Budget, Vipcop, VipcopError, connect, optimize
from vipcop_remote.search.sampling import SoftmaxSampler, gumbel_keys, top_covering
from vipcop_remote.strategies.vipcop.one_score import OneScoreSearch
from vipcop_remote.strategies.vipcop.sgd import OneScoreRegression

RNG = np.random.default_rng(0)
ROW_WORTH = RNG.normal(size=60)
COLUMN_WORTH = RNG.normal(size=12)


class Game(Backend):
    """Each cell names its row and column. A context's absolute error is 100 less the worth of its items."""

    async def predict(self, request):
        rows = (request.x[:, 0] // 100).astype(int)
        columns = (request.x[0] % 100).astype(int)
        return np.full(len(request.queries), 100 - ROW_WORTH[rows].sum() - COLUMN_WORTH[columns].sum())


def play(strategy, rows=15, columns=4, calls=1500):
    x = 100 * np.arange(60)[:, None] + np.arange(12) + 0.5
    return optimize(
        x,
        np.arange(60) % 2.0,
        validation=(x[:2], np.zeros(2)),
        backend=Game(),
        strategy=strategy,
        metric="mae",
        max_rows=rows,
        max_columns=columns,
        budget=Budget(calls=calls),
    )


def share_of_best(worth, chosen):
    return worth[chosen].sum() / np.sort(worth)[-len(chosen) :].sum()


def test_the_regression_recovers_planted_values():
    rng = np.random.default_rng(1)
    regression = OneScoreRegression([np.zeros(60), np.zeros(12)], learning_rate=4)
    for _ in range(600):
        subsets = [(rng.permutation(60)[:15], rng.permutation(12)[:4]) for _ in range(8)]
        regression.update(subsets, np.array([7 + ROW_WORTH[r].sum() + COLUMN_WORTH[c].sum() for r, c in subsets]))
    for found, planted in zip(regression.values, (ROW_WORTH, COLUMN_WORTH), strict=True):
        assert np.allclose(found, planted - planted.mean(), atol=0.01)


def test_the_literal_step_is_the_listings_and_a_failed_call_is_left_out():
    regression = OneScoreRegression([np.full(4, 0.25)], learning_rate=0.1, literal=True)
    regression.update([[np.array([0, 1])], [np.array([1, 2])], [np.array([3])]], np.array([0.9, 0.3, np.nan]))
    assert np.allclose(regression.values[0], [0.25 + 0.02, 0.25 + 0.02 - 0.01, 0.25 - 0.01, 0.25])


@pytest.mark.parametrize(("rows", "columns"), [(15, 12), (60, 4), (15, 4)], ids=["rows", "columns", "both"])
@pytest.mark.parametrize("one_score", [False, True])
def test_it_finds_the_best_items(rows, columns, one_score):
    result = play(Vipcop(one_score=one_score), rows, columns)
    if rows < 60:
        assert share_of_best(ROW_WORTH, result.rows) > 0.8
        assert np.corrcoef(result.row_values, ROW_WORTH)[0, 1] > 0.7
    if columns < 12:
        assert share_of_best(COLUMN_WORTH, result.columns) > 0.9


def test_informed_starting_values_help_on_a_small_budget():
    hint = ROW_WORTH + np.random.default_rng(2).normal(scale=0.3, size=60)
    plain, informed = (play(Vipcop(start=start), columns=12, calls=40) for start in (None, (hint, None)))
    assert share_of_best(ROW_WORTH, informed.rows) > max(0.9, share_of_best(ROW_WORTH, plain.rows))


def test_given_rounds_cost_what_the_paper_says():
    spy = Spy()
    x = np.random.default_rng(0).normal(size=(400, 3))
    y = np.arange(400) % 2
    options = {"max_rows": 40, "budget": Budget(calls=500)}
    result = optimize(
        x, y, backend=connect(spy, concurrency=64), strategy=Vipcop(rounds=4, batch=5, one_score=True), **options
    )
    assert (result.calls, result.stop_reason) == (3 * (4 * 5 + 1) + 3, "finished")
    assert spy.peak == 15, "the three temperature runs share each round"
    assert optimize(x, y, backend=Spy(), strategy=Vipcop(rounds=4, batch=5, literal=True), **options).calls == 63
    assert optimize(x, y, backend=Spy(), strategy=Vipcop(rounds=4, batch=5, prune=True), **options).calls < 50


@pytest.mark.parametrize("calls", [5, 29, 100, 642, 5607])
def test_a_derived_schedule_fills_the_budget(calls):
    runs, rounds, batch = OneScoreSearch(None, None, 2, None, None, False, False).schedule(calls)
    assert 0.8 * calls <= runs * (rounds * batch + 1) <= calls
    assert rounds >= 2 ** (runs - 1)


@pytest.mark.parametrize("options", [{"eta": 1}, {"batch": 1}, {"rounds": 0}, {"learning_rate": -1}, {"start": "best"}])
def test_bad_options_are_refused(options):
    with pytest.raises(VipcopError, match=next(iter(options))):
        Vipcop(**options)


@pytest.mark.parametrize("spread", [0, 3, 300])
def test_a_large_sampler_draws_as_the_plain_method_does(spread):
    rng = np.random.default_rng(0)
    log_weights = spread * rng.normal(size=120_000)
    strata = np.append(np.zeros(119_999, int), 1)
    log_weights[-1] = -1e4
    sampler = SoftmaxSampler(log_weights, 500, strata)
    ranks = np.argsort(np.argsort(-log_weights, kind="stable"))
    quick = np.array([sampler.draw(rng) for _ in range(40)])
    plain = np.array([top_covering(gumbel_keys(log_weights, rng), 500, strata) for _ in range(40)])
    assert all(len(set(each)) == 500 for each in quick)
    assert all(119_999 in each for each in quick)
    assert ks_2samp(ranks[quick].ravel(), ranks[plain].ravel()).statistic < 0.02
