"""A prediction uploads and fits its context once, however many batches it has."""

import pandas as pd
import pytest

from tests.cli.test_commands import run
from tests.fakes.cloud import LIMIT, Cloud
from tests.workflows.test_live import FRAME, searched
from vipcop_remote.cli import batches


@pytest.fixture
def cloud(monkeypatch):
    with Cloud() as service:
        monkeypatch.setenv("TABPFN_TOKEN", service.token)
        yield service


def test_the_batches_of_a_table_share_a_fit(cloud, monkeypatch):
    monkeypatch.setitem(LIMIT, "test_set_max_rows", 150)
    result = searched(cloud.connect())
    cloud.log.clear()
    result.predict(FRAME)
    assert result.prediction_calls == 4
    assert cloud.log.count("/tabpfn/fit") == 1
    assert not cloud.uploads


def test_the_pieces_of_a_file_share_a_fit_and_are_cached(cloud, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 200)
    monkeypatch.setattr(batches, "CELLS_AT_ONCE", 1)
    result = searched(cloud.connect(), run_dir="run")
    FRAME.to_parquet("new.parquet")
    cloud.log.clear()
    for out in ("first.parquet", "again.parquet"):
        run("predict", "run", "new.parquet", "--out", out)
    assert cloud.log.count("/tabpfn/fit") == 1
    assert cloud.log.count("/tabpfn/predict") == 3
    assert not cloud.uploads
    pd.testing.assert_frame_equal(pd.read_parquet(out), result.predict_table(FRAME), check_dtype=False)
