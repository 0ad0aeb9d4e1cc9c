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
from vipcop_remote.data.io.conventions import NO_CONVENTIONS, Conventions, Reading as Reading
from vipcop_remote.data.io.delimited import Delimited
from vipcop_remote.data.io.file_types import TextFile, format_of
from vipcop_remote.data.io.grids import empty_rows
from vipcop_remote.data.io.headers import HeaderSearch
from vipcop_remote.data.io.json_lines import json_lines
from vipcop_remote.data.io.workbooks import Sheet
from vipcop_remote.data.limits import require_shape, require_within
from vipcop_remote.errors import InputError

STANDARD_INPUT = "-"


class TableFile:
    """A table in any format. `names` are columns that it should have, which mark its header."""

    def __init__(self, path: Path, shown: str, names: Collection[str], reading: Reading, training: Conventions) -> None:
        self.shown = shown
        self.lacks_header = False
        self._path = path
        self._names = names
        self._reading = reading
        self._training = training
        self._decimal = reading.decimal
        with self._with_clear_errors():
            require_within("The file", "bytes", path.stat().st_size)
            self._format = format_of(path)
            is_columnar = self._format in ("parquet", "feather")
            self._columnar = Columnar(path, self._format, names) if is_columnar else None

    def read(self) -> pd.DataFrame:
        pieces = []
        rows = 0
        with self._with_clear_errors():
            if self._columnar:
                require_shape("The file", *self._columnar.shape)
            for piece in self._pieces():
                rows += len(piece)
                require_shape("The file", rows, piece.num_columns)
                pieces.append(piece)
            return self._frame(pa.concat_tables(pieces))

    def batches(self, rows: int, every_column: bool = False) -> Iterator[pd.DataFrame]:
        """Frames of the named columns and this many rows, but for the last. There is at least one.

        A frame's index is True for the rows that are empty in every column, named or not.
        """
        held = []
        any_given = False
        with self._with_clear_errors():
            for piece in self._pieces():
                names = piece.column_names
                wanted = {find_name(name, names) for name in self._names}
                positions = [at for at, name in enumerate(names) if every_column or name in wanted]
                kept = piece.select(positions or [0])
                held.append(kept.append_column("is empty", pa.array(empty_rows(piece))))
                while sum(map(len, held)) >= rows:
                    whole = pa.concat_tables(held)
                    yield self._frame_indexed_by_emptiness(whole[:rows])
                    held = [whole[rows:]]
                    any_given = True
            if any(map(len, held)) or not any_given:
                yield self._frame_indexed_by_emptiness(pa.concat_tables(held))

    def _pieces(self) -> Iterator[pa.Table]:
        """The table in pieces of any length. There is at least one, if only for the columns."""
        search = HeaderSearch(
            self._names,
            present=self._reading.header,
            usually_absent=self._training.options.header is False,
            by_position=self._training.by_position,
        )
        if self._columnar:
            yield from self._columnar.pieces()
        elif self._format == "workbook":
            sheet = Sheet(self._path, search, self._reading.sheet)
            self.lacks_header = not sheet.has_header
            self._settle_decimal(sheet.first_text())
            table = sheet.read(self._decimal)
            self._settle_decimal(table)
            yield table
        elif self._format == "json lines":
            self._decimal = "."
            yield from json_lines(self._text())
        else:
            file = Delimited(self._text(), search)
            self.lacks_header = not file.has_header
            rows = 0
            for piece in file.pieces():
                if len(piece) and not rows:
                    self._settle_decimal(piece, file.separator)
                rows += len(piece)
                yield piece

    def _text(self) -> TextFile:
        return TextFile.of(self._path, self._reading.encoding, self._training.options.encoding)

    def _settle_decimal(self, table: pa.Table, separator: str | None = None) -> None:
        self._decimal = self._decimal or self._training.decimal_mark(table, separator)

    def _frame_indexed_by_emptiness(self, table: pa.Table) -> pd.DataFrame:
        last = table.num_columns - 1
        return self._frame(table.remove_column(last)).set_axis(table[last].to_numpy())

    def _frame(self, table: pa.Table) -> pd.DataFrame:
        stated = self._reading.day_first
        style = Style(self._decimal, self._training.day_first if stated is None else stated)
        frame = from_arrow(table) if self._columnar else table.to_pandas(types_mapper=pd.ArrowDtype)
        # Labels with a style are text from a file, where "7" may mean the number.
        frame.attrs = {} if self._columnar and style == Style() else {STYLE: style}
        return frame

    @contextmanager
    def _with_clear_errors(self) -> Iterator[None]:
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
    path: Path | str, names: Collection[str], reading: Reading, training: Conventions = NO_CONVENTIONS
) -> Iterator[TableFile]:
    """Open a file, a folder of parts, or "-" for standard input. A pipe is copied first."""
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
        yield TableFile(path, shown, names, reading, training)


def read_labelled(
    path: Path | str,
    target: str,
    reading: Reading,
    others: Collection[str] = (),
    training: Conventions = NO_CONVENTIONS,
) -> tuple[pd.DataFrame, pd.Series]:
    """Read a file as X and y. `others` are further columns that help to find its header."""
    with open_table(path, [target, *others], reading, training) as file:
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
