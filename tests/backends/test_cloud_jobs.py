"""A prediction that the cloud has named is fetched, and never paid for twice."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.fakes.cloud import NO_ROUTE, Cloud
from tests.fakes.http import Outgoing
from tests.fakes.models import Spy
from tests.scoring.test_scorer import CONTEXTS, values
from vipcop_remote import Budget, VipcopError

ROOT = Path(__file__).parents[2]
POLL = "/tabpfn/get_predict_result"
PREDICT = "/tabpfn/predict"
SCORE_ONE = """
import asyncio, sys
from tests.fakes.models import table
from vipcop_remote import Budget, Context, Scorer, connect

async def main():
    x, y = table(400)
    backend = connect("priorlabs", url=sys.argv[1], token=sys.argv[2])
    async with Scorer(
        x[:300], y[:300], validation=(x[300:], y[300:]), backend=backend, run_dir="run", budget=Budget(calls=1)
    ) as scorer:
        await scorer.score([Context(range(30), range(4))])

asyncio.run(main())
"""


async def require_right_value(connection, **options):
    assert await values(connection, CONTEXTS[:1], **options) == pytest.approx(await values(Spy(), CONTEXTS[:1]))


def once(cloud, path, spoil):
    """Have `spoil` replace the first reply from `path`, after that request has had its effect."""

    def script(request):
        if request.path != path:
            return None
        cloud.script = None
        return spoil(cloud.route(request).body)

    cloud.script = script


def late(status, **fields):
    return Outgoing(200, {"_streamed_error": True, "status_code": status, "message": "Late", **fields})


async def test_after_a_kill_the_prediction_is_fetched_although_the_budget_is_spent():
    is_polling = threading.Event()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "backends")])}
    with Cloud("jobs", latency=600, script=lambda request: request.path == POLL and is_polling.set()) as cloud:
        command = [sys.executable, "-c", SCORE_ONE, cloud.base, cloud.token]
        with subprocess.Popen(command, env=environment) as child:  # noqa: ASYNC220
            is_polling.wait(120)
            child.kill()
        assert cloud.billed == 1
        cloud.finishes.clear()
        await require_right_value(cloud.connect(), run_dir="run", budget=Budget(calls=1))
    assert cloud.billed == 1
    assert not cloud.uploads


@pytest.mark.parametrize("is_late", [False, True])
async def test_after_a_503_that_names_the_prediction_it_is_fetched(is_late):
    def unreadable(reply):
        fields = {"error_code": "BUSY", "fitted_test_set_id": reply["fitted_test_set_id"]}
        return late(503, **fields) if is_late else Outgoing(503, fields)

    with Cloud() as cloud:
        once(cloud, PREDICT, unreadable)
        connection = cloud.connect()
        await require_right_value(connection)
    assert cloud.billed == connection.calls == 1


async def test_a_503_counts_as_billed_even_if_it_says_busy():
    with Cloud() as cloud:
        once(cloud, PREDICT, lambda reply: Outgoing(503, {"error_code": "BUSY"}))
        connection = cloud.connect()
        await require_right_value(connection)
    assert cloud.billed == connection.calls == 2


@pytest.mark.parametrize(
    ("reply", "bill"),
    [
        (Outgoing(410, {"message": "Expired"}), 2),
        (late(404, error_code="NOT_FOUND"), 2),
        (Outgoing(404, b"<html>A proxy's page</html>"), 1),
        (Outgoing(200, b"   "), 1),
    ],
    ids=["expired", "unknown", "a proxy's 404", "empty"],
)
async def test_a_job_is_paid_for_again_only_if_the_service_says_that_it_is_gone(reply, bill):
    with Cloud("jobs") as cloud:
        cloud.script = lambda request: request.path == POLL and cloud.billed == 1 and is_next() and reply

        def is_next():
            return bill == 2 or cloud.log.count(POLL) == 1

        await require_right_value(cloud.connect())
    assert cloud.billed == bill


async def test_with_faults_in_the_polls_alone_every_context_is_paid_for_once():
    class FaultyPolls(Cloud):
        def spoil(self, reply):
            return super().spoil(reply) if isinstance(reply.body, dict) and "metadata" in reply.body else reply

    with FaultyPolls("jobs", faults=0.3, hang=0.01, kinds=("5xx", "drop", "truncated", "error in 200")) as cloud:
        assert await values(cloud.connect()) == pytest.approx(await values(Spy()))
    assert cloud.billed == len(CONTEXTS) < cloud.log.count(POLL)


async def test_a_service_that_has_dropped_its_job_route_is_asked_directly():
    with Cloud("jobs", script=lambda request: "submit_predict" in request.path and NO_ROUTE) as cloud:
        connection = cloud.connect(concurrency=1)
        assert None not in await values(connection, CONTEXTS[:4])
    assert connection.calls == cloud.billed == 4
    assert cloud.log.count("/tabpfn/submit_predict_job") <= 2


@pytest.mark.parametrize(
    "refusal",
    [
        late(409, error_code="NEEDS_REFITTING"),
        late(None, error_code="KV_CACHE_INVALID"),
        late(None, message="The cache is stale: call fit() again."),
        Outgoing(400, {"message": "Please call fit() again", "error_code": "USER_ERROR"}),
        Outgoing(409, {"message": "Conflict"}),
        Outgoing(200, {"status": "failed", "error_code": "NEEDS_REFITTING"}),
    ],
)
async def test_every_way_of_asking_for_a_new_fit_gets_one(refusal):
    with Cloud() as cloud:
        cloud.script = lambda request: request.path == PREDICT and len(cloud.fits) == 1 and refusal
        await require_right_value(cloud.connect())
    assert cloud.log.count(PREDICT) == 2
    assert not cloud.uploads


@pytest.mark.parametrize(
    ("path", "refusal"),
    [
        (PREDICT, late(422, message="Bad table")),
        (PREDICT, late(None, message="Bad table", error_code="USER_ERROR")),
        ("/tabpfn/fit", late(422, message="Bad table")),
        (POLL, Outgoing(200, {"status": "failed", "error": "Bad table", "error_code": "USER_ERROR"})),
    ],
)
async def test_a_late_refusal_is_not_sent_again(path, refusal):
    with Cloud("202", script=lambda request: request.path == path and refusal) as cloud:
        with pytest.raises(VipcopError, match="Bad table"):
            await values(cloud.connect(), CONTEXTS[:1])
        assert cloud.log.count(path) == 1


async def test_a_late_429_is_a_pause_and_costs_nothing():
    with Cloud() as cloud:
        refusal = late(429)
        refusal.headers = {"Retry-After": "0"}
        cloud.script = lambda request: cloud.log.count(PREDICT) == 1 and request.path == PREDICT and refusal
        connection = cloud.connect()
        await require_right_value(connection)
    assert connection.calls == 1
