import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.fakes.hosted import Hosted
from tests.fakes.models import messy, table
from vipcop_remote import Budget, ContextClassifier, ContextRegressor, VipcopError, connect

SMALL = {"max_rows": 60, "budget": Budget(calls=7)}


ESTIMATORS = [kind(**options) for kind in (ContextClassifier, ContextRegressor) for options in ({}, SMALL)]
CHECKS = parametrize_with_checks(ESTIMATORS)
NAMES, CASES = CHECKS.args  # the cases are a generator, which pytest has deprecated


@pytest.mark.parametrize(NAMES, list(CASES), **CHECKS.kwargs)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_frame_goes_in_as_it_is_under_cross_validation():
    assert cross_val_score(ContextClassifier(**SMALL), *messy(), cv=3, scoring="roc_auc").min() > 0.85


def test_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), ContextRegressor(**SMALL))
    search = GridSearchCV(pipeline, {"contextregressor__max_rows": [5, 80]}, cv=2).fit(*table(classes=0))
    assert search.best_params_ == {"contextregressor__max_rows": 80}
    assert search.best_score_ > 0.7


def test_an_estimator_as_the_backend_has_its_options_tuned_and_pickled():
    x, y = table()
    model = ContextClassifier(LogisticRegression(), **SMALL).set_params(backend__C=0.5).fit(x, y)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.get_params()["backend__C"] == 0.5
    assert np.array_equal(copy.predict_proba(x), model.predict_proba(x))


def test_a_pickle_holds_no_token_and_takes_the_environments(monkeypatch):
    x, y = table()
    with Hosted(token="very-secret") as service:
        model = ContextClassifier(connect(service.url, token="very-secret"), **SMALL).fit(x, y)
        pickled = pickle.dumps(model)
        assert b"very-secret" not in pickled + pickle.dumps(model.result_) + pickle.dumps(clone(model))
        monkeypatch.setenv("VIPCOP_ENDPOINT_TOKEN", "very-secret")
        assert np.array_equal(pickle.loads(pickled).predict(x), model.predict(x))
    assert b"very-secret" not in pickle.dumps(ContextClassifier("https://example.com/predict?key=very-secret"))


def test_clones_share_a_connections_budget_and_a_pickle_gets_none_of_its_own():
    (x, y), backend = table(), connect("builtin", budget=Budget(calls=30))
    model = ContextClassifier(backend, **SMALL)
    cross_val_score(model, x, y, cv=2)
    assert backend.calls == 16
    copy = pickle.loads(pickle.dumps(model.fit(x, y)))
    with pytest.raises(VipcopError, match="had a budget"):
        copy.predict(x)
    assert np.array_equal(copy.set_params(backend="builtin").predict(x), model.predict(x))
