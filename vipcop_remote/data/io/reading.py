"""Table files, whole or in batches. Text stays text here: `schema` decides what is a number."""

import difflib
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa

from vipcop_remote.core.schema.formats import STYLE, Style
from vipcop_remote.data.frames import find_name, from_arrow, some
from vipcop_remote.data.io.columnar import Columnar
from vipcop_remote.data.io.conventions import NOTHING_USUAL, Reading as Reading, Usual
from vipcop_remote.data.io.delimited import SEPARATOR, delimited
from vipcop_remote.data.io.file_types import TextFile, format_of
from vipcop_remote.data.io.grids import NO_HEADER, empty_rows
from vipcop_remote.data.io.headers import HeaderSearch
from vipcop_remote.data.io.json_lines import json_lines
from vipcop_remote.data.io.workbooks import workbook
from vipcop_remote.data.limits import require_shape, require_within
from vipcop_remote.errors import InputError

STANDARD_INPUT = "-"


class TableFile:
    """A file, known by its first bytes. `names` are columns that it should have, which is how its header is found."""

    def __init__(self, path: Path, shown: str, names: Collection[str], reading: Reading, usual: Usual) -> None:
        self.shown = shown
        self.lacks_header = False
        self._path = path
        self._names = names
        self._reading = reading
        self._usual = usual
        self._decimal = reading.decimal
        with self._explained():
            require_within("The file", "bytes", path.stat().st_size)
            self._format = format_of(path)
            self._columnar = Columnar(path, self._format, names) if self._format in ("parquet", "feather") else None

    def read(self) -> pd.DataFrame:
        pieces = []
        rows = 0
        with self._explained():
            if self._columnar:
                require_shape("The file", *self._columnar.shape)
            for piece in self._pieces():
                rows += len(piece)
                require_shape("The file", rows, piece.num_columns)
                pieces.append(piece)
            return self._frame(pa.concat_tables(pieces))

    def batches(self, rows: int, every_column: bool = False) -> Iterator[pd.DataFrame]:
        """Frames of the named columns and this many rows, but for the last. There is at least one.

        A frame's index says which rows are empty in every column of the file, named or not.
        """
        held = []
        given = False
        with self._explained():
            for piece in self._pieces():
                self.lacks_header = NO_HEADER in (piece.schema.metadata or {})
                names = piece.column_names
                wanted = set(names) if every_column else {find_name(name, names) for name in self._names}
                kept = piece.select([at for at, name in enumerate(names) if name in wanted] or [0])
                held.append(kept.append_column("", pa.array(empty_rows(piece))))
                while sum(map(len, held)) >= rows:
                    whole = pa.concat_tables(held)
                    yield self._marked_frame(whole[:rows])
                    held = [whole[rows:]]
                    given = True
            if any(map(len, held)) or not given:
                yield self._marked_frame(pa.concat_tables(held))

    def _pieces(self) -> Iterator[pa.Table]:
        """At least one, if only for the columns."""
        usual = self._usual
        search = HeaderSearch(self._names, self._reading.header, usual.options.header is False, usual.by_position)
        if self._columnar:
            yield from self._columnar.pieces()
        elif self._format == "workbook":
            table = workbook(self._path, search, self._reading.sheet, self._settle_decimal)
            self._settle_decimal(table)
            yield table
        elif self._format == "json lines":
            self._decimal = "."
            yield from json_lines(self._text())
        else:
            rows = 0
            for piece in delimited(self._text(), search):
                if len(piece) and not rows:
                    self._settle_decimal(piece, piece.schema.metadata[SEPARATOR].decode())
                rows += len(piece)
                yield piece

    def _text(self) -> TextFile:
        return TextFile.of(self._path, self._reading.encoding, self._usual.options.encoding)

    def _settle_decimal(self, table: pa.Table, separator: str | None = None) -> str | None:
        self._decimal = self._decimal or self._usual.decimal_mark(table, separator)
        return self._decimal

    def _marked_frame(self, table: pa.Table) -> pd.DataFrame:
        last = table.num_columns - 1
        return self._frame(table.remove_column(last)).set_axis(table[last].to_numpy())

    def _frame(self, table: pa.Table) -> pd.DataFrame:
        day_first = self._usual.day_first if self._reading.day_first is None else self._reading.day_first
        style = Style(self._decimal, day_first)
        if not self._columnar:
            frame = table.to_pandas(types_mapper=pd.ArrowDtype)
            frame.attrs = {STYLE: style}
            return frame
        frame = from_arrow(table)
        for at, column in enumerate(table.columns):
            if column.null_count and pa.types.is_integer(column.type):  # or else the id 7 becomes 7.0
                frame.isetitem(at, pd.array(column, pd.ArrowDtype(column.type)))
        frame.attrs = {} if style == Style() else {STYLE: style}
        return frame

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(str(error).replace("The file", self.shown, 1)) from error
        except (UnicodeError, LookupError) as error:
            raise InputError(f"{self.shown} cannot be decoded ({error}). Give its --encoding.") from error
        except MemoryError as error:
            raise InputError(f"{self.shown} does not fit in memory. Pass a part of it.") from error
        except (OSError, ValueError, pa.ArrowException, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{self.shown} cannot be read as a table: {str(error).strip()[:300]}") from error


@contextmanager
def open_table(
    path: Path | str, names: Collection[str], reading: Reading, usual: Usual = NOTHING_USUAL
) -> Iterator[TableFile]:
    """A file, a folder of parts, or "-" for standard input. What can be read only once, as a pipe, is copied first."""
    piped = str(path) == STANDARD_INPUT
    path = Path(path)
    if not piped and not path.exists():
        raise InputError(f"There is no file {path}.")
    shown = "Standard input" if piped else str(path)
    with ExitStack() as stack:
        try:
            if piped or not (path.is_file() or path.is_dir()):
                source = sys.stdin.buffer if piped else stack.enter_context(path.open("rb"))
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "table")
                with path.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
        except OSError as error:
            raise InputError(f"{shown} cannot be read: {error.strerror}.") from error
        yield TableFile(path, shown, names, reading, usual)


def read_labelled(
    path: Path | str, target: str, reading: Reading, others: Collection[str] = (), usual: Usual = NOTHING_USUAL
) -> tuple[pd.DataFrame, pd.Series]:
    """A file's other columns, and its `target` column. It may have the `others` too."""
    with open_table(path, [target, *others], reading, usual) as file:
        table = file.read()
    names = [str(name) for name in table.columns]
    table.columns = names
    found = find_name(target, names)
    if found is None:
        near = difflib.get_close_matches(target, names, 1)
        hint = f"Did you mean {near[0]!r}?" if near else f"Its columns are {some(names)}."
        if not near and reading.header is None:
            hint += " If it has no header, give --no-header, and the target's position: 0 for the first column."
        raise InputError(f"{file.shown} has no target column {target!r}. {hint}")
    if names.count(found) > 1:
        raise InputError(f"{file.shown} has {names.count(found)} columns named {found!r}.")
    labels = table.pop(found)
    return table, labels
