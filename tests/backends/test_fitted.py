"""Local models stay fitted for a context's key, and an estimator's network is not copied for nothing."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import tabicl
import tabpfn
import torch
from hypothesis import given, strategies as st
from scipy.linalg import cho_factor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge

from tests.fakes.models import table
from vipcop_backends.local.cloning import Cloner
from vipcop_backends.local.fitted import FittedModels
from vipcop_backends.local.ridge import fitting
from vipcop_remote import Request, connect

LEVELS = (0.1, 0.5, 0.9)


def request(task="regression", start=0):
    x, y = table(120, classes=0 if task == "regression" else 3)
    x[100::3, 1] = np.nan
    return Request(task, x[start : start + 50], y[start : start + 50], x[100:])


def watch(monkeypatch, owner, name, real):
    calls = []
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(1) or real(*args, **kwargs))
    return calls


@pytest.mark.parametrize(
    ("model", "task", "estimator_class"),
    [
        ("builtin", "classification", None),
        ("ridge", "regression", Ridge),
        ("tabpfn", "classification", tabpfn.TabPFNClassifier),
        ("tabpfn-v2", "regression", tabpfn.TabPFNRegressor),
        ("tabicl", "classification", tabicl.TabICLClassifier),
        ("tabicl", "regression", tabicl.TabICLRegressor),
    ],
)
async def test_a_keyed_context_is_fitted_once_while_open(checkpoint, monkeypatch, model, task, estimator_class):
    if model in ("builtin", "ridge"):
        backend = connect(Ridge() if model == "ridge" else model).backend
    else:
        path = checkpoint(model, task == "regression")
        backend = connect(model.partition("-")[0], model_path=path, n_estimators=2).backend
    plain = {"first": request(task), "second": request(task, start=50)}

    async with backend.open(task, None) as opened:
        expected = {key: await opened.predict(each) for key, each in plain.items()}
        if estimator_class:
            fits = watch(monkeypatch, estimator_class, "fit", estimator_class.fit)
        else:
            fits = watch(monkeypatch, fitting, "cho_factor", cho_factor)
        for rows in (slice(1, 3), slice(None)):
            for key, each in plain.items():
                answer = await opened.predict(replace(each, queries=each.queries[rows], context_key=key))
                assert np.allclose(answer, expected[key][rows], atol=1e-5)
        assert len(fits) == 2
    async with backend.open(task, None) as opened:
        await opened.predict(replace(plain["first"], context_key="first"))
    assert len(fits) == 3


@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), max_size=30))
def test_the_store_holds_the_latest_models_that_fit_its_bounds(uses):
    store = FittedModels(most_bytes=5, most_models=2)
    held = []
    with store.keeping(store):
        for size, fails in uses:
            try:
                with store.use(store, size, fit=list, size_of=lambda _, size=size: size) as model:
                    assert bool(model) == (size in held)
                    model.append("used")
                    held = [each for each in held if each != size]
                    if fails:
                        raise RuntimeError
            except RuntimeError:
                continue
            if size <= 5:
                held = [*held, size][-2:]
                held = held if sum(held) <= 5 else [size]


@pytest.mark.parametrize("as_estimator", [False, True])
@pytest.mark.parametrize("model", ["tabpfn-v2", "tabicl"])
async def test_quantiles_are_the_packages_own(checkpoint, model, as_estimator):
    options = {"model_path": checkpoint(model, regression=True), "n_estimators": 1, "device": "cpu"}
    asked = replace(request(), quantiles=LEVELS)
    own = (tabicl.TabICLRegressor if model == "tabicl" else tabpfn.TabPFNRegressor)(**options)
    backend = connect(own) if as_estimator else connect(model.partition("-")[0], **options)
    async with backend.backend.open("regression", None) as opened:
        assert opened.has_quantiles
        answer = await opened.predict(asked)
    own.fit(asked.x, asked.y)
    if model == "tabicl":
        expected = own.predict(asked.queries, output_type="quantiles", alphas=list(LEVELS))
    else:
        expected = np.transpose(own.predict(asked.queries, output_type="quantiles", quantiles=list(LEVELS)))
    assert np.allclose(answer, np.column_stack([own.predict(asked.queries), expected]), atol=1e-5)


class Shifted(RegressorMixin, BaseEstimator):
    """Predicts with its network. It may first move the network's bias, or that of a copy."""

    def __init__(self, network, trains):
        self.network = network
        self.trains = trains

    def fit(self, x, y):
        self.network_ = copy.deepcopy(self.network) if self.trains == "a copy" else self.network
        if self.trains:
            self.network_.bias.data += y.mean()
        return self

    def predict(self, x):
        return self.network_(torch.tensor(x, dtype=torch.float32)).detach().numpy()[:, 0]


@pytest.mark.parametrize(("trains", "expected_copies"), [(None, 1), ("a copy", 5), ("itself", 4)])
async def test_a_network_is_shared_between_calls_unless_it_is_trained(monkeypatch, trains, expected_copies):
    asked = request()
    asked = replace(asked, queries=asked.x)
    estimator = Shifted(torch.nn.Linear(asked.x.shape[1], 1), trains)
    expected = copy.deepcopy(estimator).fit(asked.x, asked.y).predict(asked.queries)
    async with connect(estimator).backend.open("regression", None) as opened:
        copies = watch(monkeypatch, torch.nn.Linear, "__setstate__", torch.nn.Linear.__setstate__)
        for _ in range(4):
            assert np.array_equal(await opened.predict(asked), expected)
    assert len(copies) == expected_copies


class Trained:
    """A plain object, whose optimizer holds its network's weights."""

    def __init__(self, network):
        self.network = network
        self.optimizer = torch.optim.SGD(network.parameters(), lr=0.5)

    def fit(self, x, y):
        self.network.bias.grad = torch.ones(1)
        self.optimizer.step()

    def predict(self, x):
        return np.full(len(x), self.network.bias.item())


async def test_an_optimizer_still_reaches_its_network():
    estimator = Trained(torch.nn.Linear(4, 1))
    async with connect(estimator, identity="trained").backend.open("regression", None) as opened:
        answers = [await opened.predict(request()) for _ in range(2)]
    assert np.allclose(answers, estimator.network.bias.item() - 0.5)


def test_a_network_without_weights_yet_is_left_to_be_copied():
    assert Cloner(Shifted(torch.nn.LazyLinear(1), None)).network_bytes == 0
