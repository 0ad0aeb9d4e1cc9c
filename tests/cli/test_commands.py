import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.fakes.commands import vipcop
from tests.fakes.hosted import Hosted
from tests.fakes.models import messy
from vipcop_remote import VipcopError, VipcopWarning, load
from vipcop_remote.cli.app import app

BANK = Path(__file__).parents[2] / "examples/data/bank.parquet"
SMALL = ["--target", "outcome", "--max-rows", "60", "--calls", "11"]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def frame():
    frame, labels = messy()
    frame.assign(outcome=labels).to_csv("table.csv", index=False)
    return frame.assign(outcome=labels)


def test_the_main_job():
    done = vipcop("optimize", BANK, "--target", "target")
    assert done.returncode == 0
    assert "better than a random one" in done.stdout
    assert "not a foundation model" in done.stdout
    assert "classification" in done.stdout
    (folder,) = Path("runs").iterdir()
    result, bank = load(folder), pd.read_parquet(BANK)
    assert np.array_equal(
        pd.read_parquet(folder / "context.parquet").to_numpy(), bank.iloc[result.rows, [*result.columns, -1]].to_numpy()
    )
    assert len(result.rows) == 1000
    assert result.calls <= 32
    assert all(each.gain > 0 for each in result.summary.check.comparisons)


def test_csv_and_parquet_give_one_context(frame):
    frame.to_parquet("table.parquet")
    frame.to_csv("excel.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    reports = [
        json.loads(run("optimize", name, *SMALL, "--json").stdout)
        for name in ("table.csv", "table.parquet", "excel.csv")
    ]
    assert reports[0]["rows"] == reports[1]["rows"] == reports[2]["rows"]
    assert (reports[0]["columns"], reports[0]["calls"], reports[0]["stop_reason"]) == (list(frame)[:-1], 11, "budget")


def test_a_run_predicts_without_the_training_file(frame):
    run("optimize", "table.csv", *SMALL, "--out", "run")
    Path("table.csv").rename("new.csv")
    run("predict", "run", "new.csv", "--out", "answers/labels.csv")
    written = pd.read_csv("answers/labels.csv")
    assert list(written) == ["prediction", "probability_churn", "probability_stay"]
    assert np.allclose(written.iloc[:, 1:], load("run").predict_proba(frame))
    assert (written["prediction"] == frame["outcome"]).mean() > 0.8
    assert run("predict", "run", "new.csv").stdout == Path("answers/labels.csv").read_text()
    with pytest.raises(VipcopError, match="would overwrite"):
        run("predict", "run", "new.csv", "--out", "new.csv")


def test_labels_stay_text_in_a_spreadsheet(frame):
    frame.assign(outcome=frame["outcome"].map({"churn": "=1+1", "stay": "-1"})).to_csv("table.csv", index=False)
    run("optimize", "table.csv", *SMALL, "--out", "run")
    with pytest.warns(VipcopWarning, match="leading apostrophe"):
        lines = run("predict", "run", "table.csv").stdout.splitlines()
    assert {line.split(",")[0] for line in lines[1:]} == {"'=1+1", "-1"}


def test_a_failed_prediction_leaves_no_file_and_a_bad_path_costs_nothing(frame):
    with Hosted(token=None) as service:
        assert "at most 11 calls" in run("optimize", "table.csv", *SMALL, "--backend", service.url, "--dry-run").stdout
        assert not service.billed
        assert not Path("runs").exists()
        run("optimize", "table.csv", *SMALL, "--backend", service.url, "--out", "run")
        paid = service.billed
        service.quota = paid
        with pytest.raises(VipcopError, match="usage limit"):
            run("predict", "run", "table.csv", "--out", "out/labels.csv")
        service.quota = None
        with pytest.raises(VipcopError, match="Cannot write"):
            run("predict", "run", "table.csv", "--out", "table.csv/labels.csv")
    assert not list(Path("out").iterdir())
    assert service.billed == paid


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["optimize", "nothing.csv", *SMALL], "no file .*nothing.csv"),
        (["optimize", "table.csv", "--target", "outcom"], "Did you mean 'outcome'"),
        (["optimize", "table.csv", *SMALL, "--backend", "gpt"], "Unknown backend 'gpt'"),
        (["optimize", "table.csv", *SMALL, "--backend", "priorlabs"], "TABPFN_TOKEN"),
        (["optimize", "table.csv", *SMALL, "--metric", "auc"], "Unknown metric 'auc'"),
        (["optimize", "table.csv", *SMALL, "--model-path", "x"], "model_path"),
        (["optimize", "table.csv", *SMALL, "--rate", "fast"], "Cannot read the rate"),
        (["optimize", "table.csv", *SMALL, "--strategy-option", "rounds=3"], "no option 'rounds'"),
        (["optimize", "table.csv", *SMALL, "--out", "table.csv"], "is a file"),
        (["optimize", "one.csv", *SMALL], "only one class"),
        (["optimize", "broken.parquet", *SMALL], "cannot be read as a table"),
        (["predict", "nowhere", "table.csv"], "not a run folder"),
        (["resume", "nowhere"], "not a run folder"),
    ],
)
def test_a_mistake_is_named(frame, arguments, message):
    frame.assign(outcome="stay").to_csv("one.csv", index=False)
    Path("broken.parquet").write_bytes(frame.to_parquet()[:500])
    with pytest.raises(VipcopError, match=message):
        run(*arguments)


def test_an_error_is_one_line_and_a_failing_exit_code(frame):
    with Hosted() as gone:
        pass
    done = vipcop("optimize", "table.csv", *SMALL, "--backend", gone.url)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "connection refused" in done.stderr


def test_heavy_libraries_are_not_imported(frame, served):
    def imported(*arguments):
        done = vipcop(*arguments, PYTHONPROFILEIMPORTTIME="1")
        assert done.returncode == 0
        names = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
        return names & {"pandas", "scipy", "sklearn", "torch"}

    assert not imported("--help")
    assert "torch" not in imported("optimize", "table.csv", *SMALL, "--backend", served, "--out", "run")
    for arguments in (["report", "run"], ["predict", "run", "table.csv"], ["evaluate", "run", "table.csv"]):
        assert imported(*arguments) == {"pandas"}
