"""The live predictor, on stand-in models and on the loopback cloud."""

import asyncio
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.fakes.cloud import Cloud
from tests.fakes.http import Outgoing
from tests.fakes.models import Spy, messy, table
from vipcop_remote import Budget, Limits, VipcopError, VipcopWarning, aoptimize, connect, optimize
from vipcop_remote.backend import Reply
from vipcop_remote.errors import BudgetSpent, InputError, ModelFailed, Stopped
from vipcop_remote.workflows.live import QueueFull, journal, pacing

X, Y = table()
FRAME = pd.DataFrame(X, columns=list("abcd"))
ROWS = FRAME.to_dict("records")


def searched(backend, frame=FRAME, y=Y, **options):
    options = {"strategy": "random", "max_rows": 40, "budget": Budget(calls=8)} | options
    return optimize(frame, y, backend=backend, **options)


@pytest.fixture
def spy():
    return Spy()


@pytest.fixture
def result(spy):
    result = searched(spy)
    spy.requests.clear()
    return result


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_PAUSE", 0.01)


def each(method, rows):
    return asyncio.gather(*map(method, rows), return_exceptions=True)


def sizes(spy):
    return [len(request.queries) for request in spy.requests]


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.001)


async def test_rows_at_once_share_a_call_and_get_the_batchs_answers(result, spy):
    async with result.predictor() as live:
        answers = await each(live.predict_proba, ROWS[:200])
    assert sizes(spy) == [200]
    assert live.calls == result.prediction_calls == 1
    assert np.allclose(answers, await result.apredict_proba(FRAME[:200]))


async def test_each_form_of_rows_gets_its_own_form_of_answer():
    frame, labels = messy()
    result = await aoptimize(frame, labels, strategy="random", max_rows=50)
    new = frame[100:130]
    rows = new.to_dict("records")
    expected = await result.apredict_table(new)
    async with result.predictor() as live:
        pd.testing.assert_frame_equal(await live.predict_table(new), expected)
        assert list(await live.predict(rows)) == list(expected["prediction"])
        assert np.allclose(await live.predict_proba(rows), expected.iloc[:, 1:])
        assert await live.predict_table(rows[0]) == pytest.approx(expected.iloc[0].to_dict())
        assert await live.predict(new.iloc[0]) == expected["prediction"].iloc[0]
        one_row_frames = [new[at : at + 1] for at in range(len(new))]
        answers = await each(live.predict_table, one_row_frames)
        pd.testing.assert_frame_equal(pd.concat(answers), expected)
        shouted = {name.upper(): value for name, value in rows[0].items()} | {"extra": [1]}
        assert type(await live.predict(shouted)) is str
        assert (await live.predict_proba([])).shape == (0, 2)


@pytest.mark.parametrize("strategy", ["routed", "ensemble"])
@pytest.mark.parametrize("classes", [0, 3])
async def test_several_contexts_answer_as_in_a_batch(strategy, classes):
    x, y = table(1500, classes=classes)
    frame = pd.DataFrame(x, columns=list("abcd"))
    task = "classification" if classes else "regression"
    result = searched(Spy(), frame, y, task=task, strategy=strategy, budget=Budget(calls=24))
    expected = await result.apredict_table(frame[:50])
    async with result.predictor() as live:
        answers = await each(live.predict_table, frame[:50].to_dict("records"))
    assert live.calls <= len(result.contexts)
    pd.testing.assert_frame_equal(pd.DataFrame(answers), expected, check_dtype=False)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (ROWS[0] | {"a": "many"}, "'many' cannot be read"),
        (ROWS[0] | {"a": [1]}, "holds a list"),
        (ROWS[0] | {"a": 10**400}, "column 'a' cannot be read"),
        ({"a": 1}, "lacks these columns: 'b'"),
        ([ROWS[0], 3], "Row 1 is a int"),
        ([ROWS[0], {}], "In row 1"),
        (None, "Pass a dict"),
    ],
)
async def test_an_unreadable_row_fails_only_its_caller_and_costs_nothing(result, spy, bad, message):
    async with result.predictor() as live:
        before, error, after = await each(live.predict, [ROWS[1], bad, ROWS[2]])
    assert isinstance(error, InputError)
    assert message in str(error)
    assert {before, after} <= {0, 1}
    assert sizes(spy) == [2]


def refusing_gaps(_, request, answer):
    if np.isnan(request.queries).any():
        raise ValueError("Input contains NaN")
    return answer


@pytest.mark.parametrize("bad", [[37], range(12)])
async def test_a_row_that_the_model_refuses_fails_only_its_caller(result, spy, bad):
    expected = await result.apredict_proba(FRAME[:64])
    spy.twist = refusing_gaps
    rows = [row | {"a": None} if at in bad else row for at, row in enumerate(ROWS[:64])]
    async with result.predictor() as live:
        answers = await each(live.predict_proba, rows)
    for at, answer in enumerate(answers):
        assert isinstance(answer, ModelFailed) if at in bad else np.allclose(answer, expected[at])
    assert len(bad) > 1 or live.calls <= 16


