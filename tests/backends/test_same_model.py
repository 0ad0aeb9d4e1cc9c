"""Recorded answers are reused for the same model, and for no other."""

import itertools
import threading
from contextlib import asynccontextmanager

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from tests.fakes.models import Spy, neighbours, table
from vipcop_remote import Backend, Budget, connect, load, optimize
from vipcop_remote.errors import RunFolderError, VipcopWarning

X, Y = table(300)


def search(backend, **options):
    return optimize(X, Y, backend=backend, max_rows=40, budget=Budget(calls=8), strategy="random", **options)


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
    return CalibratedClassifierCV(FrozenEstimator(LogisticRegression().fit(*table(seed=seed))), cv=2)


MAKERS = {
    "closure": lambda scale: lambda x, y, queries: neighbours(x, y, queries * scale),
    "pipeline step": lambda scale: make_pipeline(FunctionTransformer(lambda x: x * scale), LogisticRegression()),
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
