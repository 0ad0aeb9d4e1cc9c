"""The bound on searches that are kept in the cache."""

import os

import pytest

from tests.fakes.hosted import Hosted
from tests.fakes.models import table
from vipcop_remote import Budget, VipcopWarning, optimize
from vipcop_remote.scoring.cache import cache_folder


def test_past_the_bound_an_old_search_loses_its_journal_and_keeps_its_result(monkeypatch):
    monkeypatch.setenv("VIPCOP_CACHE_MB", "0.001")
    with Hosted() as service:

        def search(seed):
            options = {"max_rows": 20, "strategy": "random", "budget": Budget(calls=3)}
            return optimize(*table(300), backend=service.connect(), seed=seed, **options)

        first = search(0)
        (old_journal,) = cache_folder("runs").glob("*/journal.sqlite")
        search(1)
        assert old_journal.exists()
        os.utime(old_journal, (0, 0))
        search(2)
        assert not old_journal.exists()
        assert len(list(cache_folder("runs").glob("*/journal.sqlite"))) == 2

        billed = service.billed
        with pytest.warns(VipcopWarning, match="finished result stands"):
            assert search(0).contexts == first.contexts
        assert service.billed == billed
