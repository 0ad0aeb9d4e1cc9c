import pickle

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from tabpfn_client import foundry

from tests.fakes.hosted import Hosted
from tests.fakes.http import Outgoing
from tests.fakes.models import table
from vipcop_remote import Budget, Context, Scorer, VipcopError, connect, load, optimize


def test_the_callers_estimator_and_data_are_unchanged():
    x, y = table()
    model = make_pipeline(StandardScaler(copy=False), LogisticRegression()).fit(x.copy(), y)
    before = pickle.dumps((model, x, y))
    result = optimize(x, y, backend=connect(model, concurrency=4), max_rows=50)
    first = result.predict_proba(x[:5])
    result.predict(x[5:9])
    assert np.array_equal(result.predict_proba(x[:5]), first)
    assert pickle.dumps((model, x, y)) == before


def test_an_unseeded_estimator_still_gives_one_result_and_resumes():
    def run(folder):
        return optimize(
            *table(),
            backend=RandomForestClassifier(5),
            max_rows=50,
            budget=Budget(calls=11),
            run_dir=folder,
        )

    assert np.array_equal(run("a").rows, run("b").rows)
    assert run("a").summary.spend.new_calls == 0
    with pytest.raises(VipcopError, match="backend="):
        load("a").predict(table()[0])
    assert len(load("a", backend=RandomForestClassifier(5)).predict(table()[0])) == 600


@pytest.mark.parametrize(
    "model",
    [
        HistGradientBoostingClassifier(max_iter=9),
        make_pipeline(SimpleImputer(add_indicator=True), LogisticRegression()),
    ],
)
async def test_missing_values_stay_missing_for_estimators_that_take_them(model):
    x, y = table(300)
    x[:, 2] = np.where(y == 1, np.nan, 1.0)
    async with Scorer(x[:200], y[:200], validation=(x[200:], y[200:]), backend=model) as scorer:
        assert (await scorer.score([Context(range(200), [2])]))[0].value == 1


@pytest.mark.parametrize(
    ("model", "message"),
    [(Ridge(), "task is classification"), (LinearSVC(), "no predict_proba"), (Ridge, "instance")],
)
def test_an_unsuitable_estimator_is_named(model, message):
    with pytest.raises(VipcopError, match=message):
        optimize(*table(), backend=model, max_rows=50)


def test_models_that_differ_do_not_share_an_identity_and_those_with_other_keys_do():
    class Plain:
        def __init__(self, depth, max_tokens=1, api_key="a"):
            self.depth = depth
            self.max_tokens = max_tokens
            self.api_key = api_key

        def fit(self, x, y):
            return self

    first, *others, same = (connect(Plain(*given)).backend.identity for given in ([1], [2], [1, 2], [1, 1, "b"]))
    assert first == same
    assert first not in others


async def test_the_vendors_estimator_for_azure_works_though_it_cannot_be_cloned():
    x, y = table(100)
    busy = Outgoing(424, {"message": "Overloaded"}, {"ms-azureml-model-error-statuscode": 503})
    with Hosted(script=lambda request: len(service.log) == 1 and busy) as service:
        connection = connect(foundry.TabPFNClassifier(service.url, service.token))
        async with Scorer(x[:60], y[:60], validation=(x[60:], y[60:]), backend=connection) as scorer:
            (score,) = await scorer.score([Context(range(60), range(4))])
    assert score.value > 0.5
    assert connection.backend.host == "127.0.0.1"
    assert service.token.encode() not in pickle.dumps(connection.backend.without_secrets())
