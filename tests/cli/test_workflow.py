import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.test_commands import SMALL, run
from tests.fakes.commands import COMMAND, vipcop
from tests.fakes.hosted import Hosted
from tests.fakes.models import messy
from vipcop_remote import Budget, VipcopError, load, optimize, read_options
from vipcop_remote.cli import batches


@pytest.fixture
def frame():
    frame, labels = messy(900)
    frame = frame.assign(outcome=labels, customer=[f"{at:06}" for at in range(900)])
    for name, part in (("january", frame[:600]), ("february", frame), ("new", frame[600:])):
        part.to_csv(f"{name}.csv", index=False)
    return frame


def test_from_a_search_to_next_months(frame):
    found = json.loads(run("optimize", "january.csv", *SMALL, "--id", "customer", "--out", "one", "--json").stdout)
    assert found["ids"] == list(frame["customer"][found["rows"]])
    run("predict", "one", "new.csv", "--out", "said.xlsx")
    said = pd.read_excel("said.xlsx", dtype={"customer": str})
    assert list(said["customer"]) == list(frame["customer"][600:])
    assert said.columns[1] == "prediction"
    scored = json.loads(run("evaluate", "one", "new.csv", "--metric", "accuracy", "--json").stdout)
    assert scored["value"] == pytest.approx(np.mean(said["prediction"] == frame["outcome"][600:].to_numpy()))
    assert "the earlier one" in run("optimize", "february.csv", *SMALL, "--start-from", "one", "--out", "two").stdout
    assert "the earlier one" in run("resume", "two", "--calls", 20).stdout


@pytest.mark.parametrize(
    "more",
    [["--validation", "new.csv"], ["--time", "joined", "--ignore", "count", "--keep", "plan"], ["--max-rows", "auto"]],
)
def test_a_resumed_run_keeps_its_options(frame, more):
    first = json.loads(run("optimize", "january.csv", *SMALL, *more, "--out", "run", "--json").stdout)
    again = json.loads(run("resume", "run", "--json").stdout)
    assert (again["rows"], again["new_calls"]) == (first["rows"], 0)
    assert first["calls"] > 3


def test_tables_can_be_piped(frame):
    def piped(name, *arguments):
        return subprocess.run([*COMMAND, *arguments], input=Path(name).read_bytes(), capture_output=True, check=True)

    piped("january.csv", "optimize", "-", *SMALL, "--out", "run")
    assert (
        load("run").contexts
        == optimize(
            frame[:600].drop(columns="outcome"), frame["outcome"][:600], max_rows=60, budget=Budget(calls=11)
        ).contexts
    )
    assert piped("new.csv", "predict", "run", "-").stdout.decode() == run("predict", "run", "new.csv").stdout
    with pytest.raises(VipcopError, match="came from standard input"):
        run("resume", "run")


def test_a_long_file_is_checked_whole_and_then_predicted_in_batches(frame, monkeypatch):
    with Hosted(token=None) as service:
        run("optimize", "january.csv", *SMALL, "--backend", service.url, "--out", "run")
        whole, paid = run("predict", "run", "february.csv").stdout, service.billed
        monkeypatch.setattr(batches, "BATCH_ROWS", 200)
        monkeypatch.setattr(batches, "CELLS_AT_ONCE", 1)
        frame.assign(size=[*frame["size"][:-1], "large"]).to_csv("bad.csv", index=False)
        with pytest.raises(VipcopError, match="'large'"):
            run("predict", "run", "bad.csv")
        with pytest.raises(VipcopError, match="does not cover 5"):
            run("predict", "run", "february.csv", "--calls", 4)
        assert "at most 5 calls" in run("predict", "run", "february.csv", "--dry-run").stdout
        assert service.billed == paid
        run("predict", "run", "february.csv", "--out", "said.parquet")
    Path("whole.csv").write_text(whole)
    pd.testing.assert_frame_equal(pd.read_parquet("said.parquet"), pd.read_csv("whole.csv"))


def test_a_team_shares_its_options_and_endpoints_in_a_file(frame, monkeypatch):
    with Hosted(token="secret") as service:
        Path("team.toml").write_text(
            'target = "outcome"\nmax_rows = 60\ncalls = 7\nbackend = "shared"\nignore = ["count"]\n'
            f'[backends.shared]\nbackend = "{service.url}"\nconcurrency = 2\ntoken_variable = "TEAM_TOKEN"\n'
        )
        with pytest.raises(VipcopError, match="TEAM_TOKEN, which is not set"):
            run("optimize", "january.csv", "--config", "team.toml")
        monkeypatch.setenv("TEAM_TOKEN", "secret")
        monkeypatch.setenv("VIPCOP_CONFIG", "team.toml")
        found = json.loads(run("optimize", "january.csv", "--max-rows", 50, "--out", "run", "--json").stdout)
        assert (len(found["rows"]), found["calls"], service.billed) == (50, 7, 7)
        assert "count" not in found["columns"]
        assert len(run("predict", "run", "new.csv").stdout.splitlines()) == 301
        run("optimize", "january.csv", "--backend", "builtin", "--out", "local")
        run("predict", "local", "new.csv")
        assert service.billed == 8
        rows = frame[:600].drop(columns="outcome"), frame["outcome"][:600]
        assert list(optimize(*rows, **read_options("team.toml", max_rows=50)).rows) == found["rows"]
        assert "Dry run" in run("compare", "january.csv", "--calls", 60, "--dry-run").stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rows = 5", "unknown option 'rows'"),
        ("=", "not valid TOML"),
        ("[backends.a]\nrate = 1", "needs a line"),
        ('[backends.a]\nbackend = "b"\ntoken = "t"', "holds a token"),
    ],
)
def test_a_wrong_team_file_is_refused(text, message):
    Path("team.toml").write_text(text)
    with pytest.raises(VipcopError, match=message):
        read_options("team.toml")


def test_the_version_and_shell_completion():
    assert vipcop("--version").stdout.startswith("vipcop-remote 0.")
    asked = {"_VIPCOP_COMPLETE": "complete_bash", "COMP_WORDS": "vipcop optimize --start", "COMP_CWORD": "2"}
    assert vipcop(**asked).stdout.split() == ["--start-from"]


def test_the_advice_to_resume_asks_for_a_url_that_held_a_key(frame):
    with Hosted(token=None, quota=4) as service:
        done = vipcop("optimize", "january.csv", *SMALL, "--backend", f"{service.url}?key=hush", "--out", "run")
    assert "vipcop resume run --backend URL_WITH_ITS_KEY" in done.stderr
    assert "hush" not in done.stdout + done.stderr
