"""Recorded answers are reused for the same model, and for no other."""

import itertools
import pickle
import threading
from contextlib import asynccontextmanager

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from tests.fakes.hosted import Hosted
from tests.fakes.models import Spy, neighbours, table
from vipcop_backends.local.builtin import Builtin
from vipcop_backends.local.estimator import Estimator
from vipcop_backends.remote.endpoint import Endpoint
from vipcop_remote import Backend, Budget, connect, load, optimize
from vipcop_remote.errors import InputError, RunFolderError, VipcopWarning

X, Y = table(300)


def search(backend, **options):
    return optimize(
        X,
        Y,
        backend=backend,
        max_rows=40,
        budget=Budget(calls=8),
        strategy="random",
        **options,
    )


def new_calls(backend):
    return search(backend).summary.spend.new_calls


class Scaled(Backend):
    host = "models.example"

    def __init__(self, scale, token="a"):
        self.scale = scale
        self.token = token
        self.lock = threading.Lock()
        self.numbers = itertools.count()

    @asynccontextmanager
    async def open(self, task, call):
        self.stream = (each for each in "ab")
        yield self

    async def predict(self, request):
        self.last = next(self.numbers)
        return neighbours(request.x, request.y, request.queries * self.scale)


class PlainSpy(Spy):
    host = "models.example"
    identity = Backend.identity


def frozen(seed):
    return CalibratedClassifierCV(
        FrozenEstimator(LogisticRegression().fit(*table(seed=seed))),
        cv=2,
    )


MAKERS = {
    "closure": lambda scale: lambda x, y, queries: neighbours(x, y, queries * scale),
    "pipeline step": lambda scale: make_pipeline(
        FunctionTransformer(lambda x: x * scale),
        LogisticRegression(),
    ),
    "backend": Scaled,
    "weights": frozen,
}


@pytest.mark.parametrize("kind", MAKERS)
def test_a_run_folder_takes_the_same_model_and_refuses_another(kind):
    search(MAKERS[kind](1), run_dir="run")
    assert search(MAKERS[kind](1), run_dir="run").summary.spend.new_calls == 0
    with pytest.raises(RunFolderError, match="different model"):
        search(MAKERS[kind](2), run_dir="run")


def test_a_connected_backend_that_is_edited_is_asked_again():
    backend = Scaled(1)
    connection = connect(backend)
    search(connection)
    backend.scale = 2
    assert new_calls(connection) > 0


def test_a_rotated_token_is_the_same_model():
    search(Scaled(1, token="old"))
    assert new_calls(Scaled(1, token="new")) == 0


@pytest.mark.filterwarnings("error::vipcop_remote.errors.VipcopWarning")
def test_a_backend_that_logs_its_calls_stays_the_same_model():
    spy = PlainSpy()
    expected = search(spy, run_dir="run").predict_proba(X)
    assert search(spy, run_dir="run").summary.spend.new_calls == 0
    assert search(PlainSpy(), run_dir="run").summary.spend.new_calls == 0
    assert np.array_equal(load("run", backend=spy).predict_proba(X), expected)


def test_a_function_that_refits_a_shared_estimator_stays_the_same_model():
    shared = LogisticRegression()

    def model(x, y, queries):
        return shared.fit(x, y).predict_proba(queries)

    search(model, run_dir="run").predict(X)
    assert search(model, run_dir="run").summary.spend.new_calls == 0
    shared.set_params(C=0.01)
    with pytest.raises(RunFolderError, match="different model"):
        search(model, run_dir="run")


def test_a_model_that_cannot_be_compared_predicts_but_is_never_reused():
    backend = Scaled(1)
    backend.opaque = (each for each in "ab")
    with pytest.warns(VipcopWarning, match="cannot be compared"):
        first = search(backend)
    with pytest.warns(VipcopWarning, match="cannot be compared"):
        assert new_calls(backend) > 0
    assert len(first.predict(X)) == len(X)


def test_a_stated_identity_is_taken_at_its_word():
    def connected(scale, identity):
        return connect(MAKERS["closure"](scale), host="models.example", identity=identity)

    search(connected(1, "first"))
    assert new_calls(connected(2, "first")) == 0
    assert new_calls(connected(1, "second")) > 0


def test_a_result_predicts_with_its_backend_as_it_is_now():
    backend = Scaled(1)
    result = search(backend)
    before = result.predict_proba(X)
    backend.scale = 2
    with pytest.warns(VipcopWarning, match="settings have changed"):
        assert not np.allclose(result.predict_proba(X), before)


def subclass_of(parent, power):
    class Sharpened(parent):
        async def predict(self, request):
            self.calls = getattr(self, "calls", 0) + 1
            reply = await super().predict(request)
            probabilities = np.asarray(getattr(reply, "answer", reply)) ** power
            return probabilities / probabilities.sum(axis=1, keepdims=True)

    return Sharpened


@pytest.fixture(params=[Builtin, Estimator, Endpoint])
def parent(request):
    """One of our backend classes, and the arguments that it takes."""
    with Hosted(token=None) as service:
        arguments = {Builtin: [], Estimator: [LogisticRegression()], Endpoint: [service.url]}
        yield request.param, arguments[request.param]


def test_a_subclass_of_our_backend_is_known_by_its_own_code(parent):
    kind, arguments = parent
    backend = subclass_of(kind, 2)(*arguments)
    search(backend, run_dir="run")
    for same in (backend, subclass_of(kind, 2)(*arguments)):
        assert search(same, run_dir="run").summary.spend.new_calls == 0
    for other in (kind(*arguments), subclass_of(kind, 3)(*arguments)):
        with pytest.raises(RunFolderError, match="different model"):
            search(other, run_dir="run")


def test_a_subclass_is_not_replaced_by_its_parent(parent):
    kind, arguments = parent
    search(subclass_of(kind, 2)(*arguments), run_dir="run")
    with pytest.raises(InputError, match="Pass it again"):
        load("run").predict(X)


class Tempered(Builtin):
    def __init__(self, temperature):
        self.temperature = temperature


def test_a_subclass_is_known_by_its_own_attributes():
    assert Tempered(1).identity == Tempered(1).identity
    assert Tempered(1).identity != Tempered(2).identity


def test_a_subclass_is_pickled_as_itself():
    restored = connect(pickle.loads(pickle.dumps(connect(Tempered(2)))))
    assert restored.backend.temperature == 2


def test_a_subclass_may_state_its_identity():
    class Stated(Builtin):
        identity = "mine 1"

    assert Stated().identity == "mine 1"
