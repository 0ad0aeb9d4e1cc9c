import asyncio

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from tests.fakes.models import Spy, table
from vipcop_remote import Budget, Context, Scorer, VipcopError, connect
from vipcop_remote.errors import BudgetSpent

X, Y = table(400)
CONTEXTS = [Context(range(start, start + 30), range(4)) for start in range(0, 240, 20)]


def scorer(backend, **options):
    return Scorer(X[:300], Y[:300], validation=(X[300:], Y[300:]), backend=backend, **options)


async def values(backend, contexts=CONTEXTS, **options):
    async with scorer(backend, **options) as each:
        return [score.value for score in await each.score(contexts)]


async def test_the_value_is_the_metric_of_the_models_own_answer():
    expected = log_loss(Y[300:], LogisticRegression().fit(X[:30, :2], Y[:30]).predict_proba(X[300:, :2]))
    assert await values(LogisticRegression(), [Context(range(30), [0, 1])], metric="log_loss") == [
        pytest.approx(expected)
    ]


async def test_results_come_in_the_order_asked_within_the_concurrency_limit():
    spy = Spy(delay=lambda number: 0.05 / number)
    assert await values(connect(spy, concurrency=5)) == await values(Spy())
    assert spy.peak == 5


async def test_scorers_on_different_loops_share_a_connections_limit():
    spy = Spy(delay=0.01)
    connection = connect(spy, concurrency=3)
    await asyncio.gather(values(connection), asyncio.to_thread(asyncio.run, values(connection)))
    assert spy.peak == 3
    assert connection.calls == 24


async def test_a_context_is_paid_for_once_however_it_is_asked():
    spy = Spy(delay=0.01)
    async with scorer(connect(spy, concurrency=4)) as each:
        first, second = await asyncio.gather(each.score(CONTEXTS[:3] * 2), each.score(CONTEXTS[1:4]))
        await each.score(CONTEXTS[:4])
    assert len(spy.requests) == each.calls == 4
    assert first[1].value == first[4].value == second[0].value


async def test_a_run_folder_answers_a_later_scorer_and_refuses_other_data():
    spy = Spy()
    assert await values(spy, run_dir="run") == await values(spy, run_dir="run")
    assert len(spy.requests) == len(CONTEXTS)
    with pytest.raises(VipcopError, match="different data"):
        async with Scorer(X[:299], Y[:299], validation=(X[300:], Y[300:]), backend=spy, run_dir="run"):
            pass


async def test_a_batch_beyond_the_budget_is_refused_before_any_call():
    spy = Spy()
    async with scorer(spy, budget=Budget(calls=5)) as each:
        await each.score(CONTEXTS[:3])
        with pytest.raises(BudgetSpent, match="5 calls"):
            await each.score(CONTEXTS[3:6])
        assert len(await each.score(CONTEXTS[:5])) == 5
    assert len(spy.requests) == 5


@pytest.mark.parametrize(
    "spoil",
    [
        lambda p: p * np.nan,
        lambda p: p[1:],
        lambda p: p[:, :1],
        lambda p: p * 3,
        lambda p: 2 - 3 * p,
        lambda p: "no",
        lambda p: 1 / 0,
    ],
)
async def test_a_bad_reply_is_never_a_score(spoil):
    found = await values(Spy(lambda number, _, answer: spoil(answer) if number == 2 else answer))
    expected = await values(Spy())
    assert found == [expected[0], None, *expected[2:]]


async def test_a_model_that_always_fails_raises_its_cause_after_few_calls():
    spy = Spy(lambda *_: {}["missing"])
    with pytest.raises(VipcopError, match="KeyError"):
        await values(spy)
    assert len(spy.requests) == 4


async def test_a_stalled_call_times_out_and_is_tried_again():
    spy = Spy(delay=lambda number: 60 * (number == 2))
    assert await values(connect(spy, timeout=0.2)) == await values(Spy())
    assert len(spy.requests) == len(CONTEXTS) + 1


async def test_cancelling_leaves_no_task_and_no_held_slot():
    spy = Spy(delay=60)
    before = asyncio.all_tasks()
    connection = connect(spy, concurrency=3)
    task = asyncio.create_task(values(connection))
    while spy.active < 3:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert asyncio.all_tasks() == before
    assert spy.active == 0
    assert connection.calls == 3
    spy.delay = 0.01
    spy.peak = 0
    assert None not in await values(connection)
    assert spy.peak == 3


async def test_a_caller_that_is_cancelled_does_not_take_another_callers_answers_with_it():
    spy = Spy(delay=0.05)
    async with scorer(spy) as each:
        first, second = (asyncio.create_task(each.score(CONTEXTS[:3])) for _ in range(2))
        await asyncio.sleep(0.02)
        first.cancel()
        assert [score.value for score in await second] == await values(Spy(), CONTEXTS[:3])


async def test_a_context_with_one_class_costs_no_call():
    spy = Spy()
    assert await values(spy, [Context(np.flatnonzero(Y[:300] == 1)[:9], [0])]) == [0.5]
    assert not spy.requests


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        ([0, 300], [0], "row 300"),
        ([0, 1], [4], "column 4"),
        ([], [0], "non-empty"),
        ([-1], [0], "from 0"),
        ([0.5], [0], "integer"),
    ],
)
async def test_a_bad_context_is_refused_before_any_call(rows, columns, message):
    spy = Spy()
    with pytest.raises(VipcopError, match=message):
        await values(spy, [CONTEXTS[0], Context(rows, columns)])
    assert not spy.requests


async def test_a_score_names_the_rows_that_it_was_measured_on():
    async with scorer(Spy()) as each:
        (score,) = await each.score(CONTEXTS[:1])
    assert np.array_equal(each.problem.x[score.queries], X[300:])


async def test_one_list_of_queries_serves_every_context():
    spy = Spy()
    async with scorer(spy, metric="log_loss") as each:
        scores = await each.score(CONTEXTS[:2], range(260, 300))
    for score, request in zip(scores, spy.requests, strict=True):
        assert np.array_equal(request.queries, X[260:300])
        assert score.value == pytest.approx(log_loss(Y[260:300], score.answer))


async def test_each_context_can_have_its_own_queries():
    queries = [[250, 260, 270], [280, 399]]
    async with scorer(Spy()) as each:
        scores = await each.score(CONTEXTS[:2], queries)
    assert [score.queries.tolist() for score in scores] == queries
    assert [len(score.answer) for score in scores] == [3, 2]


async def test_the_same_queries_are_paid_for_once_however_they_are_given():
    async with scorer(Spy()) as each:
        for queries in (None, range(300, 400), np.arange(300, 400, dtype=np.int32)):
            await each.score(CONTEXTS[:1], queries)
    assert each.calls == 1


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ([0, 400], "row 400"),
        ([], "non-empty"),
        ([-1], "from 0"),
        (Y > 0, "integer"),
        (7, "list"),
        ([[1], [2], [3]], "3 lists of queries for 2 contexts"),
    ],
)
async def test_bad_queries_are_refused_before_any_call(queries, message):
    spy = Spy()
    async with scorer(spy) as each:
        with pytest.raises(VipcopError, match=message):
            await each.score(CONTEXTS[:2], queries)
    assert not spy.requests


async def test_a_scorer_works_only_inside_its_block():
    each = scorer(Spy())
    with pytest.raises(VipcopError, match="Open the scorer first"):
        await each.score(CONTEXTS)
    async with each:
        await each.score(CONTEXTS[:1])
    with pytest.raises(VipcopError, match="Open the scorer first"):
        await each.score(CONTEXTS)
