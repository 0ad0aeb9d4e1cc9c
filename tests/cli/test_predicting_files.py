"""`vipcop predict` gives each input row its own output row, reads as the run read, and harms nothing."""

import json
import os
import pty
import resource
import shutil
import stat
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cli.test_commands import run
from tests.fakes.commands import COMMAND
from vipcop_remote import Budget, VipcopError, load, optimize
from vipcop_remote.cli import batches
from vipcop_remote.data.io.reading import Reading, read_labelled

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)).round(2), columns=["a", "b", "c"])
LABELS = pd.Series(np.where(ROWS["a"] > 0, 1, 0), name="y")
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.fixture
def result():
    return optimize(ROWS, LABELS, run_dir="run", budget=Budget(calls=5))


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 4)
    monkeypatch.setattr(batches, "CELLS_AT_ONCE", 1)


def predicted(table, *options, out="out.csv"):
    """The output's columns, as text."""
    run("predict", "run", table, "--out", out, *options)
    rows, labels = read_labelled(out, "prediction", Reading())
    table = rows.assign(prediction=labels).convert_dtypes().astype("string")
    return table.fillna("").to_dict("list")


def words(labels):
    return [str(label) for label in labels]


@pytest.mark.parametrize(
    ("given", "out"), [("csv", "parquet"), ("parquet", "xlsx"), ("xlsx", "csv"), ("feather", "csv"), ("jsonl", "csv")]
)
def test_an_empty_row_gets_an_empty_output_row(result, small_batches, given, out):
    empty = [0, 1, 2, 3, 4, 7, 8]
    new = ROWS[:11].copy()
    new.iloc[empty] = np.nan
    WRITERS[given](new, f"new.{given}")
    expected = ["" if at in empty else word for at, word in enumerate(words(result.predict(ROWS[:11])))]
    assert predicted(f"new.{given}", out=f"out.{out}")["prediction"] == expected
    assert "at most 2 calls" in run("predict", "run", f"new.{given}", "--dry-run").stdout  # none for the empty batch


def test_only_a_row_that_is_empty_in_every_column_goes_without_a_prediction(result):
    Path("new.csv").write_text("a,b,c,note\n,,,hello\n\n,,,\n1,2,3,\n,,,\n\n")
    assert [bool(word) for word in predicted("new.csv")["prediction"]] == [True, False, True]


def test_an_empty_training_row_keeps_the_positions_of_later_rows():
    table = ROWS.assign(y=LABELS.astype("Int64"))
    table.iloc[3] = None
    table.to_csv("table.csv", index=False)
    run("optimize", "table.csv", "--target", "y", "--out", "run")
    assert list(load("run").rows) == [at for at in range(60) if at != 3]


def test_a_frames_index_is_kept(result):
    assert list(result.predict_table(ROWS.iloc[[9, 4, 4]]).index) == [9, 4, 4]


