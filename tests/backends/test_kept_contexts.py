"""A context with a key is uploaded and fitted once, however often it is asked about."""

import asyncio

import pytest

from tests.backends.sessions import ask, expected, session_on
from tests.fakes.cloud import INLINE, Cloud
from tests.fakes.hosted import Hosted
from tests.fakes.http import Outgoing
from vipcop_backends.remote.priorlabs import context
from vipcop_remote import VipcopError, connect

FIT = "/tabpfn/fit"
PREDICT = "/tabpfn/predict"
SUBMIT = "/tabpfn/submit_predict_job"
UPLOAD = "/tabpfn/prepare_train_set_upload"


async def until(condition):
    """Deletions go on in the background."""
    async with asyncio.timeout(10):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def require_right_answers(session, rows, context=0):
    """Each row is a call of its own, and all are made at once."""
    answers = await asyncio.gather(*(ask(session, [row], context) for row in rows))
    assert [answer[0] for answer in answers] == pytest.approx(expected(list(rows), context))


@pytest.mark.parametrize("quirks", [(), ("jobs",)])
async def test_after_the_first_a_row_is_one_request_and_the_upload_goes_at_the_end(quirks):
    with Cloud(*quirks) as cloud:
        async with session_on(cloud.connect()) as session:
            await require_right_answers(session, range(50, 60))
            assert cloud.log.count(FIT) == len(cloud.uploads) == 1
            assert (SUBMIT in cloud.log) == bool(quirks)
            cloud.log.clear()
            await require_right_answers(session, [60])
            assert cloud.log == [PREDICT]
    assert not cloud.uploads


@pytest.mark.parametrize("quirks", [(), ("no inline",)])
@pytest.mark.parametrize("uploads", [False, True])
async def test_what_the_cloud_forgets_is_made_again_once_and_costs_no_call(quirks, uploads, caplog):
    with Cloud(*quirks) as cloud:
        connection = cloud.connect()
        async with session_on(connection) as session:
            await require_right_answers(session, [50])
            cloud.forget(uploads)
            await require_right_answers(session, range(51, 57))
            assert len(cloud.fits) == len(cloud.uploads) == 1
            assert cloud.log.count(UPLOAD) == 1 + uploads
    assert connection.calls == cloud.billed == 7
    assert not cloud.uploads
    assert "did not confirm" not in caplog.text


async def test_a_cloud_that_always_forgets_is_given_up_on_and_nothing_is_left():
    with Cloud(script=lambda request: request.path == PREDICT and Outgoing(404, {"message": "No fit"})) as cloud:
        with pytest.raises(VipcopError, match="No fit"):
            async with session_on(cloud.connect()) as session:
                await ask(session, [50])
        assert not cloud.uploads


async def test_a_call_that_is_cancelled_while_fitting_leaves_its_upload_to_the_next():
    is_fitting = asyncio.Event()
    loop = asyncio.get_running_loop()

    def stall_the_fit(request):
        if request.path == FIT:
            cloud.script = None
            loop.call_soon_threadsafe(is_fitting.set)
            return Outgoing(drop=True, delay=0.3)
        return None

    with Cloud(script=stall_the_fit) as cloud:
        async with session_on(cloud.connect()) as session:
            first = asyncio.create_task(ask(session, [50]))
            await is_fitting.wait()
            first.cancel()
            await require_right_answers(session, [51, 52])
    assert cloud.log.count(UPLOAD) == 1
    assert not cloud.uploads


async def test_the_least_recent_context_makes_room(monkeypatch):
    monkeypatch.setattr(context, "MOST_KEPT", 2)
    with Cloud() as cloud:
        async with session_on(cloud.connect()) as session:
            for start in (0, 1, 0, 2, 0, 3):
                await require_right_answers(session, [50], context=start)
            assert cloud.log.count(FIT) == 4
            await until(lambda: len(cloud.uploads) == 2)
    assert not cloud.uploads


async def test_uploads_whose_replies_were_lost_do_not_pile_up_in_a_long_session():
    def lose_every_other(request):
        if request.path == UPLOAD and cloud.log.count(UPLOAD) % 2:
            cloud.route(request)
            return Outgoing(drop=True)
        return None

    with Cloud(script=lose_every_other) as cloud:
        async with session_on(cloud.connect()) as session:
            for row in range(50, 54):
                cloud.forget(uploads=True)
                await require_right_answers(session, [row])
            await until(lambda: len(session.journal.uploads.ids()) == 2)
    assert not cloud.uploads


@pytest.mark.parametrize(
    "refusal",
    [
        Outgoing(403, {"message": "No", "error_code": "INLINE_TEST_SET_NOT_ENABLED"}),
        Outgoing(413, b"Request Entity Too Large"),
        Outgoing(422, {"message": "[{'type': 'missing', 'loc': ('body', 'test_set_upload_id')}]"}),
    ],
    ids=["switched off", "gateway", "older server"],
)
async def test_refused_inline_rows_are_uploaded_from_then_on_at_no_cost(refusal):
    with Cloud(script=lambda request: INLINE.encode() in request.body and refusal) as cloud:
        connection = cloud.connect()
        async with session_on(connection) as session:
            for row in (50, 51):
                await require_right_answers(session, [row])
    assert cloud.log.count(PREDICT) == 3
    assert connection.calls == 2


async def test_with_a_fifth_of_requests_faulty_a_kept_context_gives_no_wrong_answer(fake):
    with fake(faults=0.2, hang=0.05) as service:
        async with session_on(service.connect(concurrency=12)) as session:
            for start in (50, 62):
                await require_right_answers(session, range(start, start + 12))
    assert not getattr(service, "uploads", None)


@pytest.mark.parametrize("options", [{}, {"payload": "parquet"}, {"protocol": "azure"}])
async def test_a_container_gets_the_context_once_and_again_when_it_has_dropped_it(options):
    with Hosted() as service:
        connection = service.connect(**options)
        async with session_on(connection) as session:
            await require_right_answers(session, range(50, 56))
            assert len(service.fits) == 1
            assert set(service.last) == {"task_config", "context", "x_test"}
            service.fits.clear()
            await require_right_answers(session, [56])
            await require_right_answers(session, [57])
            assert len(service.fits) == 1
    assert connection.calls == service.billed == 8


async def test_a_container_without_a_cache_is_asked_for_one_only_once():
    with Hosted(cache=False) as service:
        connection = service.connect()
        async with session_on(connection) as session:
            service.log.clear()
            await require_right_answers(session, range(50, 56))
    assert len(service.log) == 7
    assert connection.calls == service.billed == 6


async def test_replicas_behind_one_url_get_the_context_every_time_after_a_few_tries():
    with Hosted(script=lambda request: service.fits.clear()) as service:
        async with session_on(service.connect()) as session:
            for row in range(50, 56):
                service.log.clear()
                await require_right_answers(session, [row])
    assert len(service.log) == 1


async def test_each_replica_of_a_pool_keeps_its_own_fit():
    with Hosted() as first, Hosted() as second:
        async with session_on(connect([first.url, second.url], token=first.token)) as session:
            for row in range(50, 56):
                await require_right_answers(session, [row])
    assert len(first.fits) == len(second.fits) == 1
