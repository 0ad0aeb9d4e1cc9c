"""A result's files: the summary, the context as a table, and the row and column values."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, digest
from vipcop_remote.core.metrics import Labels
from vipcop_remote.core.schema.columns import encode
from vipcop_remote.errors import InputError, RunFolderError
from vipcop_remote.runs.manifest import MANIFEST, REPORT, SUMMARY, TABLES
from vipcop_remote.runs.records import read_record, record_bytes
from vipcop_remote.runs.summary import Summary
from vipcop_remote.runs.swapping import current, write_together


@dataclass(frozen=True, eq=False, repr=False)
class SavedRun:
    """All that a result needs, without the training table."""

    summary: Summary
    x: Floats
    y: Labels
    row_values: Floats
    row_searched: np.ndarray
    column_values: Floats
    column_searched: np.ndarray | None
    """None for a folder of format 1, which did not record it."""
    ids: pd.Series | None

    @property
    def classes(self) -> Labels | None:
        classes = self.summary.classes
        return None if classes is None else np.array(classes, object if isinstance(classes[0], str) else None)

    @property
    def fingerprint(self) -> str:
        return digest(self.x, self.y)

    def context_table(self) -> pd.DataFrame:
        """The chosen rows and columns in readable form, with any id first and the label last."""
        table: dict[Any, Any] = {
            column.name: column.decode(self.x[:, at]) for at, column in enumerate(self.summary.predictor.columns)
        }
        if self.ids is not None and self.summary.roles.id not in table:
            table = {self.summary.roles.id: self.ids.reindex(self.summary.rows).array, **table}
        name = self.summary.target
        while name in table:
            name += "_"
        return pd.DataFrame({**table, name: self.y if self.classes is None else self.classes[self.y]})


def save(folder: Path, saved: SavedRun, page: str) -> None:
    """Replace the result and its report. If that fails, the one that was there stays whole."""
    summary = saved.summary
    rows, names = np.arange(len(saved.row_values)), pd.Index(summary.table_columns + summary.made_columns)
    row_flags = {
        "searched": saved.row_searched,
        "chosen": np.isin(rows, summary.rows),
        "made": rows >= summary.table_rows,
    }
    column_flags = {"chosen": names.isin(summary.column_names), "made": names.isin(summary.made_columns)}
    if saved.column_searched is not None:
        column_flags["searched"] = saved.column_searched
    ids = {} if saved.ids is None else {"id": saved.ids.reindex(rows).array}
    tables = (
        saved.context_table(),
        pd.DataFrame({"row": rows, **ids, "value": saved.row_values, **row_flags}),
        pd.DataFrame({"column": names, "value": saved.column_values, **column_flags}),
    )
    files = {name: table.to_parquet(index=False) for name, table in zip(TABLES, tables, strict=True)}
    write_together(folder, {**files, REPORT: page.encode(), SUMMARY: record_bytes(summary)})


def save_summary(folder: Path, summary: Summary, page: str) -> None:
    """Like `save`, where the tables stay as they are."""
    write_together(folder, {REPORT: page.encode(), SUMMARY: record_bytes(summary)})


def read_summary(folder: Path) -> Summary:
    if (folder / MANIFEST).exists() and not current(folder, SUMMARY).exists():
        raise RunFolderError(f"The run in {folder} has no result yet. Resume it first.")
    return read_record(current(folder, SUMMARY), Summary)


def read(folder: Path) -> SavedRun:
    summary = read_summary(folder)
    try:
        context, rows, columns = (pd.read_parquet(current(folder, name)) for name in TABLES)
        x = encode(summary.predictor.columns, context[summary.column_names])[0]
        labels = context.iloc[:, -1]
        y = labels.to_numpy(float) if summary.classes is None else pd.Index(summary.classes).get_indexer(labels)
        if len(y) != len(summary.rows) or (summary.classes and y.min() < 0):
            raise InputError("context.parquet does not match summary.json.")
        seen = columns["searched"].to_numpy() if "searched" in columns else None
        values = rows["value"].to_numpy(), rows["searched"].to_numpy(), columns["value"].to_numpy()
        return SavedRun(summary, x, y, *values, seen, rows["id"][: summary.table_rows] if "id" in rows else None)
    except (OSError, ValueError, KeyError) as error:
        raise RunFolderError(f"The run in {folder} is damaged: {error}") from error
