import inspect
import runpy
from pathlib import Path

import pytest

import vipcop_remote

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("0*.py"))

# Each name here is a promise to users. To export another, add its line.
EXPORTED = {
    "Augment",
    "AutoRows",
    "Backend",
    "Budget",
    "Context",
    "ContextClassifier",
    "ContextRegressor",
    "Cost",
    "Ensemble",
    "Full",
    "Guided",
    "Kmeans",
    "Limits",
    "LivePredictor",
    "Names",
    "Plan",
    "Price",
    "Progress",
    "QueueFull",
    "Request",
    "Result",
    "Routed",
    "Score",
    "Scorer",
    "Search",
    "Strategy",
    "VipOptimizer",
    "Vipcop",
    "VipcopError",
    "VipcopWarning",
    "acompare",
    "adry_run",
    "adry_run_compare",
    "aoptimize",
    "compare",
    "connect",
    "dry_run",
    "dry_run_compare",
    "load",
    "load_old_pickle",
    "optimize",
    "read_options",
    "stream",
}


def test_exactly_these_names_are_exported():
    assert set(vipcop_remote.__all__) == EXPORTED


@pytest.mark.parametrize("name", vipcop_remote.__all__)
def test_every_export_has_a_docstring_of_its_own(name):
    exported = getattr(vipcop_remote, name)
    assert inspect.isclass(exported) or inspect.isfunction(exported)
    assert exported.__doc__
    assert not exported.__doc__.startswith(f"{name}("), "a dataclass without one gets its signature"


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_run(example, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(example)])
    monkeypatch.syspath_prepend(example.parent)
    runpy.run_path(str(example), run_name="__main__")
    assert "roc_auc" in capsys.readouterr().out
