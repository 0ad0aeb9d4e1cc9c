"""Version 0.3.0 split some tables differently. Its finished runs are still known by the same call."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.fakes.models import table
from vipcop_remote import Budget, load, optimize

ASSETS = Path(__file__).parents[1] / "assets"


@pytest.mark.parametrize(("name", "classes", "copies"), [("numbers", 0, 0), ("copies", 2, 20)])
def test_the_same_call_returns_the_saved_result_for_nothing(name, classes, copies):
    folder = shutil.copytree(ASSETS / f"format-2-{name}", "run")
    saved = load(folder)
    x, y = table(150, classes=classes)
    rows = np.concatenate([np.arange(150), np.arange(copies)])
    result = optimize(x[rows].round(6), y[rows].round(6), max_rows=20, budget=Budget(calls=5), run_dir=folder)
    assert result.contexts == saved.contexts
    assert result.summary.spend.new_calls == 0
