"""Pickles of this version, and those of version 0.3.0."""

import pickle
import pickletools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.fakes.models import messy, table
from vipcop_remote import (
    Augment,
    Budget,
    ContextClassifier,
    Guided,
    Result,
    VipcopError,
    connect,
    load_old_pickle,
)

OLD = Path(__file__).parents[1] / "assets/pickles-0.3.0"
EXPECTED = pd.read_csv(OLD / "expected.csv")
FRAME, LABELS = messy(150)


@pytest.mark.parametrize("name", ["classifier.pkl", "result.pkl"])
def test_an_old_pickle_predicts_as_it_did_and_can_be_pickled_again(name):
    converted = load_old_pickle(OLD / name)
    for model in (converted, pickle.loads(pickle.dumps(converted))):
        probabilities = model.predict_proba(FRAME[:5])
        assert np.allclose(probabilities[:, 0], EXPECTED["probability"], atol=1e-4)


def test_an_old_estimator_keeps_its_options_and_can_be_fitted_again():
    model = load_old_pickle(OLD / "classifier.pkl")
    assert type(model.result_) is Result
    assert model.budget == Budget(calls=6)
    assert model.strategy == Guided()
    assert model.categorical is None
    assert "count" not in model.fit(FRAME, LABELS).result_.column_names


def test_a_compressed_joblib_file_is_converted_too():
    x, _ = table(150, classes=0)
    model = load_old_pickle(OLD / "regressor.joblib")
    assert np.allclose(model.predict(x[:5]), EXPECTED["number"], atol=1e-4)


@pytest.mark.parametrize("content", [b"", b"not a pickle", (OLD / "result.pkl").read_bytes()[:900]])
def test_a_damaged_pickle_is_explained(content):
    Path("model.pkl").write_bytes(content)
    with pytest.raises(VipcopError, match="cannot be converted"):
        load_old_pickle("model.pkl")


def test_a_new_pickle_names_only_the_two_public_modules():
    options = {"budget": Budget(calls=6), "strategy": Guided(), "augment": Augment(rows=160)}
    model = ContextClassifier(connect("builtin"), max_rows=20, **options).fit(FRAME, LABELS)
    pickled = pickle.dumps(model)
    texts = {argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str)}
    modules = {text for text in texts if text.startswith(("vipcop_remote.", "vipcop_backends."))}
    assert modules == {"vipcop_remote.estimators", "vipcop_remote.result"}

    copy = pickle.loads(pickled)
    assert {name: copy.get_params()[name] for name in options} == options
    assert np.allclose(copy.predict_proba(FRAME), model.predict_proba(FRAME))
    assert np.array_equal(copy.result_.row_values, model.result_.row_values, equal_nan=True)
