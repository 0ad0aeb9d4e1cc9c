"""The record of a run: every attempt before it is sent, and every answer before it is used."""

import asyncio
import copy
import io
import logging
import sqlite3
import zlib
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.errors import ModelFailed, TooLarge
from vipcop_remote.scoring.database import Database, JournalBusy, JournalDamaged

JOURNAL = "journal.sqlite"
MODEL_VERSION = "model_version"
_CHECKSUM_BYTES = 4


class Journal:
    """A SQLite file that one run holds at a time. With no path, a temporary one that vanishes on `close`.

    In the queries below, ?1 is the name of the part.
    """

    _database_type = Database

    def __init__(self, path: Path | None = None) -> None:
        self._part = ""
        self._borrowed: dict[tuple[str, str], tuple[bytes, str | None]] = {}
        self._turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._db = self._database_type(path)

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
        return self._db.read("SELECT count(*), coalesce(sum(tokens), 0) FROM attempts WHERE seconds IS NOT NULL")[0]

    def is_blank(self) -> bool:
        """Whether nothing was ever recorded, in any part."""
        return not self._db.read("SELECT 1 FROM facts UNION ALL SELECT 1 FROM attempts LIMIT 1")

    def is_unused(self) -> bool:
        """Whether no part has paid for or uploaded anything."""
        return not self._db.read("SELECT 1 FROM attempts UNION ALL SELECT 1 FROM uploads LIMIT 1")

    def start_afresh(self) -> None:
        """Forget what an unused journal had frozen. It is not blank afterwards, so that its loss can be noticed."""
        self._db.write(
            ("DELETE FROM facts", ()),
            ("DELETE FROM outcomes", ()),
            ("INSERT INTO facts VALUES ('', 'started', 1)", ()),
        )

    def begin(self, tokens: int) -> int:
        """Record an attempt about to be sent. It counts as billed, and as lost, until it is settled."""
        return self._write("INSERT INTO attempts (part, tokens, state) VALUES (?1, ?2, 'lost')", tokens)

    def unbilled(self, attempt: int) -> None:
        self._write("DELETE FROM attempts WHERE part = ?1 AND id = ?2", attempt)

    def failed(self, attempt: int) -> None:
        self._write("UPDATE attempts SET state = 'failed' WHERE part = ?1 AND id = ?2", attempt)

    def answered(
        self, attempt: int, key: str, round_: int | None, answer: Floats, seconds: float | None, sent: int
    ) -> None:
        settled = "UPDATE attempts SET state = 'answered', seconds = ?, bytes = ? WHERE id = ?"
        stored = "INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?, NULL, NULL, ?)"
        self._db.write((settled, (seconds, sent, attempt)), (stored, (self._part, key, round_, packed(answer))))

    def set_aside(self, key: str, version: str, answer: Floats) -> None:
        """An answer from another model version than the one held. A run has no use for it, though a cache has."""

    def gave_up(self, key: str, round_: int, failure: Exception) -> None:
        """Record that a round went on without this context, so that a replay does too."""
        values = (key, round_, str(failure), isinstance(failure, TooLarge))
        self._write("INSERT OR IGNORE INTO outcomes VALUES (?1, ?2, ?3, ?4, ?5, NULL)", *values)

    def outcome(self, key: str) -> Floats | ModelFailed | None:
        """The answer, the failure that a round went on without, or None."""
        query = "SELECT answer, failure, too_large FROM outcomes WHERE part = ?1 AND key = ?2"
        for answer, failure, too_large in self._read(query, key):
            if not answer:
                return (TooLarge if too_large else ModelFailed)(failure)
            array = _unpacked(answer)
            if array is None:
                raise JournalDamaged(self._db.path)
            return array
        return None

    def forget_early_refusals(self) -> None:
        """A model that has refused every context so far may have been mended since, so it is asked again."""
        if not self.has_answers() and self._read("SELECT 1 FROM outcomes WHERE part = ?1 AND NOT too_large LIMIT 1"):
            self.forget_answers()

    def forget_answers(self) -> None:
        """The attempts still count against the budget."""
        self._write("DELETE FROM outcomes WHERE part = ?1")

    def keys_from(self, round_: int) -> set[str]:
        """What the search asked in this round and in later ones."""
        return {key for (key,) in self._read("SELECT key FROM outcomes WHERE part = ?1 AND round >= ?2", round_)}

    def borrow_from(self, other: Path) -> None:
        """Have the answers of another journal to hand, unless it is in use."""
        query = """SELECT outcomes.part, key, answer, value FROM outcomes
            LEFT JOIN facts ON facts.part = outcomes.part AND name = ? WHERE answer IS NOT NULL"""
        for part, key, answer, version in _peek(other, query, MODEL_VERSION):
            self._borrowed[part, key] = answer, version

    def borrowed(self, key: str) -> Floats | None:
        query = "SELECT answer FROM outcomes WHERE part != ?1 AND key = ?2 AND part LIKE ?3 AND answer IS NOT NULL"
        found = self._read(query, key, f"{self._family}/%")
        blob, version = (found[0][0], None) if found else self._borrowed.pop((self._part, key), (None, None))
        if not blob or (version and self.hold_to(version) != version):
            return None
        return _unpacked(blob)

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

    def held_version(self) -> str | None:
        """The model version that any new answer must come from."""
        return self.part(self._family).fact(MODEL_VERSION)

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
        return self._db.read(query, (self._part, *values))

    def _write(self, query: str, *values: object) -> int:
        return self._db.write((query, (self._part, *values)))


def packed(answer: Floats) -> bytes:
    """An answer in NumPy's format, and then a checksum, since SQLite does not notice changed bytes."""
    file = io.BytesIO()
    np.save(file, answer, allow_pickle=False)
    return file.getvalue() + _checksum(file.getvalue())


def _unpacked(blob: bytes) -> Floats | None:
    """None if it is damaged. Answers in a run folder of format 1 or 2 have no checksum."""
    array, checksum = blob[:-_CHECKSUM_BYTES], blob[-_CHECKSUM_BYTES:]
    if _checksum(array) == checksum:
        return np.load(io.BytesIO(array), allow_pickle=False)
    file = io.BytesIO(blob)
    try:
        answer = np.load(file, allow_pickle=False)
    except Exception:  # a garbled header fails in NumPy, in the tokenizer or in the parser
        return None
    return None if file.read() else answer


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)


def recorded_versions(path: Path) -> dict[str, str]:
    """The model version of each family of parts, in a journal that is not open."""
    return dict(_peek(path, "SELECT part, value FROM facts WHERE name = ?", MODEL_VERSION))


def _peek(path: Path, query: str, *values: object) -> list[Any]:
    """No rows if the journal is missing, damaged or in use."""
    with suppress(OSError, UnicodeDecodeError, sqlite3.Error):
        if path.exists():
            with closing(sqlite3.connect(path, timeout=0)) as other:
                return other.execute(query, values).fetchall()
    return []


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
