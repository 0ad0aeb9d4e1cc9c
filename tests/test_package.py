import runpy
from pathlib import Path

import pytest

import vipcop_remote

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("0*.py"))


def test_every_exported_name_resolves():
    fixed = {"Budget", "Context", "Scorer", "VipcopError", "aoptimize", "connect", "load", "optimize"}
    assert fixed <= set(vipcop_remote.__all__)
    assert all(callable(getattr(vipcop_remote, name)) for name in vipcop_remote.__all__)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_run(example, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(example)])
    monkeypatch.syspath_prepend(example.parent)
    runpy.run_path(str(example), run_name="__main__")
    assert "roc_auc" in capsys.readouterr().out
