"""scikit-learn's scoring names on the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from tests.cli.test_commands import run


def test_a_name_from_a_team_file_settles_the_task_and_outlasts_a_resume():
    x = np.random.default_rng(0).normal(size=300)
    pd.DataFrame({"x": x, "stars": np.clip(x.round(), -2, 2)}).to_csv("table.csv", index=False)
    Path("team.toml").write_text('metric = "r2"\nmax_rows = 40\ncalls = 5\n')
    run("optimize", "table.csv", "--target", "stars", "--config", "team.toml", "--out", "run")

    resumed = json.loads(run("resume", "run", "--json").stdout)
    evaluated = json.loads(run("evaluate", "run", "table.csv", "--json").stdout)
    assert resumed["task"] == "regression"
    assert evaluated["metric"] == "r2"
    assert evaluated["at_search"] == resumed["check"]["value"]
