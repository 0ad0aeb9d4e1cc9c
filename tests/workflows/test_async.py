import asyncio
import subprocess
import sys
import time

import numpy as np
import pytest

from tests.fakes.hosted import Hosted
from tests.fakes.models import Spy, table
from vipcop_remote import Budget, VipcopError, aoptimize, connect, load, stream

X, Y = table()


async def test_events_carry_the_best_plan_so_far():
    async with stream(X, Y, max_rows=50) as search:
        events = [event async for event in search]
        result = await search.result()
    assert [event.calls for event in events] == sorted(event.calls for event in events)
    assert (events[-1].stage, events[-1].calls, list(events[-1].contexts)) == (
        "Checking",
        result.calls,
        result.contexts,
    )
    assert len({event.contexts for event in events}) > 5
    assert events[-1].value > 0.9
    assert result.contexts == (await aoptimize(X, Y, max_rows=50)).contexts


async def test_stopping_keeps_the_best_so_far():
    async with stream(X, Y, backend=Spy(delay=0.02), max_rows=50, run_dir="run") as search:
        async for event in search:
            if event.calls >= 6:
                break
        result = await search.stop()
    assert result.stop_reason == "interrupted"
    assert 6 <= result.calls < 20
    assert np.array_equal(load("run").rows, result.rows)
    assert (await result.apredict(X) == Y).mean() > 0.8


async def test_a_failure_is_raised_by_the_stream():
    with pytest.raises(VipcopError, match="Unknown metric"):
        async with stream(X, Y, metric="auc") as search:
            assert not [event async for event in search]


@pytest.mark.parametrize("after", [0, 1, 5])
async def test_leaving_the_block_leaves_no_task_connection_or_upload(fake, after):
    with fake() as service:
        async with stream(X, Y, backend=service.connect(), max_rows=50) as search:
            async for event in search:
                if event.calls >= after:
                    break
        assert len(asyncio.all_tasks()) == 1
        assert not getattr(service, "uploads", None)
        await asyncio.sleep(0.2)
        assert not service.open_connections


async def test_searches_share_a_backends_rate_limit():
    with Hosted(token=None) as service:
        backend, began = connect(service.url, rate="10/s", concurrency=8), time.monotonic()
        options = {"backend": backend, "max_rows": 50, "budget": Budget(calls=7)}
        results = await asyncio.gather(*(aoptimize(X, Y, seed=seed, **options) for seed in range(3)))
        assert sum(result.calls for result in results) == backend.calls == service.billed == 21
        assert time.monotonic() - began > 2  # the limit makes it so, on any machine


def test_the_library_prints_nothing_away_from_a_terminal():
    code = (
        "import pandas, vipcop_remote as v; x = pandas.DataFrame({'a': range(0, 400, 2), 'b': list('pq') * 100});"
        "v.optimize(x, x.a > 99, max_rows=20).predict(x)"  # an unseen category would warn
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
