"""Both protocols, against services that fail, throttle and run out of quota."""

import logging
import time
from email.utils import formatdate

import numpy as np
import pytest

from tests.fakes.hosted import Hosted
from tests.fakes.http import Outgoing
from tests.fakes.models import Spy, table
from tests.fakes.service import RESET
from tests.scoring.test_scorer import CONTEXTS, values
from vipcop_remote import Budget, VipcopError, connect, optimize

X, Y = table()


def search(backend, calls=32, **options):
    return optimize(X, Y, backend=backend, max_rows=40, budget=Budget(calls=calls), **options)


def predicts(request):
    return request.path.endswith("predict") and request.method == "POST"


def test_one_context_at_any_concurrency_and_the_server_agrees_on_the_bill(fake):
    results = []
    for concurrency in (1, 8):
        with fake() as service:
            results.append(search(service.connect(concurrency=concurrency)))
            assert service.billed == results[-1].calls == len(set(service.asked))
    assert results[0].contexts == results[1].contexts


async def test_with_a_fifth_of_requests_faulty_nothing_is_lost_wrong_or_left(fake):
    with fake(faults=0.2, hang=0.8) as service:
        connection = service.connect(concurrency=12, timeout=0.7)
        assert await values(connection) == pytest.approx(await values(Spy()))
        assert len(CONTEXTS) <= service.billed <= connection.calls
        assert not getattr(service, "uploads", None)
        assert not getattr(service, "tokens_at_storage", 0)


@pytest.mark.parametrize("told", [True, False])
async def test_under_a_rate_limit_nothing_is_lost_and_refusals_are_free(fake, told):
    with fake(rate=5) as service:
        connection = service.connect(concurrency=8, rate="5/s" if told else None)
        assert None not in await values(connection)
        assert service.billed == connection.calls == len(CONTEXTS)
        assert told or service.refused


@pytest.mark.parametrize(
    "header", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)], ids=["seconds", "date"]
)
async def test_retry_after_pauses_every_worker(header):
    arrivals = []

    def script(request):
        if predicts(request):
            arrivals.append(time.monotonic())
            return Outgoing(429, {}, {"Retry-After": header()}) if len(arrivals) == 1 else None
        return None

    with Hosted(script=script, latency=0.3) as service:
        await values(service.connect(concurrency=2), CONTEXTS[:4])
    assert len(arrivals) == 5
    assert min(arrivals[2:]) - arrivals[0] >= 0.95


def test_a_long_wait_is_shown_and_the_deadline_ends_it(caplog):
    with Hosted() as service, caplog.at_level(logging.WARNING):
        service.script = lambda request: service.billed >= 4 and Outgoing(429, {}, {"Retry-After": "1800"})
        result = optimize(X, Y, backend=service.connect(), max_rows=40, budget=Budget(calls=32, seconds=3))
    assert "Waiting 1800 s" in caplog.text
    assert result.stop_reason == "deadline"
    assert result.calls == 4
    assert len(result.rows) == 40


def test_a_spent_quota_stops_resumably_and_nothing_more_is_uploaded(fake):
    with fake(quota=10) as service:
        stopped = search(service.connect(concurrency=1), run_dir="run")
        assert stopped.stop_reason == "quota"
        assert stopped.calls == 10
        assert RESET in str(stopped)
        assert sum("delete" not in path for path in service.log[service.quota_hit_at :]) <= 1  # already on its way
        assert not getattr(service, "uploads", None)
        service.quota = None
        resumed = search(service.connect(), run_dir="run")
        assert service.billed == resumed.calls == len(set(service.asked))
        assert resumed.contexts == search(service.connect(), run_dir="whole").contexts


def test_a_service_that_falters_and_then_stays_down_gives_the_best_so_far(fake):
    seen = []

    def script(request):
        if predicts(request):
            seen.append(request)
            if len(seen) % 2 == 0 or len(seen) > 18:
                return Outgoing(502, b"<html>Bad gateway</html>")
        return None

    with fake(script=script) as service:
        result = search(service.connect(), calls=200, run_dir="run")
    assert result.stop_reason == "backend_failed"
    assert "502" in str(result)
    assert len(result.rows) == 40
    assert result.calls == len(seen) < 35


