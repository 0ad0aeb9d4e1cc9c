"""A model that refuses the first contexts of a search."""

import pytest

from tests.fakes.models import Spy
from tests.scoring.test_faults import search
from vipcop_remote import VipcopError

STRATEGIES = ["guided", "routed", "vipcop"]


def refusing(count):
    def twist(number, _, answer):
        if number <= count:
            raise ValueError("cannot take this row")
        return answer

    return Spy(twist)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("count", [2, 4])
def test_a_search_goes_on_and_replays(strategy, count):
    first = search(refusing(count), calls=24, strategy=strategy, run_dir="run")
    assert first.summary.check
    assert first.summary.spend.failed_calls == count
    spy = Spy()
    assert search(spy, calls=40, strategy=strategy, run_dir="run").calls == first.calls + len(spy.requests)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("calls", [9, 64])
def test_a_model_that_refuses_everything_is_given_up_with_its_cause(strategy, calls):
    spy = refusing(1000)
    with pytest.raises(VipcopError, match="cannot take this row"):
        search(spy, calls=calls, strategy=strategy)
    assert len(spy.requests) <= 8


def test_a_mended_model_is_asked_again_in_the_same_folder():
    with pytest.raises(VipcopError, match="cannot take this row"):
        search(refusing(1000), run_dir="run")
    assert search(Spy(), run_dir="run").summary.check
