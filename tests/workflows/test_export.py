"""An exported folder predicts what the result does, without this package."""

import ast
import io
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import ExtraTreeClassifier

from tests.cli.test_commands import run
from tests.fakes.cloud import Cloud
from tests.fakes.hosted import Hosted
from tests.fakes.models import Spy, messy, table
from tests.fakes.official import closing_connections, official_estimator
from tests.fakes.service import TOKEN
from vipcop_remote import Budget, Ensemble, Limits, Routed, VipcopError, connect, load, optimize

SMALL = {"max_rows": 40, "strategy": "balanced", "budget": Budget(calls=1)}
WITHOUT = """
import runpy, sys

class Absent:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in absent:
            raise ModuleNotFoundError(name)

absent, *sys.argv = sys.argv[1:]
absent = ["vipcop_remote", "vipcop_backends", "pyarrow", *absent.split()]
sys.meta_path.insert(0, Absent())
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def predicted_elsewhere(frame, absent="scipy sklearn"):
    """What the script makes of a CSV file, in a process that cannot import this package."""
    frame.to_csv("new.csv", index=False)
    command = [sys.executable, "-I", "-c", WITHOUT, absent, "out/predict.py", "new.csv"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, timeout=120)
    assert done.returncode == 0, done.stderr
    return pd.read_csv(io.StringIO(done.stdout), float_precision="round_trip")


@pytest.fixture
def script(monkeypatch):
    """Exports a result, and loads its script here, which spares the slow imports of a new process."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def exported(result):
        return runpy.run_path(result.export("out") / "predict.py")

    yield exported
    for name in [name for name in sys.modules if name.partition(".")[0] == "support"]:
        del sys.modules[name]


def everything_in(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def test_the_script_needs_only_pandas_and_numpy_for_text_dates_gaps_and_made_columns():
    def shops(rows, seed):
        frame, labels = messy(rows, seed)
        numbers = np.random.default_rng(seed).integers(30, size=rows)
        frame["shop"] = [f"shop {number}" for number in numbers]
        frame["share"] = [f"{number}%" for number in numbers]
        frame["opened"] = frame["joined"].dt.strftime("%d %b %Y")
        return frame, labels.where(numbers % 3 > 0, "pause")

    result = optimize(*shops(900, 0), max_rows=210, max_columns=8, augment="learned", budget=Budget(calls=8))
    assert result.summary.predictor.boosted
    assert any(column.encoding for column in result.summary.predictor.inputs)
    result.export("out")
    new, _ = shops(300, 1)
    pd.testing.assert_frame_equal(predicted_elsewhere(new), result.predict_table(new), rtol=0, atol=1e-6)


def test_the_command_exports_an_id_and_names_and_cells_stay_data():
    name = '"""; open("ran", "w") #\n{x}\\'
    frame, labels = messy(300)
    frame = frame.rename(columns={"colour": name}).replace({"red": "__import__('os')", "green": "é日本"})
    frame = frame.assign(key=np.arange(300) + 10**17, outcome=labels.replace("churn", "=1+1"))
    frame.to_parquet("table.parquet")
    run("optimize", "table.parquet", "--target", "outcome", "--id", "key", "--max-rows", 50, "--calls", 1, "--out", "a")
    run("export", "a", "--out", "out")

    found = predicted_elsewhere(frame)
    assert found["key"].equals(frame["key"])
    assert set(found["prediction"]) == {"'=1+1", "stay"}
    assert np.allclose(found.iloc[:, 2:], load("a").predict_proba(frame), rtol=0, atol=1e-6)
    assert not Path("ran").exists()
    code = "".join(path.read_text("utf-8") for path in Path("out").rglob("*.py"))
    assert not any(text in code for text in ("__import__", '"ran"', "=1+1", "outcome", "vipcop_remote"))


def test_a_pipeline_is_rebuilt_from_its_options_with_its_seed_and_the_gaps_filled():
    tree = ExtraTreeClassifier(min_samples_leaf=4, class_weight={0: 1, 1: 3})
    pipeline = make_pipeline(FunctionTransformer(np.arcsinh), SelectKBest(f_classif, k=4), tree)
    frame, labels = messy(300)
    result = optimize(frame, labels, backend=pipeline, **SMALL)
    result.export("out")
    found = predicted_elsewhere(frame, absent="")
    assert np.allclose(found.iloc[:, 1:], result.predict_proba(frame), rtol=0, atol=1e-6)
    assert "scikit-learn==" in Path("out/requirements.txt").read_text()


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": Routed(contexts=3), "budget": Budget(calls=16)},
        {"strategy": Ensemble(3)},
        {"augment": "both", "max_columns": 3, "budget": Budget(calls=6), "metric": "balanced_accuracy"},
        {"backend": connect(limits=Limits(classes=2, queries=200)), "strategy": "random"},
    ],
    ids=["routed", "ensemble", "augmented", "output codes"],
)
def test_several_contexts_and_synthetic_items(script, options):
    x, y = table(500, classes=3)
    result = optimize(x, y, task="classification", max_rows=30, **options)
    exported = script(result)
    assert np.allclose(exported["predict_proba"](x), result.predict_proba(x), rtol=0, atol=1e-6)
    assert np.array_equal(exported["predict"](x), result.predict(x))
    assert exported["predict_proba"](x[:0]).shape == (0, 3)


