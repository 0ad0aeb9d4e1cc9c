"""A report says each thing once, and never advises what the user has just done."""

from dataclasses import replace

from tests.fakes.models import Spy, table
from tests.strategies.test_routed import intricate
from vipcop_remote import Budget, optimize
from vipcop_remote.report.rivals import next_step
from vipcop_remote.report.words import signed


def test_routing_is_advised_once_and_not_to_a_routed_run():
    result = optimize(*intricate(3000), backend=Spy(), max_rows=40, budget=Budget(calls=8))
    assert "leaves much of this table unused" in str(result)
    assert str(result).count("128 calls") == 1
    assert "routed" not in next_step(replace(result.summary, strategy="routed"))


def test_a_table_that_fits_has_no_line_on_stopping():
    assert "Stopped" not in str(optimize(*table(100), backend=Spy()))


def test_a_gain_that_rounds_to_zero_has_no_minus():
    assert signed(-1e-17) == "+0.0000"
