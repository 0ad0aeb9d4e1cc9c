"""`--quantiles` and `--cost`, as typed."""

import io

import numpy as np
import pandas as pd

from tests.fakes.commands import vipcop
from vipcop_remote import load, optimize


def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    return frame, frame["a"] + rng.normal(size=300)


def test_predict_writes_quantiles_and_counts_the_calibrating_call():
    frame, y = table()
    frame.to_parquet("new.parquet")
    result = optimize(frame, y, run_dir="run")
    done = vipcop("predict", "run", "new.parquet", "--quantiles", "0.1,0.5", "--quantiles", "0.9")
    written = pd.read_csv(io.StringIO(done.stdout))
    assert list(written) == ["prediction", "quantile_0.1", "quantile_0.5", "quantile_0.9"]
    assert np.allclose(written.iloc[:, 1:], result.predict_quantiles(frame, [0.1, 0.5, 0.9]))
    assert "in 2 calls" in done.stderr


def test_costs_are_typed_as_flags():
    frame, y = table()
    frame.assign(late=y > 1).to_csv("table.csv", index=False)
    done = vipcop("optimize", "table.csv", "--target", "late", "--cost", "true=10", "--out", "run")
    assert done.returncode == 0, done.stderr
    assert load("run").summary.costs == {"False": 1, "True": 10}
