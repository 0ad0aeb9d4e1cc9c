"""The study uses the insides of `compare`, so a change there can break it unnoticed."""

import json
import subprocess
import sys

import pandas as pd

from tests.fakes.models import table


def test_it_measures_each_kind_of_method_on_a_tiny_table(tmp_path, pytestconfig):
    x, y = table(3000)
    pd.DataFrame(x).assign(target=y).to_csv("tiny.csv", index=False)
    methods = ["paper:6", "vipcop:6", "tree", "boosting"]
    command = [sys.executable, "-m", "benchmarks.study.run", tmp_path / "results"]
    command += ["--folder", tmp_path, "--settings", "original", "--seeds", "0"]
    subprocess.run([*command, "--methods", *methods], cwd=pytestconfig.rootpath, check=True)

    records = [json.loads(path.read_text()) for path in tmp_path.glob("results/*.json")]
    assert {record["method"] for record in records} == set(methods)
    assert all(record["raw"] > 0.8 for record in records)
    assert all(record["calls"] <= 6 for record in records)
