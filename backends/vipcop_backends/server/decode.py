"""From a `/predict` request, as JSON or as multipart Parquet, to a model's `Request`."""

import io
import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from vipcop_backends.remote.wire import get_path, to_json
from vipcop_backends.server.contexts import Context, KeptContexts
from vipcop_backends.server.outputs import OUTPUT_TYPES, Output
from vipcop_remote.backend import Request
from vipcop_remote.core.context import Floats, Task, digest
from vipcop_remote.core.schema.columns import FLOAT32_MAX, categorical_positions, encode
from vipcop_remote.core.schema.inference import infer_columns
from vipcop_remote.errors import InputError, TooLarge

MAX_CELLS = 50_000_000  # in one table; a small Parquet file can unpack to fill the memory
TABLES = ("x_train", "y_train", "x_test")
_APPLIED_OPTIONS = ("categorical_features_indices", "balance_probabilities", "fit_mode")


@dataclass(frozen=True)
class DecodedRequest:
    """A decoded request, and how its sender wants the answer."""

    request: Request
    context: Context
    model_id: str | None
    """The id by which the request named a kept context, if it did."""
    output: Output
    balance: bool
    ignored: list[str]
    """The entries of `tabpfn_config` that have no effect here."""


def from_json(body: bytes, kept: KeptContexts) -> DecodedRequest:
    """Decode a JSON body. Raises `InputError`, with the cause, if it is not a valid request."""
    head = _parse_settings(body)
    tables = {}
    for name in TABLES:
        cells = head.get(name, head.get(name.replace("x_", "X_")))
        if isinstance(cells, list | dict):
            tables[name] = _table(name, cells)
    return _decode(head, tables, kept)


def _table(name: str, cells: list[Any] | dict[str, Any]) -> pd.DataFrame:
    if isinstance(cells, list) and len(set(map(_row_form, cells))) > 1:
        raise InputError(f"The rows of {name} differ in length or in form.")
    try:
        return pd.DataFrame(cells)
    except OverflowError as error:
        raise InputError(f"{name} holds an integer of more than 64 bits.") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{name} is not a table.") from error


def _row_form(row: Any) -> int | str:
    if isinstance(row, list):
        return len(row)
    return "record" if isinstance(row, dict) else "value"


def _require_plain_cells(name: str, table: pd.DataFrame) -> None:
    """Refuse nested cells and huge integers. pandas leaves those in columns of objects."""
    holds_objects = (table.dtypes == np.dtype(object)).to_numpy()
    for cell in table.loc[:, holds_objects].to_numpy().flat:
        if isinstance(cell, list | dict | np.ndarray):
            raise InputError(f"The cells of {name} must be single values, not lists or records.")
        if isinstance(cell, int) and not -(2**63) <= cell < 2**64:
            raise InputError(f"{name} holds an integer of more than 64 bits.")


def from_parts(head: bytes, files: dict[str, bytes], kept: KeptContexts) -> DecodedRequest:
    """Decode a multipart body: its JSON settings in `head`, and its Parquet files by name."""
    tables = {}
    for name, data in files.items():
        try:
            file = pq.ParquetFile(io.BytesIO(data))
            if file.metadata.num_rows * file.metadata.num_columns > MAX_CELLS:
                raise TooLarge(f"{name} has more than {MAX_CELLS:,} cells.")
            tables[name] = file.read(use_threads=False).to_pandas(use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{name} is not a Parquet file.") from error
    return _decode(_parse_settings(head), tables, kept)


def _parse_settings(text: bytes) -> dict[str, Any]:
    try:
        # The vendor's client writes a bare NaN, which only this parser takes.
        head = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError("The request is not valid JSON.") from error
    if not isinstance(head, dict) or not isinstance(head.get("task_config"), dict):
        raise InputError("The request needs a task_config object.")
    return head


def _decode(
    head: dict[str, Any],
    tables: dict[str, pd.DataFrame],
    kept: KeptContexts,
) -> DecodedRequest:
    task = head["task_config"].get("task")
    config = head["task_config"].get("tabpfn_config") or {}
    params = head["task_config"].get("predict_params") or {}
    if task not in tuple(OUTPUT_TYPES) or not isinstance(config, dict) or not isinstance(params, dict):
        raise InputError(
            "task_config needs a task, classification or regression, and its other entries are objects.",
        )
    output = Output.parse(task, params)
    if head.get("model_version") or config.get("model_path"):
        raise InputError("This server has one model, so it takes no model_version or model_path.")

    model_id = None if "x_train" in tables else get_path(head, "context.model_id")
    context = _new_context(task, config, tables) if model_id is None else kept.get(str(model_id))
    if context.task != task:
        raise InputError(f"That model_id was fitted for {context.task}.")
    request = Request(
        task=task,
        x=context.x.copy("K"),  # a model may write into what it is given
        y=context.y.copy(),
        queries=_queries(context, _checked_table("x_test", tables)),
        categorical=context.categorical,
        context_key=context.key,
        quantiles=output.model_levels,
    )
    given = [name for name, value in config.items() if value is not None]
    ignored = [name for name in given if name not in _APPLIED_OPTIONS]
    balance = bool(config.get("balance_probabilities"))
    return DecodedRequest(request, context, model_id, output, balance, ignored)


def _new_context(task: Task, config: dict[str, Any], tables: dict[str, pd.DataFrame]) -> Context:
    table = _checked_table("x_train", tables)
    y = _checked_table("y_train", tables)
    if y.shape != (len(table), 1):
        raise InputError("y_train needs one label for each row of X_train.")
    marked = config.get("categorical_features_indices") or []
    if not _are_positions(marked, table.shape[1]):
        raise InputError("categorical_features_indices must be positions of columns.")
    labels, classes = _labels(y.iloc[:, 0], task)
    columns = infer_columns(table)
    categorical = tuple(sorted({*marked, *categorical_positions(columns)}))
    x, _ = encode(columns, table)
    context = Context(task, x, labels, categorical, classes, columns, table.columns)
    if config.get("fit_mode") != "fit_with_cache":
        return context
    n_bytes = x.nbytes + sum(each.memory_usage(deep=True).sum() for each in (table, y))
    return replace(context, key=digest(task, x, labels, repr(categorical)), n_bytes=n_bytes)


def _queries(context: Context, table: pd.DataFrame) -> Floats:
    """The queries as numbers, with their columns in the context's order."""
    header = context.header
    if table.shape[1] != len(header):
        raise InputError("X_test needs the same columns as X_train.")
    if header.is_unique and set(table.columns) == set(header):
        table = table[header]
    return encode(context.columns, table)[0]


def _checked_table(name: str, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    if name not in tables or tables[name].empty:
        raise InputError(f"The request has no {name}.")
    _require_plain_cells(name, tables[name])
    return tables[name]


def _are_positions(value: Any, width: int) -> bool:
    if not isinstance(value, list):
        return False
    return all(isinstance(position, int) and 0 <= position < width for position in value)


def _labels(y: pd.Series, task: str) -> tuple[np.ndarray, list[Any] | None]:
    """The numbers to predict and None, or else class codes and the classes."""
    try:
        if task == "regression":
            numbers = y.to_numpy(float)
            if np.all(np.abs(numbers) <= FLOAT32_MAX):
                return numbers, None
        elif not y.isna().any():
            classes, codes = np.unique(y.to_numpy(), return_inverse=True)
            to_json(classes.tolist())  # the reply must be able to name them
            return codes, classes.tolist()
    except (TypeError, ValueError):
        pass
    raise InputError(
        "y_train must hold labels of one type, finite numbers for regression, and no missing values.",
    )
