"""Requests that are larger than one call: too many queries, bytes or classes."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

from tests.fakes.hosted import Hosted
from tests.fakes.http import Outgoing
from tests.fakes.models import Spy, neighbours, table
from vipcop_remote import Backend, Budget, Context, Limits, Scorer, VipcopError, connect
from vipcop_remote.errors import Fatal, TooLarge, Transient, model_failure
from vipcop_remote.scoring.output_codes import class_probabilities, codebook

X, Y = table(rows=1300)
CONTEXTS = [Context(range(start, start + 50), range(4)) for start in (0, 50, 100)]
QUERIES = 1000
EXPECTED = [neighbours(X[each.rows], Y[each.rows], X[-QUERIES:]) for each in CONTEXTS]


async def scores(backend, contexts=CONTEXTS, y=Y, **options):
    validation = (X[-QUERIES:], y[-QUERIES:])
    async with Scorer(X[:300], y[:300], validation=validation, backend=backend, **options) as scorer:
        return await scorer.score(contexts)


async def assert_answers_as_one_call(backend, **options):
    answers = [score.answer for score in await scores(backend, **options)]
    np.testing.assert_allclose(answers, EXPECTED)


class Gateway(Hosted):
    """It refuses what `is_too_large(body bytes, queries)`, and bills that only if it is a timeout."""

    def __init__(self, is_too_large, status=413, message="Request Entity Too Large"):
        super().__init__(script=self._guard)
        self.refusals = 0
        self._is_too_large = is_too_large
        self._refusal = Outgoing(status, {"message": message})

    def _guard(self, request):
        if request.body and self._is_too_large(len(request.body), len(request.json()["X_test"])):
            self.refusals += 1
            return self._refusal
        return None


async def test_a_cap_on_queries_is_kept_and_every_call_is_counted():
    spy = Spy()
    connection = connect(spy, limits=Limits(queries=128))
    await assert_answers_as_one_call(connection)
    assert max(len(request.queries) for request in spy.requests) == 128
    assert connection.calls == len(spy.requests) == 3 * 8
    assert len({request.context_key for request in spy.requests}) == 3
    assert spy.limits == Limits()


async def test_a_budget_that_lacks_one_piece_pays_for_none():
    spy = Spy()
    with pytest.raises(VipcopError, match="does not cover 24 more"):
        await scores(connect(spy, limits="queries=128"), budget=Budget(calls=23))
    assert not spy.requests


async def test_no_body_exceeds_a_stated_limit_and_no_call_is_spare():
    with Gateway(lambda size, _: size > 20_000) as service:
        await assert_answers_as_one_call(service.connect(limits={"bytes": "20kB"}))
        assert service.refusals == 0
        assert service.billed == len(CONTEXTS) * 6  # 79 kB of queries, and 4 kB of context a call


@pytest.mark.parametrize(
    ("is_too_large", "status", "message", "most_calls"),
    [
        (lambda size, _: size > 40_000, 413, "Request Entity Too Large", 9),
        (lambda _, queries: queries > 128, 413, "Request Entity Too Large", 24),
        (lambda _, queries: queries > 100, 422, "Too many query rows; the maximum is 100", 30),
        (lambda _, queries: queries > 600, 504, "Gateway Timeout", 6),
    ],
    ids=["body", "queries, unsaid", "queries, said", "timeout"],
)
async def test_a_refusal_splits_the_queries_and_is_remembered(is_too_large, status, message, most_calls):
    with Gateway(is_too_large, status, message) as service:
        connection = service.connect()
        await assert_answers_as_one_call(connection)
        assert service.billed <= most_calls
        assert connection.calls == service.billed + (0 if status == 413 else service.refusals)
        assert 0 < service.refusals <= 8

        service.refusals = 0
        others = [Context(each.rows + 1, each.columns) for each in CONTEXTS]
        assert all(score.value for score in await scores(service.connect(), others))
        assert service.refusals == 0


async def test_one_timeout_by_chance_splits_nothing():
    timeouts = iter([True])
    with Gateway(lambda *_: next(timeouts, False), 504) as service:
        await assert_answers_as_one_call(service.connect(concurrency=1))
        assert service.billed == 3


@pytest.mark.parametrize("limits", [None, "bytes=3kB"])
async def test_a_context_that_is_too_large_alone_gets_the_blame_and_costs_nothing(limits):
    with Gateway(lambda size, _: size > 3000) as service:
        connection = service.connect(limits=limits)
        with pytest.raises(TooLarge, match=r"context is too large.* 50 rows of 4 columns"):
            await scores(connection)
        assert connection.calls == 0
        assert (service.refusals == 0) == bool(limits)


async def test_pieces_that_were_paid_for_are_kept_even_if_the_limit_changes():
    def fail_the_fourth(number, _, answer):
        if number == 4:
            raise Fatal("The token has expired.", billed=False)
        return answer

    with pytest.raises(Fatal):
        await scores(connect(Spy(fail_the_fourth), limits="queries=300"), run_dir="run")
    spy = Spy()
    await assert_answers_as_one_call(connect(spy, limits="queries=700"), run_dir="run")
    assert sum(len(request.queries) for request in spy.requests) == 3 * QUERIES - 900


async def test_more_classes_than_the_model_takes_are_served_in_several_calls():
    y = table(rows=1300, classes=12, noise=0.1)[1]
    context = Context(range(300), range(2))
    spy = Spy()
    connection = connect(spy, limits=Limits(classes=5, queries=500))
    (score,) = await scores(connection, [context], y, task="classification")
    assert connection.calls == 3 * 2
    assert max(request.y.max() for request in spy.requests) == 4
    np.testing.assert_allclose(score.answer, neighbours(X[:300, :2], y[:300], X[300:, :2]), atol=0.01)


class Interval(Spy):
    """Its quantiles are the mean less one, and the mean plus one."""

    has_quantiles = True
    has_drafts = True

    async def predict(self, request):
        mean = await super().predict(request)
        return mean[:, None] + [0, -1, 1] if request.quantiles else mean


async def test_quantiles_of_labels_far_from_zero_survive_being_split():
    y = 1e9 + table(rows=1300, classes=0)[1]
    backend = connect(Interval(), limits="queries=400")
    async with Scorer(X[:300], y[:300], validation=(X[300:], y[300:]), backend=backend) as scorer:
        (answer,) = await scorer.answer(CONTEXTS[:1], [scorer.validation], quantiles=(0.1, 0.9))
    mean = neighbours(X[:50], y[:50] - 1e9, X[300:], classify=False)
    np.testing.assert_allclose(answer - 1e9, mean[:, None] + [0, -1, 1], atol=1e-5)


async def test_a_draft_is_never_taken_for_a_full_answer():
    model = Interval()
    async with Scorer(X[:300], Y[:300], validation=(X[300:], Y[300:]), backend=model) as scorer:
        with scorer.rounds.searching():
            await scorer.score(CONTEXTS[:1])
        await scorer.score(CONTEXTS[:1])
    assert [request.is_draft for request in model.requests] == [True, False]


@pytest.mark.parametrize("reads_names", [True, False])
async def test_names_reach_only_a_backend_that_reads_them(reads_names):
    spy = Spy()
    spy.reads_names = reads_names
    await scores(connect(spy, limits="classes=2"), CONTEXTS[:1], np.array(list("abc"))[np.arange(1300) % 3])
    classes = [request.names and request.names.classes for request in spy.requests]
    assert classes[0] == (("a", "b or c") if reads_names else None)


@given(st.integers(2, 12), st.integers(1, 150))
def test_output_codes_give_back_a_sure_class(most_classes, more):
    classes = most_classes + more
    codes = codebook(classes, most_classes)
    assert all(len(np.unique(groups)) == groups.max() + 1 <= most_classes for groups in codes)
    answers = [np.eye(groups.max() + 1)[groups] for groups in codes]
    assert np.diag(class_probabilities(codes, answers)).min() > 0.99


@pytest.mark.parametrize(
    ("message", "part", "most"),
    [
        ("Maximum number of query rows is 512", "queries", 512),
        ("The number of test samples (4,500) exceeds the limit of 1,000", "queries", 1000),
        ("Too many queries", "queries", None),
        ("Payload too large", "body", None),
        ("Too many rows in the training set", None, None),
    ],
)
def test_a_model_s_own_words_say_which_part_was_too_large(message, part, most):
    failure = model_failure(message)
    assert (failure.part, failure.most_queries) == (part, most)


@pytest.mark.parametrize("limits", ["queries", "rowz=3", {"queries": 0}, "queries=2kB", 5, Limits(classes=1)])
def test_a_wrong_limit_is_refused(limits):
    with pytest.raises(VipcopError, match="limit"):
        connect(limits=limits)


class Jobs(Backend):
    """It finishes each prediction, and loses the connection before the answer is sent."""

    identity = "jobs"

    def __init__(self, finished, is_reachable=True):
        self.finished = finished
        self.is_reachable = is_reachable

    async def run(self, request, call):
        async def send():
            call.keep_receipt(str(len(self.finished)))
            self.finished.append(neighbours(request.x, request.y, request.queries))
            raise Transient("The connection broke.")

        return await call.paid("predict", send)

    async def redeem(self, receipt, request, call):
        if not self.is_reachable:
            raise Fatal("The token has expired.")
        return self.finished[int(receipt)]


async def test_a_prediction_with_a_receipt_is_collected_and_not_paid_for_again():
    finished = []
    options = {"run_dir": "run", "budget": Budget(calls=3)}
    with pytest.raises(Fatal):
        await scores(Jobs(finished, is_reachable=False), **options)
    await assert_answers_as_one_call(Jobs(finished), **options)
    assert len(finished) == 3
