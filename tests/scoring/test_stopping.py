"""Ctrl-C, SIGTERM and a closed terminal drop no answer that is paid for."""

import asyncio
import os
import pty
import signal
import subprocess
import threading
from contextlib import nullcontext

import pandas as pd
import pytest

from tests.fakes.commands import COMMAND
from tests.fakes.hosted import Hosted
from tests.fakes.models import Spy
from tests.scoring.test_faults import X, Y, predicts
from vipcop_remote import Budget, aoptimize, load
from vipcop_remote.core.threads import interruptible
from vipcop_remote.errors import VipcopWarning
from vipcop_remote.scoring import calls


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(calls, "GRACE", 0.01)
    monkeypatch.setattr(calls, "LEAST_STALL", 0.01)
    monkeypatch.setattr(calls, "UNNOTICED_WAIT", 0.01)


async def search_until_a_slow_call(host, seconds, is_local=False):
    """A running search whose third call takes this long, and a function that acts as Ctrl-C."""
    backend = Spy(delay=lambda number: seconds if number == 3 else 0)
    backend.host = host
    backend.is_local = is_local
    task, stop = interruptible(aoptimize(X, Y, backend=backend, max_rows=40, budget=Budget(calls=20)))
    while len(backend.requests) < 3 and not task.done():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    return task, stop


async def test_one_ctrl_c_waits_for_a_slow_paid_answer_and_says_so():
    task, stop = await search_until_a_slow_call("server", 1.5)
    with pytest.warns(VipcopWarning, match="Ctrl-C again"):
        stop()
        result = await task
    assert result.stop_reason == "interrupted"
    assert result.summary.spend.lost_calls == 0


async def test_a_second_ctrl_c_abandons_it():
    task, stop = await search_until_a_slow_call("server", 3600)
    with pytest.warns(VipcopWarning, match="Ctrl-C again") as caught:
        stop()
        while not any("Ctrl-C" in str(each.message) for each in caught) and not task.done():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    stop()
    assert (await task).summary.spend.lost_calls == 1


async def test_one_ctrl_c_waits_for_a_function_that_is_always_slow():
    backend = Spy(delay=0.5)
    task, stop = interruptible(aoptimize(X, Y, backend=backend, max_rows=40, budget=Budget(calls=20)))
    while len(backend.requests) < 2 and not task.done():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    with pytest.warns(VipcopWarning, match="Ctrl-C again"):
        stop()
        result = await task
    assert result.summary.spend.lost_calls == 0


@pytest.mark.parametrize("is_local", [True, False])
async def test_one_ctrl_c_abandons_a_stalled_model_with_no_host(is_local):
    task, stop = await search_until_a_slow_call(None, 3600, is_local)
    # Only a model that may be calling a paid service is waited for, with a warning.
    with nullcontext() if is_local else pytest.warns(VipcopWarning, match="Ctrl-C again"):
        stop()
        result = await task
    assert result.stop_reason == "interrupted"


@pytest.mark.parametrize(("disposition", "code"), [(signal.SIG_DFL, 130), (signal.SIG_IGN, 0)], ids=["plain", "nohup"])
def test_a_closed_terminal_ends_tidily_unless_under_nohup(disposition, code):
    pd.DataFrame(X).assign(label=Y).rename(columns=str).to_parquet("table.parquet")
    screen, terminal = pty.openpty()
    once = threading.Lock()

    def hang_up(request):
        if predicts(request) and service.billed >= 2 and once.acquire(blocking=False):
            os.close(screen)
            process.send_signal(signal.SIGHUP)
            threading.Timer(0.1, process.send_signal, [signal.SIGHUP]).start()  # the shell passes it on too

    os.set_blocking(terminal, False)  # nobody reads the screen, so a write may fail but must not block
    with Hosted(token=None, latency=0.3, script=hang_up) as service:
        options = ["--target", "label", "--max-rows", "40", "--calls", "12", "--out", "run", "--backend", service.url]
        inherited = signal.signal(signal.SIGHUP, disposition)
        process = subprocess.Popen([*COMMAND, "optimize", "table.parquet", *options], stdout=terminal, stderr=terminal)
        signal.signal(signal.SIGHUP, inherited)
        os.close(terminal)
        assert process.wait(120) == code
    spend = load("run").summary.spend
    assert spend.lost_calls == 0
    assert spend.calls == service.billed