@pytest.mark.parametrize("out", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize("given", ["csv", "parquet", "jsonl"])
def test_long_ids_come_out_exactly(result, small_batches, given, out):
    ids = [2**64 - 1, 2**53 + 1, 10**15 + 1, 7, None, 2**63 + 1]
    new = ROWS[:6].assign(key=pd.array(ids, "UInt64"))
    if given == "jsonl":
        Path("new.jsonl").write_text("\n".join(map(json.dumps, new.to_dict("records"))))
    else:
        WRITERS[given](new, f"new.{given}")
    written = predicted(f"new.{given}", "--id", "key", out=f"out.{out}")
    assert written["key"] == ["" if each is None else str(each) for each in ids]


@pytest.mark.parametrize("given", WRITERS)
def test_ids_of_text_come_out_exactly(result, small_batches, given):
    ids = [None] * 4 + ["007", "true", "x²", "-aB_3", "2024-01-01", "1" * 30]
    WRITERS[given](ROWS[:10].assign(key=ids), f"new.{given}")
    for out in ("out.csv", "out.parquet"):
        assert predicted(f"new.{given}", "--id", "key", out=out)["key"] == [each or "" for each in ids]


@pytest.mark.parametrize(
    ("value", "kind", "word"),
    [
        (7, pa.int32(), "7"),
        (b"\xff" * 16, pa.uuid(), "ffffffff-ffff-ffff-ffff-ffffffffffff"),
        (b"\xff\x00", pa.binary(), "ff00"),
        ("a\rb", pa.string(), "a\rb"),
    ],
    ids=range(4),
)
def test_ids_of_parquets_other_types_reach_a_csv_file(result, value, kind, word):
    pq.write_table(pa.table({**ROWS[:2].to_dict("list"), "key": pa.array([value, None], kind)}), "new.parquet")
    assert predicted("new.parquet", "--id", "key")["key"] == [word, ""]


def test_a_run_from_an_array_takes_no_data_row_for_a_header():
    expected = words(optimize(ROWS.to_numpy(), LABELS.to_numpy(), run_dir="run").predict(ROWS.to_numpy()))
    ROWS.to_csv("bare.csv", header=False, index=False)
    assert predicted("bare.csv")["prediction"] == expected
    ROWS.to_csv("unclear.csv", header=[400, 410, 420], index=False)
    with pytest.raises(VipcopError, match="--no-header"):
        predicted("unclear.csv")
    assert predicted("unclear.csv", "--header")["prediction"] == expected
    for header in (True, ["0", "1", "2"]):
        ROWS.to_csv("named.csv", header=header, index=False)
        assert predicted("named.csv")["prediction"] == expected


def test_a_run_remembers_that_its_file_had_no_header():
    pd.concat([LABELS, ROWS], axis=1).to_csv("table.csv", header=False, index=False)
    ROWS.to_csv("unlabelled.csv", header=False, index=False)
    run("optimize", "table.csv", "--target", "0", "--no-header", "--out", "run")
    assert json.loads(run("resume", "run", "--json").stdout)["columns"] == ["1", "2", "3"]
    expected = words(load("run").predict(ROWS.to_numpy()))
    assert predicted("table.csv")["prediction"] == expected
    assert predicted("unlabelled.csv")["prediction"] == expected
    assert json.loads(run("evaluate", "run", "table.csv", "--json").stdout)["rows"] == 60


def test_a_file_without_a_header_is_matched_to_named_columns_by_position(result):
    ROWS.to_csv("bare.csv", header=False, index=False)
    assert predicted("bare.csv", "--no-header")["prediction"] == words(result.predict(ROWS))
    ROWS.assign(y=LABELS).to_csv("wider.csv", header=False, index=False)
    with pytest.raises(VipcopError, match="4 columns without names"):
        predicted("wider.csv", "--no-header")
    assert (
        json.loads(run("evaluate", "run", "wider.csv", "--no-header", "--target", "3", "--json").stdout)["rows"] == 60
    )


@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize(("mark", "meant"), [(",", 1200), (".", 1.2)])
def test_a_new_file_is_read_with_the_runs_decimal_mark_and_order_of_dates(separator, mark, meant):
    table = pd.DataFrame({"a": np.arange(60) * 40.5, "day": pd.date_range("2024-01-01", periods=60, freq="3D")})
    table["y"] = table["a"] + table.index * 20
    table.to_csv("table.csv", sep=separator, decimal=mark, date_format="%d/%m/%Y", index=False)
    run("optimize", "table.csv", "--target", "y", "--out", "run")
    Path("new.csv").write_text("a,day,y\n1.200,01/04/2024,1.200\n".replace(",", separator))
    same = pd.DataFrame({"a": [meant], "day": [pd.Timestamp("2024-04-01")]})
    (expected,) = load("run").predict(same)
    assert float(predicted("new.csv")["prediction"][0]) == pytest.approx(expected)
    scored = json.loads(run("evaluate", "run", "new.csv", "--json").stdout)
    assert scored["value"] == pytest.approx(abs(expected - meant))


def test_out_follows_a_link_and_keeps_permissions(result):
    ROWS.to_csv("new.csv", index=False)
    Path("private.csv").touch(0o640)
    Path("link.csv").symlink_to("private.csv")
    run("predict", "run", "new.csv", "--out", "link.csv")
    assert Path("link.csv").is_symlink()
    assert len(pd.read_csv("private.csv")) == 60
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o640


def test_out_writes_into_a_pipe(result):
    ROWS.to_csv("new.csv", index=False)
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        run("predict", "run", "new.csv", "--out", "pipe")
        assert len(reader.readlines()) == 61
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize("out", ["run/context.parquet", "run/journal.sqlite", "other/summary.json", "link"])
@pytest.mark.parametrize("command", [["predict", "run", "new.csv"], ["report", "run"]])
def test_out_never_replaces_a_runs_own_file(result, command, out):
    ROWS.to_csv("new.csv", index=False)
    shutil.copytree("run", "other")
    Path("link").symlink_to("run/run.json")
    with pytest.raises(VipcopError, match="a run's own files"):
        run(*command, "--out", out)


@pytest.mark.parametrize("out", ["out.csv", "out.parquet", "out.xlsx"])
def test_a_full_disk_gives_one_line_and_loses_nothing(result, out):
    pd.concat([ROWS] * 10).to_csv("new.csv", index=False)
    Path(out).write_text("last month")
    done = subprocess.run(
        [*COMMAND, "predict", "run", "new.csv", "--out", out],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"Error: Cannot write {out}")
    assert Path(out).read_text() == "last month"
    assert not list(Path().glob(".partial*"))


def test_escape_codes_reach_a_file_but_not_a_terminal(result):
    ROWS[:1].assign(key="\x1b]0;title\x07\x9b").to_csv("new.csv", index=False)
    assert predicted("new.csv", "--id", "key")["key"] == ["\x1b]0;title\x07\x9b"]
    screen, terminal = pty.openpty()
    subprocess.run([*COMMAND, "predict", "run", "new.csv", "--id", "key"], stdout=terminal, check=True)
    assert rb"\x1b]0;title\x07\x9b," in os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)
