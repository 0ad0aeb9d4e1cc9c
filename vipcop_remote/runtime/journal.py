"""The record of a run: every attempt before it is sent, and every answer before it is used."""

import asyncio
import copy
import io
import logging
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from vipcop_remote.context import Floats
from vipcop_remote.errors import ModelFailed, RunFolderError, TooLarge

JOURNAL = "journal.sqlite"
FORMAT = 1
MODEL_VERSION = "model_version"
_TABLES = f"""
CREATE TABLE IF NOT EXISTS attempts (
    id INTEGER PRIMARY KEY, part TEXT, tokens INTEGER, state TEXT, seconds REAL DEFAULT 0, bytes INTEGER DEFAULT 0
);
CREATE INDEX IF NOT EXISTS attempts_by_state ON attempts (part, state);
CREATE TABLE IF NOT EXISTS outcomes (
    part TEXT, key TEXT, round INTEGER, failure TEXT, too_large INTEGER, answer BLOB, PRIMARY KEY (key, part)
);
CREATE INDEX IF NOT EXISTS outcomes_by_round ON outcomes (part, round, key);
CREATE TABLE IF NOT EXISTS uploads (part TEXT, id TEXT, PRIMARY KEY (part, id));
CREATE TABLE IF NOT EXISTS facts (part TEXT, name TEXT, value, PRIMARY KEY (part, name));
PRAGMA user_version = {FORMAT};
"""


class JournalBusy(RunFolderError):
    """Another search has this journal open."""


