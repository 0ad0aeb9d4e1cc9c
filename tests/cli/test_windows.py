"""What differs on Windows, imitated: the code page, the line ends, and the shell's quotes."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd

from tests.fakes.commands import COMMAND
from tests.fakes.models import table
from vipcop_remote.data.io.outputs import table_writer
from vipcop_remote.errors import missing_extra


def test_names_and_labels_outside_the_code_page_are_printed():
    x, y = table(300)
    names = ["größe", "年齢", "🙂", "d"]
    pd.DataFrame(x, columns=names).assign(y=np.where(y, "да", "нет")).to_parquet("table.parquet")

    def printed(*arguments):
        environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
        done = subprocess.run([*COMMAND, *arguments], capture_output=True, env=environment, check=True)
        return done.stdout.decode("utf-8")

    found = printed("optimize", "table.parquet", "--target=y", "--max-rows=300", "--out=run", "--json")
    assert json.loads(found)["columns"] == names
    assert "нет" in printed("predict", "run", "table.parquet")


def test_csv_lines_end_once_and_cells_keep_their_own(monkeypatch):
    output = io.BytesIO()
    monkeypatch.setattr(os, "linesep", "\r\n")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output, "cp1252", newline="\r\n"))
    with table_writer(None) as write:
        write(pd.DataFrame({"label": ["one", "two\nlines"]}))
    assert output.getvalue() == b'label\none\n"two\nlines"\n'


def test_the_install_hint_has_no_single_quotes(monkeypatch):
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        windows.setattr(sys, "executable", r"C:\Program Files\Python\python.exe")
        command = str(missing_extra("tabicl", "It")).partition("with: ")[2]
    assert command.startswith(r'"C:\Program Files\Python\python.exe" -m pip install "tabicl')
