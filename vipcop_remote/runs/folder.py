"""A result's files: the summary, the context as a table, and the row and column values."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, digest
from vipcop_remote.core.metrics import Labels
from vipcop_remote.core.schema.columns import encode
from vipcop_remote.errors import InputError, RunFolderError
from vipcop_remote.runs.manifest import COLUMN_VALUES, CONTEXT, ENCODED, ROW_VALUES, SEARCH, SUMMARY
from vipcop_remote.runs.records import build_record, parse_fields, read_record, record_bytes
from vipcop_remote.runs.summary import Summary
from vipcop_remote.runs.swapping import current

CHOSEN_BONUS_IN_FORMAT_2 = 1.25


@dataclass(frozen=True, eq=False, repr=False)
class SavedRun:
    """All that a result needs, without the training table. `Result` describes the arrays."""

    summary: Summary
    x: Floats
    """The encoded cells of the chosen rows and columns."""
    y: Labels
    row_values: Floats
    row_errors: Floats
    label_quality: Floats
    row_searched: np.ndarray
    column_values: Floats
    column_errors: Floats
    column_searched: np.ndarray | None
    """None for a folder of format 1, which did not record it."""
    ids: pd.Series | None
    row_hashes: np.ndarray | None = None
    """One for each of the table's rows, if the predictor has columns that were fitted to their labels."""
    categories: dict[str, pd.Series] = field(default_factory=dict)
    """The chosen rows' own cells, in each column where `x` holds their target encoding."""

    @property
    def classes(self) -> Labels | None:
        classes = self.summary.classes
        if classes is None:
            return None
        return np.array(classes, object if isinstance(classes[0], str) else None)

    @property
    def fingerprint(self) -> str:
        return digest(self.x, self.y)

    def context_table(self) -> pd.DataFrame:
        """The chosen rows and columns in readable form, with any id first and the label last."""
        summary = self.summary
        table: dict[Any, Any] = {}
        if self.ids is not None and summary.roles.id not in summary.column_names:
            table[summary.roles.id] = self.ids.reindex(summary.rows).array
        for position, column in enumerate(summary.predictor.columns):
            own = self.categories.get(column.name)
            table[column.name] = column.decode(self.x[:, position]) if own is None else own
        target = summary.target
        while target in table:
            target += "_"
        table[target] = self.y if self.classes is None else self.classes[self.y]
        return pd.DataFrame(table)


@runtime_checkable
class HasSavedRun(Protocol):
    """A `Result`, as far as the layers below it need to know."""

    saved: SavedRun
    run_dir: Path | None


def to_files(saved: SavedRun) -> dict[str, bytes]:
    """The content of each file, by name. A run folder holds these, and so does a pickle."""
    names = saved.summary.column_names
    encoded = pd.DataFrame({name: saved.x[:, names.index(name)] for name in saved.categories})
    return {
        **({ENCODED: encoded.to_parquet(index=False)} if saved.categories else {}),
        CONTEXT: saved.context_table().to_parquet(index=False),
        ROW_VALUES: _row_table(saved).to_parquet(index=False),
        COLUMN_VALUES: _column_table(saved).to_parquet(index=False),
        SUMMARY: record_bytes(vars(saved.summary)),
    }


def from_files(files: dict[str, bytes]) -> SavedRun:
    """The reverse of `to_files`."""
    origin = "The pickled result"
    summary = build_record(parse_fields(files[SUMMARY], origin), Summary, origin)
    return _with_tables(summary, lambda name: pd.read_parquet(io.BytesIO(files[name])))


def read_summary(folder: Path) -> Summary:
    if (folder / SEARCH.manifest).exists() and not current(folder, SUMMARY).exists():
        raise RunFolderError(f"The run in {folder} has no result yet. Resume it first.")
    return read_record(current(folder, SUMMARY), Summary)


def read(folder: Path) -> SavedRun:
    summary = read_summary(folder)
    try:
        return _with_tables(summary, lambda name: pd.read_parquet(current(folder, name)))
    except (OSError, ValueError, KeyError) as error:
        raise RunFolderError(f"The run in {folder} is damaged: {error}") from error


def quality_in_format_2(summary: Summary, values: Floats, searched: np.ndarray) -> Floats:
    """There, the row values of `guided` and `routed` were label quality, raised for chosen rows."""
    if summary.strategy not in ("guided", "routed") or not np.nan_to_num(values).any():
        return np.full(len(values), np.nan)
    was_raised = searched & np.isin(np.arange(len(values)), summary.rows)
    return np.where(was_raised, values / CHOSEN_BONUS_IN_FORMAT_2, values)


def _errors(table: pd.DataFrame) -> Floats:
    """Formats 1 and 2 have none."""
    return table["error"].to_numpy() if "error" in table else np.full(len(table), np.nan)


def _row_table(saved: SavedRun) -> pd.DataFrame:
    rows = np.arange(len(saved.row_values))
    table: dict[str, Any] = {"row": rows}
    if saved.ids is not None:
        table["id"] = saved.ids.reindex(rows).array
    if saved.row_hashes is not None:
        table["hash"] = saved.row_hashes
    table["value"] = saved.row_values
    table["error"] = saved.row_errors
    table["label_quality"] = saved.label_quality
    table["searched"] = saved.row_searched
    table["chosen"] = np.isin(rows, saved.summary.rows)
    table["made"] = rows >= saved.summary.table_rows
    return pd.DataFrame(table)


def _column_table(saved: SavedRun) -> pd.DataFrame:
    summary = saved.summary
    names = pd.Index(summary.table_columns + summary.made_columns)
    table = {
        "column": names,
        "value": saved.column_values,
        "error": saved.column_errors,
        "chosen": names.isin(summary.column_names),
        "made": names.isin(summary.made_columns),
    }
    if saved.column_searched is not None:
        table["searched"] = saved.column_searched
    return pd.DataFrame(table)


def _with_tables(summary: Summary, read_table: Callable[[str], pd.DataFrame]) -> SavedRun:
    context = read_table(CONTEXT)
    rows = read_table(ROW_VALUES)
    columns = read_table(COLUMN_VALUES)
    cells = context[summary.column_names]
    encoded = [each.name for each in summary.predictor.inputs if each.encoding and each.name in summary.column_names]
    if encoded:
        cells = cells.copy()
        cells[encoded] = read_table(ENCODED)[encoded]
    x, _ = encode(summary.predictor.columns, cells)
    labels = context.iloc[:, -1]
    classes = summary.classes
    y = labels.to_numpy(float) if classes is None else pd.Index(classes).get_indexer(labels)
    if len(y) != len(summary.rows) or (classes and y.min() < 0):
        raise InputError(f"{CONTEXT} does not match {SUMMARY}.")
    if "label_quality" in rows:
        label_quality = rows["label_quality"].to_numpy()
    elif "searched" in columns:  # format 2
        values = rows["value"].to_numpy()
        label_quality = quality_in_format_2(summary, values, rows["searched"].to_numpy())
    else:
        label_quality = np.full(len(rows), np.nan)
    return SavedRun(
        summary=summary,
        x=x,
        y=y,
        row_values=rows["value"].to_numpy(),
        row_errors=_errors(rows),
        label_quality=label_quality,
        row_searched=rows["searched"].to_numpy(),
        column_values=columns["value"].to_numpy(),
        column_errors=_errors(columns),
        column_searched=columns["searched"].to_numpy() if "searched" in columns else None,
        ids=rows["id"][: summary.table_rows] if "id" in rows else None,
        row_hashes=rows["hash"].to_numpy() if "hash" in rows else None,
        categories={name: context[name] for name in encoded},
    )
