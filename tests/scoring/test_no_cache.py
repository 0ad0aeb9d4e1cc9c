"""Remote work needs no cache folder, and mends a damaged one."""

from pathlib import Path

import numpy as np
import pytest

from tests.fakes.hosted import Hosted
from tests.runs.test_nothing_lost import LOSSES
from tests.scoring.test_faults import X, search
from tests.scoring.test_scorer import values
from vipcop_remote.errors import RunFolderError, VipcopWarning
from vipcop_remote.scoring.journal.database import Database


@pytest.fixture
def no_cache(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("VIPCOP_CACHE_DIR", str(Path("file/cache").absolute()))


@pytest.mark.parametrize("run_dir", [None, "run"])
def test_searching_and_predicting_work_without_a_cache(no_cache, run_dir):
    with Hosted() as service:
        with pytest.warns(VipcopWarning, match="VIPCOP_CACHE_DIR"):
            result = search(service.connect(), calls=12, run_dir=run_dir)
        with pytest.warns(VipcopWarning, match="VIPCOP_CACHE_DIR"):
            assert len(result.predict(X)) == len(X)


async def test_a_scorer_works_without_a_cache(no_cache):
    with Hosted() as service, pytest.warns(VipcopWarning, match="VIPCOP_CACHE_DIR"):
        assert None not in await values(service.connect())


@pytest.mark.parametrize("loss", ["emptied", "overwritten", "cut short"])
def test_a_damaged_cache_file_is_replaced(loss):
    with Hosted() as service:
        result = search(service.connect(), calls=12)
        expected = result.predict_proba(X)
        (path,) = Path("cache/answers").glob("*.sqlite")
        LOSSES[loss](path)
        for _ in range(2):
            assert np.array_equal(result.using(service.connect()).predict_proba(X), expected)
        assert service.billed == result.calls + 2


def test_a_cache_that_fills_up_loses_no_paid_answer(monkeypatch):
    real = Database.write

    def write(database, *statements):
        is_on_disk = database.read("PRAGMA database_list")[0][2]
        if is_on_disk and any("INTO outcomes" in query for query, _ in statements):
            raise RunFolderError("The disk is full.")
        return real(database, *statements)

    with Hosted() as service:
        result = search(service.connect(), calls=12)
        monkeypatch.setattr(Database, "write", write)
        with pytest.warns(VipcopWarning, match="Cannot keep answers"):
            assert len(result.predict(X)) == len(X)
        assert service.billed == result.calls + 1