def test_numbers_far_from_zero_and_their_correction(script):
    x, y = table(classes=0)
    result = optimize(x, 1e10 + np.exp(y), backend=Ridge(), metric="mae", **SMALL)
    assert result.summary.predictor.correction
    assert np.allclose(script(result)["predict"](x), result.predict(x), rtol=0, atol=1e-5)


@pytest.mark.parametrize("package", ["tabpfn", "tabicl"])
def test_local_foundation_models(script, checkpoint, package):
    frame, labels = messy(120)
    backend = connect(package, model_path=checkpoint(package), n_estimators=2)
    result = optimize(frame, labels, backend=backend, **SMALL)
    found = script(result)["model_answers"](frame)
    assert np.allclose(found, result.predict_proba(frame, calibrated=False), rtol=0, atol=1e-6)


def test_hosted_models_go_through_the_vendors_client_and_no_token_leaves(script, fake, monkeypatch):
    frame, labels = messy(120)
    with fake() as service, closing_connections():
        result = optimize(frame, labels, backend=service.connect(n_estimators=2), **SMALL)
        billed = service.billed
        exported = script(result)
        assert service.billed == billed
        assert TOKEN.encode() not in everything_in("out")

        monkeypatch.setenv("MODEL_TOKEN", TOKEN)
        if fake is Cloud:
            monkeypatch.setenv("TABPFN_CLIENT_API_URL", service.base)
            official_estimator(service)
        assert np.allclose(exported["predict_proba"](frame), result.predict_proba(frame), rtol=0, atol=1e-6)


def test_keys_in_a_url_or_in_an_estimator_are_left_for_the_environment(script, monkeypatch):
    x, y = table(120)
    with Hosted() as service, closing_connections():
        optimize(x, y, backend=connect(f"{service.url}?code=hunter2", token=TOKEN), **SMALL).export("by url")
        result = optimize(x, y, backend=official_estimator(service), **SMALL)
        exported = script(result)
        assert not any(key in everything_in("by url") + everything_in("out") for key in (b"hunter2", TOKEN.encode()))
        with pytest.raises(Exception, match="Set the environment variable MODEL_API_KEY"):
            exported["predict"](x)
        monkeypatch.setenv("MODEL_API_KEY", TOKEN)
        assert np.array_equal(exported["predict"](x), result.predict(x))


class Tuned(LogisticRegression):
    pass


@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        (Spy(), "only this package can call Spy"),
        (Tuned(), "Tuned is your own code"),
        (make_pipeline(FunctionTransformer(lambda x: x), LogisticRegression()), "<lambda> is your own code"),
        (make_pipeline(FrozenEstimator(StandardScaler().fit(np.eye(4))), LogisticRegression()), "a fitted model"),
        (LogisticRegression(random_state=np.random.RandomState(0)), "RandomState, which is not plain data"),
    ],
)
def test_what_cannot_be_rebuilt_is_refused_with_the_reason(backend, reason):
    result = optimize(*table(100), backend=backend, **SMALL)
    with pytest.raises(VipcopError, match=f"cannot be exported: .*{reason}"):
        result.export("out")
    assert not Path("out").exists()


def test_headers_are_refused_since_they_may_be_keys():
    with Hosted() as service:
        result = optimize(*table(100), backend=service.connect(headers={"X-Key": "hunter2"}), **SMALL)
    with pytest.raises(VipcopError, match="may hold a key"):
        result.export("out")


def test_nothing_is_overwritten_and_the_copied_code_imports_nothing_else_at_its_start():
    result = optimize(*table(100), run_dir="run", **SMALL)
    with pytest.raises(VipcopError, match="not an empty folder"):
        result.export("run")
    imported = set()
    for path in result.export("out").rglob("*.py"):
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    assert imported - sys.stdlib_module_names == {"numpy", "pandas", "support"}
