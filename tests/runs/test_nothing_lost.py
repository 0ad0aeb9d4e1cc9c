"""A finished result outlives a failed top-up, a failed write and the loss of its journal."""

import errno
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.fakes.hosted import Hosted
from tests.fakes.models import Spy
from tests.scoring.test_faults import X, Y, search
from vipcop_remote import Budget, VipcopError, compare, load, stream
from vipcop_remote.errors import Fatal, QuotaSpent, Stopped, VipcopWarning
from vipcop_remote.search.check import FinalCheck

JOURNAL = Path("run/journal.sqlite")


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def forget_attempts(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM attempts")


LOSSES = {
    "deleted": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(b"not a database" * 100),
    "cut short": cut_in_half,
    "rows deleted": forget_attempts,
}


def failing_after(calls, error):
    def twist(number, _, answer):
        if number > calls:
            raise error
        return answer

    return Spy(twist)


@pytest.mark.parametrize("error", [QuotaSpent("No credit"), Fatal("Gone", billed=False)])
def test_a_top_up_that_fails_keeps_the_checked_result_and_can_be_carried_on(error):
    first = search(Spy(), calls=12, run_dir="run")
    stopped = search(failing_after(3, error), calls=30, run_dir="run")
    assert stopped.summary.check == load("run").summary.check == first.summary.check
    assert stopped.contexts == first.contexts
    assert load("run").calls == first.calls + 3
    assert stopped.stop_reason in ("quota", "backend_failed")

    spy = Spy()
    resumed = search(spy, calls=30, run_dir="run")
    assert resumed.summary.check
    assert resumed.calls == stopped.calls + len(spy.requests)


def test_a_top_up_that_is_stopped_between_the_rounds_of_its_check_keeps_the_earlier_verdict(monkeypatch):
    async def out_of_quota(_):
        raise Stopped("No credit", "quota")

    first = search(Spy(), calls=12, run_dir="run")
    monkeypatch.setattr(FinalCheck, "second_round", out_of_quota)
    assert search(Spy(), calls=30, run_dir="run").summary.check == first.summary.check


async def test_an_interrupted_top_up_keeps_the_checked_result():
    first = search(Spy(), calls=12, run_dir="run")
    options = {"backend": Spy(delay=0.02), "max_rows": 40, "budget": Budget(calls=60), "run_dir": "run"}
    async with stream(X, Y, **options) as top_up:
        async for progress in top_up:
            if progress.calls > first.calls + 2:
                break
        stopped = await top_up.stop()
    assert stopped.stop_reason == "interrupted"
    assert load("run").summary.check == first.summary.check


@pytest.mark.parametrize("step", ["open", "rename", "replace"])
def test_a_failed_write_leaves_a_whole_result(monkeypatch, step):
    first = search(Spy(), calls=12, run_dir="run")
    real = getattr(Path, step)

    def full_disk(path, *arguments, **options):
        if path.name == ".writing" or (path.parent.name.startswith(".writ") and path.name == "row_values.parquet"):
            is_reading = step == "open" and arguments != ("wb",)
            if not is_reading and (step == "rename" or path.name != ".writing"):
                raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, step, full_disk)
        with pytest.raises(VipcopError, match="No space left"):
            search(Spy(), calls=24, run_dir="run")
    found = load("run")
    assert np.array_equal(found.saved.x, X[np.ix_(found.rows, found.columns)])

    spy = Spy()
    assert search(spy, calls=24, run_dir="run").calls > first.calls
    assert not spy.requests
    assert not list(Path("run").glob(".*"))


def test_a_top_up_keeps_the_files_permissions():
    search(Spy(), calls=12, run_dir="run")
    Path("run/context.parquet").chmod(0o600)
    search(Spy(), calls=20, run_dir="run")
    assert Path("run/context.parquet").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("loss", LOSSES)
def test_a_finished_run_without_its_journal_pays_nothing(loss):
    first = search(Spy(), calls=12, run_dir="run")
    LOSSES[loss](JOURNAL)
    spy = Spy()
    for _ in range(2):
        with pytest.raises(VipcopError, match="pay for every call again"):
            search(spy, calls=30, run_dir="run")
    with pytest.warns(VipcopWarning, match="finished result stands"):
        again = search(spy, calls=12, run_dir="run")
    assert again.contexts == load("run").contexts == first.contexts
    assert not spy.requests


@pytest.mark.parametrize("loss", ["deleted", "emptied", "cut short"])
def test_a_killed_run_without_its_journal_does_not_get_its_budget_back(loss):
    search(Spy(), calls=12, run_dir="run")
    Path("run/summary.json").unlink()
    LOSSES[loss](JOURNAL)
    for _ in range(2):
        with pytest.raises(VipcopError, match="pay for every call again"):
            search(Spy(), calls=12, run_dir="run")


def test_a_changed_byte_in_an_answer_is_noticed():
    search(Spy(), calls=12, run_dir="run")
    with closing(sqlite3.connect(JOURNAL)) as database, database:
        key, answer = database.execute("SELECT key, answer FROM outcomes WHERE round = 1").fetchone()
        changed = answer[:200] + bytes([answer[200] ^ 1]) + answer[201:]
        database.execute("UPDATE outcomes SET answer = ? WHERE key = ?", (changed, key))
    with pytest.raises(VipcopError, match="damaged"):
        search(Spy(), calls=30, run_dir="run")
    assert load("run").summary.check


def compared(service, calls):
    options = {"draws": 1, "largest": False, "boosting": False, "max_rows": 40, "run_dir": "run"}
    return compare(X, Y, backends=[service.connect()], budget=Budget(calls=calls), **options).findings


def test_a_comparison_survives_a_spent_quota_and_does_not_pay_again_without_its_journal():
    with Hosted() as service:
        first = compared(service, 10)
        service.quota = service.billed + 3
        stopped = compared(service, 30)
        assert stopped.entries == first.entries
        assert stopped.calls == service.billed

        service.quota = None
        JOURNAL.unlink()
        with pytest.raises(VipcopError, match="pay for every call again"):
            compared(service, 30)
        assert service.billed == stopped.calls
