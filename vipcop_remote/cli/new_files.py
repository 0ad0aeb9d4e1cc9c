"""Reading a new file as a run's own file was read."""

from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from vipcop_remote.core.schema.formats import NUMBERS, Style
from vipcop_remote.data.frames import are_positions
from vipcop_remote.data.io.conventions import Conventions, Reading
from vipcop_remote.data.io.reading import read_labelled
from vipcop_remote.errors import InputError
from vipcop_remote.result import Result
from vipcop_remote.runs.manifest import source_of
from vipcop_remote.runs.source import Labelled
from vipcop_remote.runs.summary import Summary

T = TypeVar("T")
_DAY_FIRST = {"%d": True, "%m": False}  # by how a date's format starts


def conventions_of(result: Result) -> Conventions:
    """The reading options and the formats of the run's own file."""
    predictor = result.summary.predictor
    formats = {column.spelling for column in predictor.inputs if column.spelling}
    decimal_marks = {","} if NUMBERS[1] in formats else set()
    for position, column in enumerate(predictor.columns):
        # Whole numbers are recorded with this format too, and they show no decimal mark.
        if column.spelling == NUMBERS[0] and np.nansum(result.saved.x[:, position] % 1):
            decimal_marks.add(".")
    date_formats = [each for each in formats if "%m" in each and "%d" in each]
    day_first = {_DAY_FIRST[each[:2]] for each in date_formats if each[:2] in _DAY_FIRST}

    source = source_of(result.run_dir)
    reading = source.reading if source else Reading()
    style = Style(_only(decimal_marks), _only(day_first))
    return Conventions(reading, style, by_position=not has_names(result.summary))


def _only(found: set[T]) -> T | None:
    """Where columns differ, each column's own format decides."""
    return found.pop() if len(found) == 1 else None


def has_names(summary: Summary) -> bool:
    """False for a run from an array or a file without a header, whose columns are numbered."""
    names = summary.table_columns
    return not all(name.isdecimal() and int(name) <= len(names) for name in names)


def names_by_position(columns: list[str], summary: Summary, extras: list[str | None]) -> list[str]:
    """The run's names for the columns of a file that has none. It may have one of the `extras`."""
    expected = summary.table_columns
    for extra in [None, *extras]:
        if sum(name != extra for name in columns) == len(expected):
            names = iter(expected)
            return [f"{name} (extra)" if name == extra else next(names) for name in columns]
    raise InputError(
        f"The table has {len(columns):,} columns without names, and the training table had "
        f"{len(expected):,} besides its target. Give the same columns in the same order, or a "
        "header."
    )


def read_to_evaluate(result: Result, path: Path, target: str | None, reading: Reading) -> Labelled:
    summary = result.summary
    names = [column.name for column in summary.predictor.inputs] if has_names(summary) else []
    rows, labels = read_labelled(path, target or summary.target, reading, names, conventions_of(result))
    if _are_positions_without(rows, str(labels.name)):
        rows.columns = names_by_position(list(rows.columns), summary, [])
    return rows, labels


def _are_positions_without(rows: pd.DataFrame, target: str) -> bool:
    names = list(rows.columns)
    if not target.isdecimal():
        return False
    names.insert(int(target), target)
    return are_positions(names)