def test_a_refused_token_fails_at_once(fake):
    with fake() as service, pytest.raises(VipcopError, match=r"401.*token") as caught:
        search(service.connect(token="wrong-key", concurrency=1))
    assert len(service.log) <= 2
    assert "wrong-key" not in str(caught.value)


def test_an_unreachable_server_is_named(fake):
    with fake() as service:
        connection = service.connect()
    with pytest.raises(VipcopError, match=r"Cannot connect to 127\.0\.0\.1"):
        search(connection)
    assert connection.calls == 0


def test_a_model_that_fails_on_some_contexts_is_searched_round():
    spy = Spy(lambda number, _, answer: 1 / 0 if number in (2, 7, 8) else answer)
    first = search(spy, run_dir="run")
    assert first.summary.spend.failed_calls == 3
    assert "no answer for them: 3" in str(first)
    assert first.summary.check
    assert search(spy, run_dir="run").contexts == first.contexts
    assert len(spy.requests) == first.calls


def test_a_pool_spreads_calls_and_routes_round_a_dead_replica():
    with Hosted(token=None) as first, Hosted(token=None) as second:
        with Hosted() as gone:
            pass
        second.script = lambda request: second.billed >= 4 and Outgoing(drop=True)
        result = search(connect([gone.url, first.url, second.url]), calls=40)
    assert second.billed >= 4
    assert first.billed > 20
    assert result.summary.check
    assert result.summary.spend.failed_calls <= 5


def test_a_cap_on_the_connection_spans_searches_and_predictions(fake):
    with fake() as service:
        connection = service.connect(budget=Budget(calls=22))
        first = search(connection, calls=15)
        second = search(connection, calls=15, seed=1)
        assert 11 < first.calls <= 15
        assert second.calls == 22 - first.calls
        with pytest.raises(VipcopError, match="backend's budget of 22 calls"):
            first.predict(X)
        assert service.billed == 22


def test_predictions_are_batched_and_resumed(fake):
    many = np.tile(X, (50, 1))
    with fake() as service:
        result = search(service.connect(concurrency=1), calls=3)
        if fake is not Hosted:
            many = np.tile(X, (250, 1))
        planned = result.dry_run(many).calls
        assert planned >= 3
        assert service.billed == 3
        with pytest.raises(VipcopError, match="budget of 2 calls"):
            result.predict(many, budget=Budget(calls=2))
        service.quota = 5
        with pytest.raises(VipcopError, match=RESET):
            result.predict(many)
        service.quota = None
        assert result.dry_run(many).calls == planned - 2
        probabilities = result.predict_proba(many)
        assert len(result.predict(many)) == len(many)
        assert service.billed == 3 + planned
        assert np.allclose(probabilities[-600:], result.predict_proba(X))


@pytest.mark.parametrize("concurrency", [1, 4])
def test_contexts_that_always_fail_are_left_out_and_do_not_stop_the_run(concurrency):
    bodies = []

    def script(request):
        if predicts(request):
            bodies.extend([request.body] * (request.body not in bodies))
            return bodies.index(request.body) in (4, 5) and Outgoing(500, {})
        return None

    with Hosted(script=script) as service:
        result = search(service.connect(concurrency=concurrency), calls=40)
    assert result.stop_reason == "budget"
    assert result.summary.check
    assert "no answer for them: 2" in str(result)


async def test_a_scorer_stopped_by_the_quota_keeps_its_paid_answers(fake):
    with fake(quota=8) as service:
        with pytest.raises(VipcopError, match=RESET):
            await values(service.connect())
        service.quota = None
        assert None not in await values(service.connect(), budget=Budget(calls=4))
    assert service.billed == len(CONTEXTS)


def test_models_on_different_hosts_never_share_answers():
    first = Spy()
    second = Spy(lambda _, __, answer: answer[:, ::-1])
    first.host = "a"
    second.host = "b"
    assert search(first, calls=3).calls == search(second, calls=3).calls == len(second.requests) == 3
