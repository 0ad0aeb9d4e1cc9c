"""Parquet files, folders of Parquet parts, and Feather files."""

import json
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq

from vipcop_remote.data.frames import find_name
from vipcop_remote.data.limits import HARMLESS_BYTES, require_modest_expansion, require_within
from vipcop_remote.errors import InputError

_CELLS_AT_ONCE = 2_000_000
_TABLE_LOGS = ("_delta_log", ".hoodie")  # such a folder also holds outdated parts


class Columnar:
    """Opening one reads no rows, and refuses a file that says it is too large."""

    def __init__(self, path: Path, kind: str, names: Collection[str]) -> None:
        self._path = path
        self._names = names
        self._is_one_parquet = kind == "parquet" and path.is_file()
        self._dataset = _parts(path) if path.is_dir() else pyarrow.dataset.dataset(path, format=kind)
        self._bytes = sum(Path(part).stat().st_size for part in self._dataset.files)
        require_within("The file", "bytes", self._bytes)
        self.shape = self._dataset.count_rows(), len(self._dataset.schema)
        if kind == "parquet":
            require_modest_expansion(self._bytes, sum(map(_unpacked_bytes, self._dataset.files)))

    def pieces(self) -> Iterator[pa.Table]:
        """At least one, if only for the columns."""
        require_modest_expansion(self._bytes, self.shape[0] * self.shape[1])
        yield self._as_saved(self._dataset.schema.empty_table(), 0)
        rows = 0
        text_bytes = 0
        for batch in self._batches():
            texts = [column for column in batch if not pa.types.is_primitive(column.type)]
            text_bytes += sum(column.nbytes for column in texts)
            require_modest_expansion(self._bytes, text_bytes)
            yield self._as_saved(pa.Table.from_batches([batch], self._dataset.schema), rows)
            rows += len(batch)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        size = max(100, _CELLS_AT_ONCE // max(20, self.shape[1]))
        if self._is_one_parquet:  # this holds less of a large row group than a dataset does
            with pq.ParquetFile(self._path, buffer_size=1 << 16, pre_buffer=False) as file:
                yield from file.iter_batches(size)
        else:
            yield from self._dataset.to_batches(batch_size=size, batch_readahead=1, fragment_readahead=1)

    def _as_saved(self, table: pa.Table, first_row: int) -> pa.Table:
        """Restore pandas' categories. Its index becomes a column only if it is one of the names."""
        table = _with_uuids_as_text(table)
        about = table.schema.pandas_metadata
        if not about:
            return table
        # Parquet itself remembers only categories of text.
        pandas_types = {each.get("field_name"): each["pandas_type"] for each in about["columns"]}
        for at, field in enumerate(table.schema):
            is_categorical = pandas_types.get(field.name) == "categorical"
            if is_categorical and not pa.types.is_dictionary(field.type):
                table = table.set_column(at, field.name, table[at].dictionary_encode())
        for index in reversed(about["index_columns"]):
            if isinstance(index, str):
                name = index
                values = table[index]
                table = table.drop_columns(index)
            else:  # a range is saved as its start and step, which hold for one file
                name = index["name"] if self._path.is_file() else ""
                positions = first_row + np.arange(len(table))
                values = pa.array(index["start"] + index["step"] * positions)
            if name and find_name(str(name), list(self._names)) and name not in table.column_names:
                table = table.add_column(0, str(name), values)
        return table.replace_schema_metadata({"pandas": json.dumps(about | {"index_columns": []})})


def _with_uuids_as_text(table: pa.Table) -> pa.Table:
    for at, field in enumerate(table.schema):
        if getattr(field.type, "extension_name", None) == "arrow.uuid":
            cells = table[at].cast(field.type.storage_type).to_pylist()
            words = [cell and str(uuid.UUID(bytes=cell)) for cell in cells]
            table = table.set_column(at, field.name, pa.array(words, pa.string()))
    return table


def _parts(folder: Path) -> pyarrow.dataset.Dataset:
    if any((folder / name).exists() for name in _TABLE_LOGS):
        raise InputError("The file is a Delta Lake or Hudi table, which is not read. Export it as Parquet.")
    try:
        dataset = pyarrow.dataset.dataset(folder, format="parquet", partitioning="hive")
        columns = {frozenset(part.physical_schema.names) for part in dataset.get_fragments()}
    except pa.ArrowInvalid as error:
        raise InputError(f"The file is a folder that holds more than Parquet parts: {error}") from error
    if not columns:
        raise InputError("The file is a folder with no Parquet parts in it.")
    if len(columns) > 1:
        raise InputError("The file is a folder whose Parquet parts have different columns.")
    return dataset


def _unpacked_bytes(path: str) -> int:
    """Text in a dictionary is stored once, and takes memory for every row that has it."""
    about = pq.read_metadata(path)
    groups = [about.row_group(at) for at in range(about.num_row_groups)]
    total = sum(group.total_byte_size for group in groups)
    for at in range(about.num_columns):
        if total > HARMLESS_BYTES:
            break  # a large file is not read twice: its batches are measured as they come
        column = about.schema.column(at)
        is_text = column.physical_type == "BYTE_ARRAY" and "Decimal" not in str(column.logical_type)
        if not is_text or column.max_repetition_level:
            continue
        chunks = [group.column(at) for group in groups]
        at_most = sum(chunk.num_values * chunk.total_uncompressed_size for chunk in chunks)
        has_dictionary = all(chunk.has_dictionary_page for chunk in chunks)
        has_deltas = any("DELTA" in str(chunk.encodings) for chunk in chunks)
        if has_dictionary and not has_deltas and at_most > HARMLESS_BYTES / about.num_columns:
            total += _text_bytes(path, column.path)
    return total


def _text_bytes(path: str, name: str) -> int:
    total = 0
    with pq.ParquetFile(path, read_dictionary=[name]) as file:
        for batch in file.iter_batches(_CELLS_AT_ONCE, columns=[name]):
            cells = batch[0]
            if pa.types.is_dictionary(cells.type):
                total += pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0
    return total