async def test_a_broken_model_is_not_asked_once_for_each_caller(result, spy, short_pauses):
    spy.twist = lambda *_: 1 / 0
    async with result.predictor() as live:
        assert all(isinstance(answer, ModelFailed) for answer in await each(live.predict, ROWS))
        assert live.calls == 3
        spy.twist = None
        assert await live.predict(ROWS[0]) in (0, 1)


async def test_rows_within_the_wait_share_a_call(result, spy):
    async with result.predictor(max_wait=60, max_queue=5) as live:
        tasks = []
        for row in ROWS[:5]:
            tasks.append(asyncio.create_task(live.predict(row)))
            await asyncio.sleep(0.005)
        await asyncio.gather(*tasks)
    assert sizes(spy) == [5]


async def test_rows_that_come_during_a_call_share_the_next(result, spy):
    spy.delay = 0.05
    async with result.predictor() as live:
        first = asyncio.create_task(live.predict(ROWS[0]))
        await until(lambda: spy.active)
        await each(live.predict, ROWS[1:9])
        await first
    assert sizes(spy) == [1, 8]


async def test_batches_keep_to_the_models_limit(result, spy):
    spy.limits = Limits(queries=50)
    async with result.predictor() as live:
        await asyncio.gather(*map(live.predict, ROWS[:120]), live.predict(FRAME[:70]))
    assert sizes(spy) == [50, 50, 20, 50, 20]


async def test_a_full_queue_refuses_further_callers(result):
    async with result.predictor(max_queue=10) as live:
        answers = await each(live.predict, ROWS[:15])
        assert [isinstance(answer, QueueFull) for answer in answers] == [False] * 10 + [True] * 5
        assert len(await live.predict(FRAME)) == len(FRAME)
        assert live.queued_rows == 0


async def test_the_budget_is_a_hard_cap(result, spy):
    async with result.predictor(budget=Budget(calls=2)) as live:
        await live.predict(ROWS[0])
        await live.predict(ROWS[1])
        with pytest.raises(BudgetSpent):
            await live.predict(ROWS[2])
    assert len(spy.requests) == 2


async def test_a_caller_that_gives_up_under_a_rate_limit_costs_nothing(result, spy):
    async with result.using(connect(spy, rate="1/min")).predictor() as live:
        await live.predict(ROWS[0])
        for row in ROWS[1:4]:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(live.predict(row), 0.01)
        assert live.queued_rows == 0
    assert len(spy.requests) == 1


async def test_a_call_is_cancelled_only_when_all_its_callers_have_gone(result, spy):
    async with result.predictor() as live:
        await live.predict(ROWS[0])
        spy.delay = 0.05
        leaving, staying = (asyncio.create_task(live.predict(row)) for row in ROWS[:2])
        await until(lambda: spy.active)
        leaving.cancel()
        assert await staying in (0, 1)

        spy.delay = 60
        alone = asyncio.create_task(live.predict(ROWS[0]))
        await until(lambda: spy.active)
        alone.cancel()
        await until(lambda: not spy.active)


async def test_the_first_fit_outlasts_an_impatient_caller(result, spy):
    answered = []
    spy.delay = 0.05
    spy.twist = lambda number, _, answer: answered.append(number) or answer
    async with result.predictor() as live:
        first = asyncio.create_task(live.predict(ROWS[0]))
        await until(lambda: spy.active)
        first.cancel()
        await until(lambda: answered)


async def test_leaving_answers_those_who_wait_unless_the_block_failed(result):
    tasks_before = asyncio.all_tasks()
    async with result.predictor(max_wait=60) as live:
        waiting = asyncio.create_task(live.predict(ROWS[0]))
        await asyncio.sleep(0)
    assert await waiting in (0, 1)

    with pytest.raises(KeyError):
        async with result.predictor(max_wait=60) as live:
            waiting = asyncio.create_task(live.predict(ROWS[0]))
            await asyncio.sleep(0)
            raise KeyError
    with pytest.raises(Stopped, match="closed"):
        await waiting
    assert asyncio.all_tasks() == tasks_before


async def test_misuse_is_explained(result):
    for options in ({"max_wait": -1}, {"max_wait": "1s"}, {"max_queue": 0}, {"budget": 3}):
        with pytest.raises(InputError, match=next(iter(options))):
            result.predictor(**options)
    predictor = result.predictor()
    with pytest.raises(InputError, match="async with"):
        await predictor.predict(ROWS[0])
    async with predictor:
        with pytest.raises(InputError, match="event loop"):
            await asyncio.to_thread(asyncio.run, predictor.predict(ROWS[0]))
    with pytest.raises(InputError, match="async with"):
        await predictor.predict(ROWS[0])


async def test_a_new_model_version_is_followed_only_on_a_named_backend(short_pauses):
    class Server(Spy):
        host = "server"
        version = "v1"

        async def predict(self, request):
            return Reply(await super().predict(request), self.version)

    server = Server()
    result = searched(server)
    async with result.predictor() as held, result.using(server).predictor() as named:
        await named.predict(ROWS[0])
        server.version = "v2"
        for _ in range(2):
            with pytest.raises(VipcopError, match="changed from v1 to v2"):
                await held.predict(ROWS[0])
        assert held.calls == 1
        with pytest.warns(VipcopWarning, match="come from v2"):
            await named.predict(ROWS[0])
        await named.predict(ROWS[1])


