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
from vipcop_remote.runs.manifest import MANIFEST, read_manifest
from vipcop_remote.runs.source import Labelled, Source
from vipcop_remote.runs.summary import Summary

T = TypeVar("T")
_DAY_FIRST = {"%d": True, "%m": False}  # by how a date's spelling starts


def source_of(run_dir: Path | None) -> Source | None:
    """The files that a run was made from, unless it was made in Python."""
    return read_manifest(run_dir).source if run_dir and (run_dir / MANIFEST).exists() else None


def usual_for(result: Result) -> Conventions:
    predictor = result.summary.predictor
    spellings = {column.spelling for column in predictor.inputs if column.spelling}
    marks = {","} if NUMBERS[1] in spellings else set()
    for at, column in enumerate(predictor.columns):
        # Bare whole numbers are recorded in this spelling too, and they show no mark.
        if column.spelling == NUMBERS[0] and np.nansum(result.saved.x[:, at] % 1):
            marks.add(".")
    orders = {_DAY_FIRST[each[:2]] for each in spellings if each[:2] in _DAY_FIRST and "%m" in each and "%d" in each}
    source = source_of(result.run_dir)
    style = Style(_only(marks), _only(orders))
    return Conventions(source.reading if source else Reading(), style, by_position=not has_names(result.summary))


def _only(found: set[T]) -> T | None:
    """Where columns differ, each column's own spelling decides."""
    return found.pop() if len(found) == 1 else None


def has_names(summary: Summary) -> bool:
    """False for a run from an array, or from a file without a header, whose columns are named by position."""
    return not all(name.isdecimal() and int(name) <= len(summary.table_columns) for name in summary.table_columns)


def names_by_position(columns: list[str], summary: Summary, extras: list[str | None]) -> list[str]:
    """The run's names for the columns of a file that has none. The `extras` are columns that it may have besides."""
    expected = summary.table_columns
    for extra in [None, *extras]:
        if sum(name != extra for name in columns) == len(expected):
            names = iter(expected)
            return [f"{name} (extra)" if name == extra else next(names) for name in columns]
    raise InputError(
        f"The table has {len(columns):,} columns without names, and the training table had {len(expected):,} "
        "besides its target. Give the same columns in the same order, or a header."
    )


def read_to_evaluate(result: Result, path: Path, target: str | None, reading: Reading) -> Labelled:
    summary = result.summary
    names = [column.name for column in summary.predictor.inputs] if has_names(summary) else []
    rows, labels = read_labelled(path, target or summary.target, reading, names, usual_for(result))
    if _are_positions_without(rows, str(labels.name)):
        rows.columns = names_by_position(list(rows.columns), summary, [])
    return rows, labels


def _are_positions_without(rows: pd.DataFrame, target: str) -> bool:
    names = list(rows.columns)
    return target.isdecimal() and are_positions([*names[: int(target)], target, *names[int(target) :]])
