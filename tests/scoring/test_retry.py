"""When a request is sent again, and what the log says of it."""

import logging

import pytest

from tests.fakes.models import Spy
from tests.scoring.test_scorer import CONTEXTS, scorer, values
from vipcop_remote.errors import Stopped, Transient
from vipcop_remote.scoring.retry import BILLED_ATTEMPTS, FREE_ATTEMPTS


def failing(numbers, message="Try again.", billed=True):
    def twist(number, _, answer):
        if number in numbers:
            raise Transient(message, billed=billed)
        return answer

    return Spy(twist)


async def test_each_retry_is_logged_at_debug_level_without_secrets(caplog):
    spy = failing({1, 2}, "503 from https://me:hunter2@host/x?key=hunter2 with Bearer hunter2")
    with caplog.at_level(logging.DEBUG, "vipcop_remote"):
        await values(spy, CONTEXTS[:1])
    retries = [record for record in caplog.records if "Retrying" in record.message]
    assert [record.levelno for record in retries] == [logging.DEBUG] * 2
    assert "Attempt 2 ended in Transient: 503" in retries[1].message
    assert "hunter2" not in caplog.text


async def test_billed_failures_end_in_leaving_the_context_out():
    async with scorer(failing(range(2, 100))) as each:
        _, score = await each.score(CONTEXTS[:2])
    assert f"after {BILLED_ATTEMPTS} attempts" in str(score.error)
    assert each.calls == 1 + BILLED_ATTEMPTS


async def test_free_failures_end_in_a_stop_and_cost_nothing():
    spy = failing(range(100), billed=False)
    async with scorer(spy) as each:
        with pytest.raises(Stopped, match="repeated attempts"):
            await each.score(CONTEXTS[:1])
    assert len(spy.requests) == FREE_ATTEMPTS
    assert each.calls == 0
