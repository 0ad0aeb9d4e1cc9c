"""The record of a run: every attempt before it is sent, and every answer before it is used."""

import asyncio
import io
import logging
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from vipcop_remote.context import Floats
from vipcop_remote.errors import RunFolderError

FORMAT = 1
_TABLES = f"""
CREATE TABLE IF NOT EXISTS attempts (id INTEGER PRIMARY KEY, tokens INTEGER NOT NULL, state TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS outcomes (key TEXT PRIMARY KEY, round INTEGER, failure TEXT, answer BLOB);
CREATE INDEX IF NOT EXISTS outcomes_by_round ON outcomes (round, key);
CREATE TABLE IF NOT EXISTS uploads (id TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value);
PRAGMA user_version = {FORMAT};
"""


class JournalBusy(RunFolderError):
    """Another search has this journal open."""


class Journal:
    """A SQLite file that one search holds at a time. With no path, a temporary one that vanishes on `close`."""

    def __init__(self, path: Path | None = None) -> None:
        self._borrowed: dict[str, bytes] = {}
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path or "", timeout=0)
        except (OSError, sqlite3.Error) as error:
            raise RunFolderError(f"Cannot write {path}: {getattr(error, 'strerror', error)}.") from error
        try:
            self._prepare(path)
        except BaseException:
            self._db.close()
            raise

    def _prepare(self, path: Path | None) -> None:
        try:
            # The operating system drops the lock when a process dies. A commit to the log survives `kill -9`.
            self._db.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            )
            if self._one("PRAGMA user_version") > FORMAT:
                raise RunFolderError(f"{path} was written by a newer vipcop-remote. Upgrade to open it.")
            self._db.executescript(_TABLES)
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise JournalBusy(f"Another search is using {path and path.parent}.") from error
            raise RunFolderError(f"Cannot open the journal {path}: {error}.") from error

    def close(self) -> None:
        self._db.close()

    def begin(self, tokens: int) -> int:
        """Record an attempt about to be sent. It counts as billed, and as lost, until it is settled."""
        return self._write("INSERT INTO attempts (tokens, state) VALUES (?, 'lost')", tokens) or 0

    def unbilled(self, attempt: int) -> None:
        self._write("DELETE FROM attempts WHERE id = ?", attempt)

    def failed(self, attempt: int) -> None:
        self._write("UPDATE attempts SET state = 'failed' WHERE id = ?", attempt)

    def answered(self, attempt: int, key: str, round_: int | None, answer: Floats) -> None:
        blob = io.BytesIO()
        np.save(blob, answer, allow_pickle=False)
        self._db.execute("UPDATE attempts SET state = 'answered' WHERE id = ?", (attempt,))
        self._write("INSERT OR REPLACE INTO outcomes VALUES (?, ?, NULL, ?)", key, round_, blob.getvalue())

    def gave_up(self, key: str, round_: int, failure: str) -> None:
        """Record that a round went on without this context, so that a replay does too."""
        self._write("INSERT OR IGNORE INTO outcomes VALUES (?, ?, ?, NULL)", key, round_, failure)

    def outcome(self, key: str) -> Floats | str | None:
        """The answer, the reason that a round went without it, or None."""
        found = self._one("SELECT coalesce(answer, failure) FROM outcomes WHERE key = ?", key)
        return _array(found) if isinstance(found, bytes) else found

    def borrow_from(self, other: Path) -> None:
        """Have the answers of another journal to hand, unless it is in use."""
        with suppress(sqlite3.Error), closing(sqlite3.connect(other, timeout=0)) as lender:
            self._borrowed |= lender.execute("SELECT key, answer FROM outcomes WHERE answer IS NOT NULL")

    def borrowed(self, key: str) -> Floats | None:
        return _array(self._borrowed.pop(key)) if key in self._borrowed else None

    def forget_spending(self) -> None:
        """Keep the answers and uploads, and count calls and seconds from zero."""
        self._db.execute("DELETE FROM attempts")
        self.set_fact("seconds", 0)

    def keys_from(self, round_: int) -> set[str]:
        """What the search asked in this round and in later ones."""
        return {key for (key,) in self._db.execute("SELECT key FROM outcomes WHERE round >= ?", (round_,))}

    def attempts(self, state: str = "%") -> int:
        """How many attempts were answered, failed or lost; by default, all three."""
        return self._one("SELECT count(*) FROM attempts WHERE state LIKE ?", state)

    def tokens(self) -> int:
        return self._one("SELECT coalesce(sum(tokens), 0) FROM attempts")

    def remember(self, upload: str) -> None:
        self._write("INSERT OR IGNORE INTO uploads VALUES (?)", upload)

    def forget(self, upload: str) -> None:
        self._write("DELETE FROM uploads WHERE id = ?", upload)

    def uploads(self) -> list[str]:
        return [upload for (upload,) in self._db.execute("SELECT id FROM uploads")]

    def fact(self, name: str) -> Any:
        return self._one("SELECT value FROM facts WHERE name = ?", name)

    def set_fact(self, name: str, value: str | float) -> None:
        self._write("INSERT OR REPLACE INTO facts VALUES (?, ?)", name, value)

    def clear_facts(self) -> None:
        self._write("DELETE FROM facts")

    def freeze(self, name: str, value: str | float) -> Any:
        """The value first given under this name."""
        if self.fact(name) is None:
            self.set_fact(name, value)
        return self.fact(name)

    def _one(self, query: str, *values: object) -> Any:
        row = self._db.execute(query, values).fetchone()
        return row[0] if row else None

    def _write(self, query: str, *values: object) -> int | None:
        try:
            with self._db:
                return self._db.execute(query, values).lastrowid
        except sqlite3.Error as error:
            raise RunFolderError(f"Cannot write to the journal: {error}.") from error


def _array(blob: bytes) -> Floats:
    return np.load(io.BytesIO(blob), allow_pickle=False)


async def journal_when_free(path: Path | None) -> Journal:
    """Open a journal in the cache. Whoever holds it is doing the same work, so waiting gets the answers for nothing."""
    tries = 0
    while True:
        try:
            return Journal(path)
        except JournalBusy as busy:
            if (tries := tries + 1) == 20:
                logging.getLogger("vipcop_remote").warning("%s Waiting for it, since it is doing the same work.", busy)
            await asyncio.sleep(0.1)
