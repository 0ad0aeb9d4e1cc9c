"""Table files, whole or in batches. Text stays text here: `schema` decides what is a number."""

import difflib
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from vipcop_remote.data.delimited import SEPARATOR, delimited
from vipcop_remote.data.frames import find_name, from_arrow, some
from vipcop_remote.data.limits import require_shape, require_within
from vipcop_remote.data.workbooks import workbook
from vipcop_remote.errors import InputError
from vipcop_remote.spelling import STYLE, Style, decimal_mark

STANDARD_INPUT = "-"
_PARQUET, _GZIP, _EXCEL = b"PAR1", b"\x1f\x8b", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Reading:
    """What a user can say to settle how a file is read."""

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    day_first: bool | None = None


class TableFile:
    """A file, known by its first bytes. `names` are columns that it should have, which is how its header is found."""

    def __init__(self, path: Path, shown: str, names: Collection[str], reading: Reading) -> None:
        self._path, self.shown, self._names, self._reading = path, shown, names, reading
        require_within(shown, "bytes", path.stat().st_size)
        with path.open("rb") as file:
            self._start = file.read(4)
        self._is_parquet = self._start == _PARQUET or path.suffix.lower() in (".parquet", ".pq")
        self._style = Style(reading.decimal, reading.day_first)
        if self._start in _EXCEL:
            require_within(shown, "bytes of Excel", path.stat().st_size)

    def read(self) -> pd.DataFrame:
        pieces, rows = [], 0
        with self._explained():
            if self._is_parquet:
                about = pq.read_metadata(self._path)
                require_shape(self.shown, about.num_rows, about.num_columns)
                return self._frame(pq.read_table(self._path))
            for piece in self._pieces():
                require_shape(self.shown, rows := rows + len(piece), piece.num_columns)
                pieces.append(piece)
            return self._frame(pa.concat_tables(pieces))

    def batches(self, rows: int) -> Iterator[pd.DataFrame]:
        """Frames of this many rows, but for the last. There is at least one. Only the named columns are kept."""
        held, given = [], False
        with self._explained():
            for piece in self._pieces():
                found = filter(None, (find_name(name, piece.column_names) for name in self._names))
                wanted = {*found} if self._names else {*piece.column_names}
                held.append(piece.select([at for at, name in enumerate(piece.column_names) if name in wanted] or [0]))
                while sum(map(len, held)) >= rows:
                    whole, given = pa.concat_tables(held), True
                    yield self._frame(whole[:rows])
                    held = [whole[rows:]]
            if any(map(len, held)) or not given:
                yield self._frame(pa.concat_tables(held))

    def _pieces(self) -> Iterator[pa.Table]:
        """At least one, if only for the columns."""
        if self._is_parquet:
            with pq.ParquetFile(self._path, buffer_size=1 << 16, pre_buffer=False) as file:
                yield file.schema_arrow.empty_table()
                size = max(100, 2_000_000 // max(1, file.metadata.num_columns))
                yield from (pa.Table.from_batches([batch]) for batch in file.iter_batches(size))
        elif self._start in _EXCEL:
            yield workbook(self._path, self._names, self._reading.sheet, self._reading.decimal)
        else:
            compression = "gzip" if self._start.startswith(_GZIP) else None
            yield from delimited(self._path, compression, self._names, self._reading.encoding)

    def _frame(self, table: pa.Table) -> pd.DataFrame:
        if self._is_parquet:
            frame = from_arrow(table)
            frame.attrs = {} if self._style == Style() else {STYLE: self._style}
            return frame.reset_index() if frame.index.name in self._names else frame
        frame = table.to_pandas(types_mapper=pd.ArrowDtype)
        separator = (table.schema.metadata or {}).get(SEPARATOR, b"").decode()
        self._style = replace(self._style, decimal=self._style.decimal or decimal_mark(frame, separator))
        frame.attrs = {STYLE: self._style}
        return frame

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(str(error).replace("The file", self.shown, 1)) from error
        except (UnicodeError, LookupError) as error:
            raise InputError(f"{self.shown} cannot be decoded ({error}). Give its --encoding.") from error
        except (OSError, ValueError, pa.ArrowException) as error:
            raise InputError(f"{self.shown} cannot be read as a table: {str(error).strip()[:300]}") from error


@contextmanager
def open_table(path: Path | str, names: Collection[str], reading: Reading) -> Iterator[TableFile]:
    """A file, or "-" for standard input. What can be read only once, such as a pipe, is copied first."""
    piped, path = str(path) == STANDARD_INPUT, Path(path)
    if not piped and (not path.exists() or path.is_dir()):
        raise InputError(f"{path} is a folder, not a table." if path.exists() else f"There is no file {path}.")
    with ExitStack() as stack:
        shown = "Standard input" if piped else str(path)
        try:
            if piped or not path.is_file():
                source = sys.stdin.buffer if piped else stack.enter_context(path.open("rb"))
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "table")
                with path.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
            table = TableFile(path, shown, names, reading)
        except OSError as error:
            raise InputError(f"{shown} cannot be read: {error.strerror}.") from error
        yield table


def read_labelled(
    path: Path | str, target: str, reading: Reading, others: Collection[str] = ()
) -> tuple[pd.DataFrame, pd.Series]:
    """A file's other columns, and its `target` column. It may have the `others` too."""
    with open_table(path, [target, *others], reading) as file:
        table = file.read()
    names = table.columns = [str(name) for name in table.columns]
    if (found := find_name(target, names)) is None:
        near = difflib.get_close_matches(target, names, 1)
        hint = f"Did you mean {near[0]!r}?" if near else f"Its columns are {some(names)}."
        raise InputError(f"{file.shown} has no target column {target!r}. {hint}")
    if names.count(found) > 1:
        raise InputError(f"{file.shown} has {names.count(found)} columns named {found!r}.")
    labels = table.pop(found)
    return table, labels
