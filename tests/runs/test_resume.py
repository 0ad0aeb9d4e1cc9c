"""Runs that are stopped, killed and started again."""

import asyncio
import contextlib
import json
import shutil
import signal
import sqlite3
import tempfile
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from tests.fakes.commands import start, vipcop
from tests.fakes.hosted import Hosted
from tests.fakes.models import Spy, messy
from tests.scoring.test_faults import X, Y, predicts, search
from vipcop_remote import Augment, Budget, VipcopError, aoptimize, connect, load, optimize
from vipcop_remote.runs.manifest import read_manifest
from vipcop_remote.scoring.journal import Journal


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 99), st.floats(0, 0.4), st.integers(1, 24), st.lists(st.integers(1, 40), max_size=3))
def test_the_bill_never_exceeds_the_budget(fake, seed, faults, calls, cuts):
    async def run(service, folder, cut):
        backend, limit = service.connect(timeout=0.5), len(service.log) + cut
        task = asyncio.create_task(
            aoptimize(X, Y, backend=backend, max_rows=40, budget=Budget(calls=calls), run_dir=folder)
        )
        while not task.done() and len(service.log) < limit:  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        task.cancel()
        with contextlib.suppress(VipcopError, asyncio.CancelledError):
            await task

    kinds = ["5xx", "drop", "truncated", "nan", "shape", "error in 200"] * 3 + ["hang"]
    with fake(faults=faults, kinds=kinds, seed=seed, hang=0.6) as service, tempfile.TemporaryDirectory() as folder:
        for cut in (*cuts, 10**6):
            asyncio.run(run(service, folder, cut))
        with contextlib.closing(Journal(Path(folder, "journal.sqlite"))) as journal:
            assert service.billed <= journal.attempts.count() <= calls


def start_and_signal(service, at, sign):
    """Start a search in its own process, and signal it when its `at`-th prediction arrives."""
    pd.DataFrame(X).assign(label=Y).rename(columns=str).to_parquet("table.parquet")
    environment = {
        "VIPCOP_ENDPOINT_TOKEN": service.token,
        "TABPFN_TOKEN": service.token,
        "TABPFN_CLIENT_API_URL": service.base,
    }
    command = ["optimize", "table.parquet", "--target", "label", "--max-rows", 40, "--json", "--out", "run"]
    arrived, once = [], threading.Lock()

    def script(request):
        arrived.extend([request] * predicts(request))
        if len(arrived) >= at and once.acquire(blocking=False):
            process.send_signal(sign)

    service.script = script
    process = start(*command, "--backend", getattr(service, "url", "priorlabs"), **environment)
    output = process.communicate(timeout=120)
    return process.returncode, output, environment


@pytest.mark.parametrize("at", [6, 26])
def test_a_killed_run_resumes_to_the_uninterrupted_runs_context(fake, at):
    with fake(latency=0.05) as service:
        code, _, environment = start_and_signal(service, at, signal.SIGKILL)
        assert code == -signal.SIGKILL
        with contextlib.closing(Journal(Path("run/journal.sqlite"))) as journal:
            lost = journal.attempts.count("lost")
        assert 1 <= lost <= 4
        resumed = json.loads(vipcop("resume", "run", "--calls", 32 + lost, "--json", **environment).stdout)
        assert sum(count - 1 for count in Counter(service.asked).values()) <= lost == resumed["lost_calls"]
        assert service.billed <= resumed["calls"] <= 32 + lost
        assert not getattr(service, "uploads", None)
        whole = search(service.connect(), run_dir="whole")
    assert resumed["rows"] == whole.rows.tolist()
    assert resumed["calls"] == whole.calls + lost


def test_ctrl_c_keeps_the_answers_in_flight_and_gives_the_best_so_far(fake):
    with fake(latency=0.3) as service:
        code, (output, errors), _ = start_and_signal(service, 6, signal.SIGINT)
    report = json.loads(output)
    assert (code, report["stop_reason"], report["lost_calls"], len(report["rows"])) == (130, "interrupted", 0, 40)
    assert report["calls"] == service.billed
    assert not getattr(service, "uploads", None)
    assert "vipcop resume run" in errors
    assert "Traceback" not in errors


@pytest.mark.parametrize("strategy", ["guided", "vipcop"])
def test_a_raised_budget_adds_rounds_and_pays_for_nothing_twice(strategy):
    with Hosted() as service:
        first, again, longer = (
            search(service.connect(), calls, run_dir="run", strategy=strategy) for calls in (20, 20, 50)
        )
    assert again.contexts == first.contexts
    assert again.summary.spend.new_calls == 0
    assert 40 < longer.calls == service.billed == len(set(service.asked)) <= 50
    assert longer.summary.check


def test_a_remote_run_without_a_folder_is_journalled_in_the_cache():
    with Hosted() as service:
        # Rounds are larger from about 32 calls on, so a budget of 7 would ask other things.
        first = search(service.connect(), calls=20)
        second = search(service.connect(), calls=20)
        assert service.billed == first.calls
        assert first.contexts == second.contexts
        assert "cache" in str(second)
        assert search(service.connect(), calls=7).calls == 7
        assert service.billed == len(set(service.asked)) <= first.calls + 1, "a smaller budget borrows the answers"


