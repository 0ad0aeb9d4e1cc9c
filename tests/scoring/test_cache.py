"""Remote work without a run folder, which is journalled in the user's cache."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.fakes.hosted import Hosted
from tests.fakes.http import Outgoing
from tests.fakes.models import Spy
from tests.scoring.test_faults import X, Y, predicts, search
from vipcop_remote import Budget, Context, Scorer, VipcopError, VipcopWarning, compare
from vipcop_remote.backend import Limits, Reply
from vipcop_remote.scoring import answer_cache
from vipcop_remote.scoring.answer_cache import AnswerCache

FIRST, SECOND, THIRD = (Context(range(rows), range(4)) for rows in (50, 60, 70))


async def scored(service, *batches):
    async with Scorer(X[:500], Y[:500], validation=(X[500:], Y[500:]), backend=service.connect()) as scorer:
        return [score for batch in batches for score in await scorer.score(batch)]


async def test_a_new_scorer_moves_to_a_servers_new_model_and_sets_the_old_answers_aside():
    with Hosted() as service:
        await scored(service, [FIRST])
        service.version = "11.0"
        assert all(score.value for score in await scored(service, [SECOND], [FIRST]))
        assert service.billed == 3
        service.version = Hosted.version
        await scored(service, [THIRD], [FIRST])
        assert service.billed == 4


def test_one_reply_from_a_stale_replica_loses_no_paid_answer():
    class Replicas(Spy):
        host = "replicas"
        limits = Limits(queries=60)
        stale = None

        async def predict(self, request):
            return Reply(await super().predict(request), "old" if len(self.requests) == self.stale else "new")

    backend = Replicas()
    result = search(backend, calls=3)
    backend.stale = result.calls + 9
    with pytest.raises(VipcopError, match="model changed"):
        result.predict(X)
    assert len(result.predict(X)) == 600
    assert len(backend.requests) == result.calls + 10 + 1


async def test_a_scorer_that_has_given_old_answers_refuses_new_ones_but_only_once():
    with Hosted() as service:
        await scored(service, [FIRST])
        service.version = "11.0"
        with pytest.raises(VipcopError, match="model changed"):
            await scored(service, [FIRST, SECOND])
        assert all(score.value for score in await scored(service, [FIRST, SECOND]))


async def test_a_refused_context_is_reported_the_same_way_on_a_second_run():
    def refuse_the_second(request):
        return predicts(request) and len(request.json()["y_train"]) == 60 and Outgoing(422, {"message": "No"})

    with Hosted(script=refuse_the_second) as service:
        for _ in range(2):
            good, bad = await scored(service, [FIRST, SECOND])
            assert good.value
            assert bad.error


def test_each_prediction_has_its_whole_budget():
    with Hosted() as service:
        result = search(service.connect(), calls=3)
        service.script = lambda request: predicts(request) and Outgoing(500, {})
        with pytest.raises(VipcopError, match="budget of 1 calls"):
            result.predict(X, budget=Budget(calls=1))
        service.script = None
        assert len(result.predict(X, budget=Budget(calls=1))) == len(X)


def test_a_comparison_does_not_mix_two_versions_of_a_model():
    def upgrade(request):
        service.version = "11.0" if service.billed else service.version

    with Hosted(script=upgrade) as service:
        options = {"strategies": [], "draws": 1, "largest": False, "boosting": False, "max_rows": 40}
        findings = compare(X, Y, backends=[service.connect(concurrency=1)], **options).findings
    assert findings.stop_reason == "backend_failed"
    assert len(findings.entries) == 1
    assert "model changed" in " ".join(findings.notes)


def test_a_smaller_run_that_borrows_answers_is_held_to_their_model():
    with Hosted() as service:
        search(service.connect(), calls=20)
        service.version = "11.0"
        with pytest.warns(VipcopWarning, match="since announced 11.0"):
            smaller = search(service.connect(), calls=11)
    assert smaller.stop_reason == "backend_failed"
    assert "changed from 10.5.0" in str(smaller)


class Server(Spy):
    host = "server"


def quick_result():
    server = Server()
    result = search(server, calls=3, strategy="random")
    server.requests.clear()
    return server, result


def test_predictions_leave_one_file_between_them_and_are_not_paid_for_again():
    server, result = quick_result()
    for _ in range(2):
        for row in range(10):
            result.predict(X[row : row + 1])
    assert len(server.requests) == 10
    assert result.dry_run(X[:1]).calls == 0
    assert [path.name for path in Path("cache/answers").iterdir()] == ["answers.sqlite"]


def test_the_same_prediction_twice_at_once_is_paid_for_once():
    async def twice():
        await asyncio.gather(result.apredict(X), result.using(server).apredict(X))

    server, result = quick_result()
    server.delay = 0.05
    asyncio.run(twice())
    assert len(server.requests) == 1


def test_a_cache_that_is_turned_off_is_neither_read_nor_written(monkeypatch):
    server, result = quick_result()
    result.predict(X[:5])
    before = Path("cache/answers/answers.sqlite").read_bytes()
    monkeypatch.setenv("VIPCOP_CACHE_MB", "0")
    result.predict(X[5:10])
    result.predict(X[:5])
    assert len(server.requests) == 3
    assert [path.read_bytes() for path in Path("cache/answers").iterdir()] == [before]


def test_a_wrong_bound_is_refused_before_any_call(monkeypatch):
    server, result = quick_result()
    monkeypatch.setenv("VIPCOP_CACHE_MB", "lots")
    with pytest.raises(VipcopError, match="VIPCOP_CACHE_MB"):
        result.predict(X)
    assert not server.requests


def test_the_store_keeps_within_its_size_by_dropping_what_was_used_longest_ago():
    path = Path("answers.sqlite")
    with closing(AnswerCache(path, most_bytes=200_000)) as cache:
        for number in range(100):
            cache.put(str(number), np.full(1000, float(number)))
            assert cache.get("0") is not None
            assert path.stat().st_size <= 200_000
        cache.put("too large", np.zeros(30_000))
        assert cache.get("too large") is None
        assert cache.get("1") is None
        assert set(cache.with_prefix("9")) == {str(number) for number in range(90, 100)}


def test_answers_expire(monkeypatch):
    with closing(AnswerCache(Path("answers.sqlite"), most_bytes=10**6)) as cache:
        cache.put("old", np.ones(3))
        monkeypatch.setattr(answer_cache, "KEEP_ANSWERS", -1)
        assert cache.get("old") is None


def test_many_writers_share_the_store():
    def write_and_read(writer):
        with closing(AnswerCache(Path("answers.sqlite"), most_bytes=10**7)) as cache:
            for number in range(20):
                cache.put(f"{writer} {number}", np.full(50, float(writer)))
            return [answer[0] for answer in cache.with_prefix(f"{writer} ").values()]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(write_and_read, range(6))) == [[writer] * 20 for writer in range(6)]