class WithQuantiles(Spy):
    has_quantiles = True

    async def predict(self, request):
        means = await super().predict(request)
        spreads = np.outer(1 + np.abs(means), np.array(request.quantiles) - 0.5)
        return np.column_stack([means, means[:, None] + spreads]) if request.quantiles else means


@pytest.mark.parametrize("model", [Spy, WithQuantiles])
@pytest.mark.parametrize("max_rows", [40, 600])
async def test_quantiles_and_intervals_are_the_batchs_and_share_a_call(model, max_rows):
    result = searched(model(), y=table(classes=0)[1], max_rows=max_rows)
    async with result.predictor() as live:
        quantiles = await each(live.predict_quantiles, ROWS[:20])
        assert live.calls == (2 if result.stop_reason == "fits" else 1)
        calls = live.calls
        mean, interval = await asyncio.gather(live.predict(ROWS[0]), live.predict_interval(ROWS[:9]))
        assert live.calls == calls + 1
        assert (await live.predict_interval([])).shape == (0, 2)
        record = await live.predict_table(ROWS[0], quantiles=[0.1, 0.9])
        assert live.calls == calls + 2
        frame = await live.predict_table(FRAME[3:9], quantiles=[0.1, 0.9])
    batch = await result.apredict_table(FRAME[:9], quantiles=[0.1, 0.9])
    assert record == pytest.approx(batch.iloc[0].to_dict())
    pd.testing.assert_frame_equal(frame, batch[3:])
    assert np.allclose(quantiles, await result.apredict_quantiles(FRAME[:20]))
    assert np.allclose(interval, await result.apredict_interval(FRAME[:9]))
    assert mean == pytest.approx((await result.apredict(FRAME[:1]))[0])


@pytest.fixture
def cloud():
    with Cloud() as service:
        yield service


async def test_on_the_cloud_a_row_is_one_request_and_the_context_is_deleted(cloud):
    result = searched(cloud.connect())
    cloud.log.clear()
    async with result.predictor() as live:
        await live.predict(ROWS[0])
        assert cloud.log.count("/tabpfn/fit") == len(cloud.uploads) == 1
        cloud.log.clear()
        await live.predict(ROWS[1])
        await each(live.predict, ROWS[:200])
        assert cloud.log == ["/tabpfn/predict"] * 2
    assert not cloud.uploads
    assert not os.listdir("cache/answers")  # noqa: PTH208


@pytest.mark.parametrize("forgotten", ["fits", "uploads"])
async def test_what_the_service_has_forgotten_is_made_again(cloud, forgotten):
    async with searched(cloud.connect()).predictor() as live:
        expected = await live.predict_proba(ROWS[0])
        getattr(cloud, forgotten).clear()
        assert np.allclose(await live.predict_proba(ROWS[0]), expected)
    assert not cloud.uploads


@pytest.mark.parametrize("status", [401, 402, 500])
async def test_it_outlasts_an_outage_on_the_same_fit(cloud, short_pauses, status):
    async with searched(cloud.connect()).predictor() as live:
        expected = await live.predict_proba(ROWS[0])
        cloud.log.clear()
        cloud.script = lambda _: Outgoing(status, {"message": "No"})
        for _ in range(2):
            answers = await each(live.predict, ROWS[:50])
            assert all(isinstance(answer, VipcopError) for answer in answers)
        assert live.calls < 40
        cloud.script = None
        assert np.allclose(await live.predict_proba(ROWS[0]), expected)
    assert "/tabpfn/fit" not in cloud.log


async def test_faults_give_no_wrong_answer_and_the_journal_stays_small(cloud, monkeypatch):
    monkeypatch.setattr(journal, "KEPT_RECORDS", 4)
    monkeypatch.setattr(journal, "BATCHES_BETWEEN_TRIMS", 1)
    result = searched(cloud.connect())
    expected = await result.apredict_proba(FRAME)
    cloud.faults = 0.2
    cloud.hang = 0.01
    async with result.predictor() as live:
        for start in range(0, 60, 3):
            rows = slice(start, start + 3)
            assert np.allclose(await each(live.predict_proba, ROWS[rows]), expected[rows])
        assert live.calls > 20
        assert live._batcher.model.session.journal.attempts.count() == 4


KILLED = """
import asyncio, os, vipcop_remote
async def main():
    async with vipcop_remote.load("run").predictor() as live:
        await live.predict(dict.fromkeys("abcd", 0))
        os._exit(0)
asyncio.run(main())
"""


def test_the_next_predictor_deletes_what_a_killed_one_left(cloud):
    async def open_and_close():
        async with result.predictor():
            pass

    result = searched(cloud.connect(), run_dir="run")
    environment = os.environ | {"TABPFN_TOKEN": cloud.token}
    subprocess.run([sys.executable, "-c", KILLED], env=environment, check=True)
    assert len(cloud.uploads) == 1
    asyncio.run(open_and_close())
    assert not cloud.uploads