def test_seconds_are_a_cap_across_resumes():
    spy = Spy(delay=0.05)
    first, second = (
        optimize(X, Y, backend=spy, max_rows=40, budget=Budget(seconds=2.5), run_dir="run") for _ in range(2)
    )
    assert first.stop_reason == second.stop_reason == "deadline"
    assert first.contexts == second.contexts
    assert second.summary.spend.new_calls == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X + (np.arange(600) == 7)[:, None]}, "different data"),
        ({"y": 1 - Y}, "different data"),
        ({"seed": 1}, r"different seed \(0, not 1\)"),
        ({"backend": "builtin"}, "different model"),
    ],
)
def test_a_changed_run_is_refused_and_the_folder_is_untouched(change, message):
    arguments = {"X": X, "y": Y, "backend": Spy(), "max_rows": 40, "budget": Budget(calls=7), "run_dir": "run"}
    first = optimize(**arguments)
    with pytest.raises(VipcopError, match=message):
        optimize(**arguments | change)
    assert load("run").summary == first.summary


def test_a_run_folder_takes_one_search_at_a_time():
    pd.DataFrame(X).assign(label=Y).to_csv("table.csv", index=False)
    with contextlib.closing(Journal(Path("run/journal.sqlite"))):
        with pytest.raises(VipcopError, match="Another search is using run"):
            search(Spy(), run_dir="run")
        assert "Another search" in vipcop("optimize", "table.csv", "--target", "label", "--out", "run").stderr
    assert search(Spy(), calls=3, run_dir="run").calls == 3


def test_a_newer_or_damaged_run_folder_is_explained():
    search(Spy(), calls=3, run_dir="run")
    summary = Path("run/summary.json")
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"format": 99}))
    with pytest.raises(VipcopError, match="newer vipcop-remote"):
        load("run")
    summary.write_text("{")
    with pytest.raises(VipcopError, match="damaged"):
        load("run")
    with contextlib.closing(sqlite3.connect("run/journal.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(VipcopError, match="newer vipcop-remote"):
        search(Spy(), run_dir="run")


def test_a_finished_run_is_returned_without_a_replay_unless_its_files_are_damaged():
    first, told = search(Spy(), calls=11, run_dir="run"), []
    again = search(spy := Spy(), calls=11, run_dir="run", on_progress=told.append)
    assert not told
    assert again.contexts == first.contexts
    assert f"{first.calls} paid earlier" in str(again) == str(load("run"))
    Path("run/context.parquet").write_bytes(b"")
    assert search(spy, calls=11, run_dir="run").contexts == load("run").contexts == first.contexts
    assert not spy.requests


def test_a_finished_run_takes_new_ids_and_a_new_name_for_its_target():
    (frame, labels), spy = messy(300), Spy()
    for first, name in ((0, "a"), (1000, "a"), (1000, "b")):
        keyed = frame.assign(key=np.arange(300) + first)
        result = optimize(keyed, labels.rename(name), backend=spy, id="key", max_rows=30, run_dir="run")
        assert list(result.context_table()["key"]) == list(result.rows + first)
        assert result.summary.target == name
    assert len(spy.requests) == result.calls


def test_a_run_that_a_connections_budget_cut_short_goes_on_with_the_next():
    assert search(connect(Spy(), budget=Budget(calls=8)), calls=20, run_dir="run").calls <= 8
    assert search(Spy(), calls=20, run_dir="run").calls > 12


def test_a_replay_that_is_cut_short_keeps_the_finished_result():
    with Hosted(quota=11) as service:
        first, second = (search(service.connect(), calls, run_dir="run") for calls in (11, 30))
    assert second.stop_reason == "quota"
    assert load("run").summary.check == first.summary.check


def test_a_finished_run_of_an_earlier_search_stands_and_costs_nothing():
    folder = shutil.copytree(Path(__file__).parents[1] / "assets/format-1", "run")
    options = {"max_rows": 30, "max_columns": 6, "augment": Augment(160, 9), "run_dir": folder}
    before = load(folder)
    again = optimize(*messy(150), budget=Budget(calls=11), **options)
    assert again.contexts == before.contexts
    assert again.calls == 10
    assert again.column_searched is None
    assert load(folder).contexts == before.contexts
    assert "the earlier one" in str(optimize(*messy(600), max_rows=30, start_from=folder))


def test_a_run_folder_of_the_second_format_opens_and_predicts():
    folder = shutil.copytree(Path(__file__).parents[1] / "assets/format-2", "run")
    result, expected = load(folder), pd.read_csv("run/expected.csv", keep_default_na=False)
    assert np.allclose(result.predict_proba(expected)[:, 0], expected["probability"], atol=1e-4)
    assert len(result.contexts) > 1
    assert result.context_table().columns[0] == "key"
    assert result.column_searched.sum() == 6
    assert read_manifest(Path(folder)).settings["id"] == "key"
    assert "<h1>" in result.report()


def test_a_run_folder_of_the_first_format_opens_predicts_and_keeps_its_answers():
    folder = shutil.copytree(Path(__file__).parents[1] / "assets/format-1", "run")
    result, expected = load(folder), pd.read_csv("run/expected.csv", keep_default_na=False)
    assert np.allclose(result.predict_proba(expected), expected[["probability_churn", "probability_stay"]], atol=1e-4)
    assert list(result.predict(expected)) == list(expected["prediction"])
    assert result.summary.check
    assert result.made.columns[result.columns].any()
    assert "<h1>" in result.report()
    assert read_manifest(Path(folder)).budget.calls == 11
    with contextlib.closing(Journal(Path(folder, "journal.sqlite"))) as journal:
        assert journal.attempts.count("answered") == result.calls == 10
        assert {journal.answers.get(key).shape[1] for key in journal.answers.keys_from(1)} == {2}
