"""A strategy's settings mean what they say, and a search leaves the caller's process as it was."""

import threading
import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from tests.fakes.models import Spy, table
from vipcop_remote import Budget, Guided, Vipcop, VipcopError, compare, optimize
from vipcop_remote.search.quiet import rough_fit


def test_automatic_sizes_refuse_a_guided_subclass_whose_search_they_would_ignore():
    class Mine(Guided):
        async def search(self, search):
            async for plan in super().search(search):
                yield plan

    with pytest.raises(VipcopError, match="would ignore that of Mine"):
        optimize(*table(), strategy=Mine(), max_rows="auto")


def test_two_searches_with_arrays_as_their_starts_can_be_compared():
    starts = np.random.default_rng(0).normal(size=(2, 600))
    strategies = [Vipcop(start=(start, None)) for start in (*starts, starts[0].copy())]
    options = {"max_rows": 40, "draws": 1, "boosting": False, "largest": False, "budget": Budget(calls=12)}
    findings = compare(*table(), backends=[Spy()], strategies=strategies, **options).findings
    assert [entry.strategy for entry in findings.entries] == ["vipcop", "vipcop 2", "random", "balanced"]


def test_a_rough_fit_hides_only_its_own_threads_convergence_warnings():
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        with rough_fit():
            warnings.warn("ours", ConvergenceWarning, stacklevel=1)
            warnings.warn("another kind", UserWarning, stacklevel=1)
            other = threading.Thread(target=warnings.warn, args=("another thread", ConvergenceWarning))
            other.start()
            other.join()
        warnings.warn("afterwards", ConvergenceWarning, stacklevel=1)
    assert [str(each.message) for each in shown] == ["another kind", "another thread", "afterwards"]
