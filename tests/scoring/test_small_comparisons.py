"""Comparisons on a service whose limits nobody stated."""

import pytest

from tests.fakes.models import table
from tests.scoring.test_splitting import Gateway
from vipcop_remote import Budget, VipcopError, compare


def test_a_comparison_that_meets_an_unstated_cap_neither_overspends_nor_pays_twice():
    with Gateway(lambda _, queries: queries > 100) as service:

        def run_comparison(**budget):
            options = {"max_rows": 40, "seeds": [0], "draws": 1}
            return compare(*table(rows=1000), backends=[service.connect()], **options, **budget)

        with pytest.raises(VipcopError, match=r"would take \d+ calls and not \d+"):
            run_comparison()
        assert service.billed == 1
        run_comparison(budget=Budget(calls=70))
        billed = service.billed
        run_comparison(budget=Budget(calls=70))
        assert service.billed == billed <= 70
