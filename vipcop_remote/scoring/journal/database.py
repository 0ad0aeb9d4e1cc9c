"""The SQLite file under a journal, and the parts that it is divided into."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vipcop_remote.errors import RunFolderError

FORMAT = 1
_TABLES = f"""
CREATE TABLE IF NOT EXISTS attempts (
    id INTEGER PRIMARY KEY, part TEXT, tokens INTEGER, state TEXT,
    seconds REAL DEFAULT 0, bytes INTEGER DEFAULT 0
);
CREATE INDEX IF NOT EXISTS attempts_by_state ON attempts (part, state);
CREATE TABLE IF NOT EXISTS outcomes (
    part TEXT, key TEXT, round INTEGER, failure TEXT, too_large INTEGER, answer BLOB,
    PRIMARY KEY (key, part)
);
CREATE INDEX IF NOT EXISTS outcomes_by_round ON outcomes (part, round, key);
CREATE TABLE IF NOT EXISTS contexts (
    part TEXT, key TEXT, row_positions BLOB, column_positions BLOB, queries_id TEXT,
    is_history INTEGER, PRIMARY KEY (key, part)
);
CREATE TABLE IF NOT EXISTS queries (id TEXT PRIMARY KEY, positions BLOB);
CREATE TABLE IF NOT EXISTS uploads (part TEXT, id TEXT, PRIMARY KEY (part, id));
CREATE TABLE IF NOT EXISTS receipts (
    part TEXT, key TEXT, receipt TEXT, attempt INTEGER, PRIMARY KEY (part, key)
);
-- SQLite gives a deleted attempt's id to the next one.
CREATE TRIGGER IF NOT EXISTS receipts_outlive_attempts AFTER DELETE ON attempts BEGIN
    UPDATE receipts SET attempt = NULL WHERE attempt = old.id;
END;
CREATE TABLE IF NOT EXISTS facts (part TEXT, name TEXT, value, PRIMARY KEY (part, name));
PRAGMA user_version = {FORMAT};
"""
# The operating system drops the lock when a process dies. A commit to the log survives `kill -9`.
_SETTINGS = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
"""

Statement = tuple[str, Sequence[object]]
"""SQL, and the values of its parameters."""


class JournalBusy(RunFolderError):
    """Another search has this journal open."""


class JournalDamaged(RunFolderError):
    """The file no longer holds what was written to it."""

    def __init__(self, path: Path | None) -> None:
        problem = f"The journal {path} is damaged, so its answers cannot be trusted."
        super().__init__(f"{problem} Use a new run folder.")


class Database:
    """A SQLite file that one process holds at a time. Every fault is a `RunFolderError`.

    With no path, it is a temporary file that vanishes on `close`.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(path or "", timeout=0)
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", error)
            raise RunFolderError(f"Cannot write {path}: {cause}.") from error
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def read(self, query: str, values: Sequence[object] = ()) -> list[Any]:
        try:
            return self._connection.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise self._explained("read", error) from error

    def write(self, *statements: Statement) -> int:
        """Run the statements in one transaction, and return the id of the last inserted row."""
        try:
            with self._connection:
                cursors = [self._connection.execute(*statement) for statement in statements]
        except sqlite3.Error as error:
            raise self._explained("write", error) from error
        return cursors[-1].lastrowid or 0

    def close(self) -> None:
        self._connection.close()

    def _prepare(self) -> None:
        try:
            self._connection.executescript(_SETTINGS)
            if self.read("PRAGMA user_version")[0][0] > FORMAT:
                problem = f"{self.path} was written by a newer vipcop-remote."
                raise RunFolderError(f"{problem} Upgrade to open it.")
            if self.read("PRAGMA quick_check(1)") != [("ok",)]:
                raise JournalDamaged(self.path)
            self._connection.executescript(_TABLES)
        except sqlite3.Error as error:
            raise self._explained("open", error) from error
        except UnicodeDecodeError as error:  # SQLite's message quotes the damaged bytes
            raise JournalDamaged(self.path) from error

    def _explained(self, action: str, error: sqlite3.Error) -> RunFolderError:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_BUSY:
            return JournalBusy(f"Another search is using {self.path and self.path.parent}.")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return JournalDamaged(self.path)
        where = self.path or "in the temporary folder"
        problem = f"Cannot {action} the journal {where}: {error}."
        return RunFolderError(f"{problem} Is the disk full or read-only?")


@dataclass(frozen=True)
class Part:
    """The rows of a database that belong to one session. In its queries, ?1 is the part's name.

    Parts that are named "family/member" hold answers of the same model.
    """

    database: Database
    name: str = ""

    @property
    def family(self) -> "Part":
        return Part(self.database, self.name.partition("/")[0])

    def read(self, query: str, *values: object) -> list[Any]:
        return self.database.read(query, (self.name, *values))

    def write(self, query: str, *values: object) -> int:
        return self.database.write(self.statement(query, *values))

    def statement(self, query: str, *values: object) -> Statement:
        return query, (self.name, *values)

    def read_fact(self, name: str) -> Any:
        rows = self.read("SELECT value FROM facts WHERE part = ?1 AND name = ?2", name)
        return rows[0][0] if rows else None

    def fact_statement(self, name: str, value: object) -> Statement:
        return self.statement("INSERT OR REPLACE INTO facts VALUES (?1, ?2, ?3)", name, value)


def read_closed_file(path: Path, query: str, *values: object) -> list[Any]:
    """Query a journal without holding it. No rows if it is missing, damaged or in use."""
    with suppress(OSError, UnicodeDecodeError, sqlite3.Error):
        if path.exists():
            with closing(sqlite3.connect(path, timeout=0)) as connection:
                return connection.execute(query, values).fetchall()
    return []


def discard(path: Path) -> None:
    """Delete a damaged file, with the log that SQLite keeps beside it."""
    try:
        path.unlink(missing_ok=True)
        path.with_name(f"{path.name}-wal").unlink(missing_ok=True)
    except OSError as error:
        raise RunFolderError(f"Cannot replace the damaged {path}: {error.strerror}.") from error