class Journal:
    """A SQLite file that one run holds at a time. With no path, a temporary one that vanishes on `close`.

    In the queries below, ?1 is the name of the part.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._part = ""
        self._borrowed: dict[tuple[str, str], tuple[bytes, str | None]] = {}
        self._turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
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
            if self._db.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise RunFolderError(f"{path} was written by a newer vipcop-remote. Upgrade to open it.")
            self._db.executescript(_TABLES)
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise JournalBusy(f"Another search is using {path and path.parent}.") from error
            raise RunFolderError(f"Cannot open the journal {path}: {error}.") from error

    def close(self) -> None:
        self._db.close()

    def part(self, name: str) -> "Journal":
        """A journal of its own in the same file, for one of several sessions of a run.

        Parts named "family/member" are about the same model, and borrow each other's answers.
        """
        part = copy.copy(self)
        part._part = name
        return part

    def grand_total(self) -> tuple[int, int]:
        """Attempts and tokens over all parts, without borrowed answers, which took no time."""
        return self._db.execute(
            "SELECT count(*), coalesce(sum(tokens), 0) FROM attempts WHERE seconds IS NOT NULL"
        ).fetchone()

    def reset_if_unused(self) -> bool:
        """If no part has paid for or uploaded anything, forget what was frozen, and say so."""
        if self._db.execute("SELECT 1 FROM attempts UNION ALL SELECT 1 FROM uploads").fetchone():
            return False
        self._db.executescript("DELETE FROM facts; DELETE FROM outcomes;")
        return True

    def begin(self, tokens: int) -> int:
        """Record an attempt about to be sent. It counts as billed, and as lost, until it is settled."""
        return self._write("INSERT INTO attempts (part, tokens, state) VALUES (?1, ?2, 'lost')", tokens) or 0

    def unbilled(self, attempt: int) -> None:
        self._write("DELETE FROM attempts WHERE part = ?1 AND id = ?2", attempt)

    def failed(self, attempt: int) -> None:
        self._write("UPDATE attempts SET state = 'failed' WHERE part = ?1 AND id = ?2", attempt)

    def answered(
        self, attempt: int, key: str, round_: int | None, answer: Floats, seconds: float | None, sent: int
    ) -> None:
        blob = io.BytesIO()
        np.save(blob, answer, allow_pickle=False)
        settled = "UPDATE attempts SET state = 'answered', seconds = ?, bytes = ? WHERE id = ?"
        self._db.execute(settled, (seconds, sent, attempt))
        self._write("INSERT OR REPLACE INTO outcomes VALUES (?1, ?2, ?3, NULL, NULL, ?4)", key, round_, blob.getvalue())

    def gave_up(self, key: str, round_: int, failure: Exception) -> None:
        """Record that a round went on without this context, so that a replay does too."""
        values = (key, round_, str(failure), isinstance(failure, TooLarge))
        self._write("INSERT OR IGNORE INTO outcomes VALUES (?1, ?2, ?3, ?4, ?5, NULL)", *values)

    def outcome(self, key: str) -> Floats | ModelFailed | None:
        """The answer, the failure that a round went on without, or None."""
        query = "SELECT answer, failure, too_large FROM outcomes WHERE part = ?1 AND key = ?2"
        for answer, failure, too_large in self._read(query, key):
            return _array(answer) if answer else (TooLarge if too_large else ModelFailed)(failure)
        return None

    def keys_from(self, round_: int) -> set[str]:
        """What the search asked in this round and in later ones."""
        return {key for (key,) in self._read("SELECT key FROM outcomes WHERE part = ?1 AND round >= ?2", round_)}

    def borrow_from(self, other: Path) -> None:
        """Have the answers of another journal to hand, unless it is in use."""
        query = """SELECT outcomes.part, key, answer, value FROM outcomes
            LEFT JOIN facts ON facts.part = outcomes.part AND name = ? WHERE answer IS NOT NULL"""
        with suppress(sqlite3.Error), closing(sqlite3.connect(other, timeout=0)) as lender:
            found = lender.execute(query, [MODEL_VERSION])
            self._borrowed |= {(part, key): (answer, version) for part, key, answer, version in found}

    def borrowed(self, key: str) -> Floats | None:
        query = "SELECT answer FROM outcomes WHERE part != ?1 AND key = ?2 AND part LIKE ?3 AND answer IS NOT NULL"
        found = self._read(query, key, f"{self._family}/%")
        blob, version = (found[0][0], None) if found else self._borrowed.pop((self._part, key), (None, None))
        return _array(blob) if blob and (not version or self.hold_to(version) == version) else None

    def turn(self, key: str) -> asyncio.Lock:
        """Held while a question is out, so that another part of the family waits and borrows the answer."""
        return self._turns.setdefault((self._family, key), asyncio.Lock())

    @property
    def _family(self) -> str:
        return self._part.partition("/")[0]

    def attempts(self, state: str | None = None) -> int:
        """How many attempts were answered, failed or lost; by default, all three."""
        if state is None:
            return self._read("SELECT count(*) FROM attempts WHERE part = ?1")[0][0]
        return self._read("SELECT count(*) FROM attempts WHERE part = ?1 AND state = ?2", state)[0][0]

    def totals(self) -> tuple[int, float, int]:
        """The tokens of all attempts, and the seconds on the wire and bytes sent of those answered."""
        query = "SELECT total(tokens), total(seconds), total(bytes) FROM attempts WHERE part = ?1"
        tokens, seconds, sent = self._read(query)[0]
        return int(tokens), seconds, int(sent)

    def has_answers(self) -> bool:
        return bool(self._read("SELECT 1 FROM outcomes WHERE part = ?1 AND answer IS NOT NULL LIMIT 1"))

    def hold_to(self, version: str) -> str:
        """The model version that the family's answers come from, which is this one if they are its first."""
        return self.part(self._family).freeze(MODEL_VERSION, version)

    def remember(self, upload: str) -> None:
        self._write("INSERT OR IGNORE INTO uploads VALUES (?1, ?2)", upload)

    def forget(self, upload: str) -> None:
        self._write("DELETE FROM uploads WHERE part = ?1 AND id = ?2", upload)

    def uploads(self) -> list[str]:
        return [upload for (upload,) in self._read("SELECT id FROM uploads WHERE part = ?1")]

    def fact(self, name: str) -> Any:
        found = self._read("SELECT value FROM facts WHERE part = ?1 AND name = ?2", name)
        return found[0][0] if found else None

    def set_fact(self, name: str, value: str | float | None) -> None:
        self._write("INSERT OR REPLACE INTO facts VALUES (?1, ?2, ?3)", name, value)

    def freeze(self, name: str, value: str | float) -> Any:
        """The value first given under this name."""
        if self.fact(name) is None:
            self.set_fact(name, value)
        return self.fact(name)

    def _read(self, query: str, *values: object) -> list[Any]:
        return self._db.execute(query, (self._part, *values)).fetchall()

    def _write(self, query: str, *values: object) -> int | None:
        try:
            with self._db:
                return self._db.execute(query, (self._part, *values)).lastrowid
        except sqlite3.Error as error:
            raise RunFolderError(f"Cannot write to the journal: {error}.") from error


def _array(blob: bytes) -> Floats:
    return np.load(io.BytesIO(blob), allow_pickle=False)


J = TypeVar("J", bound=Journal)


async def when_free(kind: type[J], path: Path | None) -> J:
    """Open a journal in the cache. Whoever holds it is doing the same work, so waiting gets the answers for nothing."""
    tries = 0
    while True:
        try:
            return kind(path)
        except JournalBusy as busy:
            if (tries := tries + 1) == 20:
                logging.getLogger("vipcop_remote").warning("%s Waiting for it, since it is doing the same work.", busy)
            await asyncio.sleep(0.1)
