"""The one file in which all of a user's predictions and scorers keep their paid answers.

Many processes use it at once, so nobody holds it for longer than one statement. It is bounded by
size and by age, and what was used longest ago goes first.
"""

import math
import os
import sqlite3
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from vipcop_remote.core.context import Floats
from vipcop_remote.errors import InputError, VipcopWarning
from vipcop_remote.scoring.journal.answers import pack_answer, unpack_answer

T = TypeVar("T")

HOW_TO_GET_A_CACHE = "Set VIPCOP_CACHE_DIR to a folder that can be written."
KEEP_ANSWERS = 7 * 24 * 3600  # seconds after their last use
DEFAULT_MEGABYTES = 1000  # two class probabilities for about 60 million rows
LOCK_PATIENCE = 10.0  # seconds to wait for another process's write, which takes milliseconds

# Writes are not synced. They survive `kill -9`, and what a power cut damages is replaced.
_SETUP = """
PRAGMA auto_vacuum = FULL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS answers (id INTEGER PRIMARY KEY, key TEXT UNIQUE, answer BLOB);
CREATE TABLE IF NOT EXISTS uses (key TEXT PRIMARY KEY, time REAL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS uses_by_time ON uses (time);
CREATE TRIGGER IF NOT EXISTS forget AFTER DELETE ON uses
    BEGIN DELETE FROM answers WHERE key = old.key; END;
"""
_BYTES_IN_USE = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_LOOK_UP = """
SELECT key, answer FROM answers JOIN uses USING (key) WHERE key BETWEEN ? AND ? AND time > ?
"""
_DROP_OLDEST = "DELETE FROM uses WHERE key = (SELECT key FROM uses ORDER BY time LIMIT 1)"
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def most_cache_bytes() -> int:
    """The bound that `VIPCOP_CACHE_MB` sets. At 0, no answer is kept or looked up."""
    setting = os.environ.get("VIPCOP_CACHE_MB") or str(DEFAULT_MEGABYTES)
    with suppress(ValueError):
        if 0 <= float(setting) < math.inf:
            return int(float(setting) * 1e6)
    raise InputError(f"VIPCOP_CACHE_MB must be a number, or 0 to keep nothing, not {setting!r}.")


def warn_of_no_cache(folder: Path) -> None:
    problem = f"Cannot keep answers in {folder}, so asking again would pay again."
    warnings.warn(f"{problem} {HOW_TO_GET_A_CACHE}", VipcopWarning, stacklevel=1)


class AnswerCache:
    """Arrays by key. It never raises: a damaged file is replaced, and an unusable one left alone.

    Args:
        path: The file. It is created by the first `put`.
        most_bytes: Its largest size.
    """

    def __init__(self, path: Path, most_bytes: int) -> None:
        self._path = path
        self._most_bytes = most_bytes
        self._connection: sqlite3.Connection | None = None
        self._is_writable = True

    def get(self, key: str) -> Floats | None:
        """The array, or None if it was never kept, has been dropped, or is damaged."""
        return self._between(key, key).get(key)

    def with_prefix(self, prefix: str) -> dict[str, Floats]:
        """The arrays whose keys start with this."""
        return self._between(prefix, f"{prefix}~")

    def put(self, key: str, answer: Floats) -> None:
        """Keep an array, and drop older ones to make room for it."""
        blob = pack_answer(answer)
        if not self._is_writable or len(blob) > self._most_bytes:
            return
        try:
            self._transact(lambda file: self._insert(file, key, blob))
        except (OSError, sqlite3.Error):
            self._is_writable = False
            warn_of_no_cache(self._path.parent)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _between(self, first_key: str, last_key: str) -> dict[str, Floats]:
        values = (first_key, last_key, time.time() - KEEP_ANSWERS)
        rows = []
        with suppress(OSError, sqlite3.Error):  # a file that is read-only still has its answers
            if self._path.exists():
                rows = self._transact(lambda file: file.execute(_LOOK_UP, values).fetchall())
            if rows:
                self._transact(lambda file: _note_uses(file, [key for key, _ in rows]))
        answers = {key: unpack_answer(blob) for key, blob in rows}
        return {key: answer for key, answer in answers.items() if answer is not None}

    def _insert(self, file: sqlite3.Connection, key: str, blob: bytes) -> None:
        file.execute("DELETE FROM uses WHERE time <= ?", (time.time() - KEEP_ANSWERS,))
        file.execute("INSERT OR REPLACE INTO answers (key, answer) VALUES (?, ?)", (key, blob))
        _note_uses(file, [key])
        while file.execute(_BYTES_IN_USE).fetchall()[0][0] > self._most_bytes:
            if not file.execute(_DROP_OLDEST).rowcount:
                break

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Do the work in one transaction, if need be in a new file."""
        try:
            with self._open() as file:
                return work(file)
        except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite may quote damaged bytes
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
            self.close()  # another process may have replaced the file
            if code in _DAMAGED:
                self._path.unlink(missing_ok=True)
            elif code == sqlite3.SQLITE_BUSY:
                raise
        with self._open() as file:
            return work(file)

    def _open(self) -> sqlite3.Connection:
        if not self._connection:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self._path, timeout=LOCK_PATIENCE)
            self._connection.executescript(_SETUP)
        return self._connection


def _note_uses(file: sqlite3.Connection, keys: list[str]) -> None:
    # The times have a table of their own, since changing a row would write its whole answer again.
    uses = [(key, time.time()) for key in keys]
    file.executemany("INSERT OR REPLACE INTO uses VALUES (?, ?)", uses)
