"""The real tabpfn and tabicl packages, on random weights."""

import huggingface_hub.errors
import numpy as np
import pytest
import tabicl
import tabpfn
import torch

from tests.fakes.models import messy, table
from vipcop_remote import Budget, Context, Scorer, VipcopError, connect, load, optimize

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("model", ["tabpfn", "tabpfn-v2", "tabicl"])
async def test_answers_equal_the_packages_own(checkpoint, model, regression, device):
    package = model.partition("-")[0]
    x, y = table(160, classes=0 if regression else 3)
    task = "regression" if regression else "classification"
    x[::7, 2] = np.nan
    options = {"model_path": checkpoint(model, regression), "n_estimators": 2, "device": device}
    contexts = [Context(range(10, 90), [3, 0, 2]), Context(range(60), range(4))]
    async with Scorer(
        x[:120],
        y[:120],
        validation=(x[120:], y[120:]),
        task=task,
        backend=connect(package, **options),
    ) as scorer:
        scores = await scorer.score(contexts)
    module, prefix = (tabpfn, "TabPFN") if package == "tabpfn" else (tabicl, "TabICL")
    for context, score in zip(contexts, scores, strict=True):
        own = getattr(module, prefix + ("Regressor" if regression else "Classifier"))(**options)
        own.fit(x[np.ix_(context.rows, context.columns)], y[context.rows])
        expected = (own.predict if regression else own.predict_proba)(x[120:, context.columns])
        assert np.allclose(score.answer, expected, atol=1e-5 if device == "cpu" else 1e-2)


async def test_categories_are_marked_at_their_positions_in_the_context(checkpoint, monkeypatch):
    marked = []
    fit = tabpfn.TabPFNClassifier.fit
    monkeypatch.setattr(
        tabpfn.TabPFNClassifier,
        "fit",
        lambda self, x, y: marked.append(self.categorical_features_indices) or fit(self, x, y),
    )
    frame, labels = messy(150)
    backend = connect("tabpfn", model_path=checkpoint("tabpfn"))
    async with Scorer(
        frame[:100],
        labels[:100],
        validation=(frame[100:], labels[100:]),
        backend=backend,
    ) as scorer:
        await scorer.score([Context(range(80), [4, 0, 1]), Context(range(80), [0, 2])])
    assert marked == [[0, 2], None]


def test_weights_are_loaded_once_for_a_search_and_its_predictions(checkpoint, monkeypatch):
    loads = []
    build = tabpfn.model_loading._build_model
    monkeypatch.setattr(
        tabpfn.model_loading,
        "_build_model",
        lambda *a, **k: loads.append(1) or build(*a, **k),
    )
    x, y = table(200)
    backend = connect("tabpfn", model_path=checkpoint("tabpfn"))
    result = optimize(x, y, backend=backend, max_rows=40, budget=Budget(calls=7), run_dir="run")
    expected = result.predict_proba(x[:9])
    assert len(loads) == 1
    assert "random-classifier" in str(result)
    assert np.allclose(load("run").predict_proba(x[:9]), expected)


def test_the_default_is_v2_and_a_failed_download_says_how_to_give_a_path(monkeypatch):
    asked = []
    monkeypatch.setattr(
        tabpfn.model_loading,
        "download_model",
        lambda _, **k: asked.append(k["version"]) or [OSError()],
    )
    with pytest.raises(VipcopError, match=r"TabPFN v2 could not be fetched.*--model-path"):
        optimize(*table(), backend="tabpfn", max_rows=50)
    assert asked == ["v2"]


def test_a_gated_version_never_opens_a_browser(monkeypatch):
    from tabpfn import browser_auth

    monkeypatch.setattr(browser_auth, "_get_license_name", lambda _: "licence")
    monkeypatch.setattr(browser_auth, "get_cached_token", lambda: None)
    monkeypatch.setattr(
        browser_auth,
        "try_browser_login",
        lambda *a, **k: pytest.fail("it asked for a login"),
    )
    with pytest.raises(VipcopError, match="TABPFN_TOKEN"):
        optimize(*table(), backend=connect("tabpfn", version="v3"), max_rows=50)


def test_what_the_model_cannot_take_is_refused_before_any_call(checkpoint):
    backend = connect("tabpfn", model_path=checkpoint("tabpfn"), n_estimator=1)
    with pytest.raises(VipcopError, match="no option 'n_estimator'"):
        optimize(*table(), backend=backend, max_rows=100)
    with pytest.raises(VipcopError, match="no checkpoint file"):
        connect("tabpfn", model_path="nowhere.ckpt")
    assert backend.calls == 0


async def test_more_classes_than_tabpfn_takes_cost_two_calls(checkpoint):
    x, _ = table(150)
    y = np.arange(150) % 12
    backend = connect("tabpfn", model_path=checkpoint("tabpfn"))
    async with Scorer(x[:96], y[:96], validation=(x[96:], y[96:]), task="classification", backend=backend) as scorer:
        (score,) = await scorer.score([Context(range(96), range(4))])
    assert (score.answer.shape, scorer.calls) == ((54, 12), 2)
    assert np.allclose(score.answer.sum(1), 1)


def test_a_pool_of_local_models_is_known_by_their_weights(checkpoint, tmp_path):
    def search(path):
        backend = connect(["tabpfn"] * 2, model_path=path, n_estimators=1)
        return optimize(
            *table(150),
            backend=backend,
            max_rows=30,
            budget=Budget(calls=3),
            run_dir="run",
        )

    search(checkpoint("tabpfn"))
    other = tmp_path / checkpoint("tabpfn").name
    other.write_bytes(checkpoint("tabpfn").read_bytes()[:-4] + b"\0\0\0\x3f")
    with pytest.raises(VipcopError, match="different model"):
        search(other)


@pytest.mark.parametrize("option", ["version", "checkpoint_version"])
async def test_tabicl_loads_the_named_version_and_downloads_only_if_allowed(checkpoint, monkeypatch, option):
    downloads = []

    def hub(repository, name, local_files_only=False):
        if local_files_only and name not in downloads:
            raise huggingface_hub.errors.LocalEntryNotFoundError(name)
        if not local_files_only:
            downloads.append(name)
        return checkpoint("tabicl")

    async def load_weights(**options):
        async with connect("tabicl", **{option: "older.ckpt"}, **options).backend.open("classification", None):
            pass

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub)
    with pytest.raises(VipcopError, match="allow_auto_download is off"):
        await load_weights(allow_auto_download=False)
    assert downloads == []
    await load_weights()
    await load_weights(allow_auto_download=False)
    assert downloads == ["older.ckpt"]
