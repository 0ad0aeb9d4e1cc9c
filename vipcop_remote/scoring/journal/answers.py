"""The journal's answers, by request key, and the model version that they come from."""

import asyncio
import copy
import io
import zlib
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.errors import ModelFailed, TooLarge
from vipcop_remote.scoring.journal.database import JournalDamaged, Part, Statement, read_closed_file

MODEL_VERSION = "model_version"  # its name in the table of facts
_CHECKSUM_BYTES = 4


class AnswerStore:
    """What each request came to: an answer, or a failure that a search went on without.

    A part can also borrow an answer that was paid for elsewhere: by another part of its family, or
    by the same run at a larger budget.
    """

    def __init__(self, part: Part) -> None:
        self._part = part
        # All the parts of a file share these two. Their keys are a part's name and a request key.
        self._borrowable: dict[tuple[str, str], tuple[bytes, str | None]] = {}
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    def in_part(self, part: Part) -> Self:
        """The store of another part of the same file."""
        store = copy.copy(self)
        store._part = part
        return store

    def get(self, key: str) -> Floats | ModelFailed | None:
        """The recorded answer or failure, or None if there is neither."""
        query = "SELECT answer, failure, too_large FROM outcomes WHERE part = ?1 AND key = ?2"
        rows = self._part.read(query, key)
        if not rows:
            return None
        blob, failure, too_large = rows[0]
        if not blob:
            return TooLarge(failure) if too_large else ModelFailed(failure)
        answer = unpack_answer(blob)
        if answer is None:
            raise JournalDamaged(self._part.database.path)
        return answer

    def with_prefix(self, prefix: str) -> dict[str, Floats]:
        """The answers whose keys begin with `prefix`, by key."""
        query = "SELECT key FROM outcomes WHERE key >= ?2 AND key < ?2 || '~' AND +part = ?1"
        found = {key: self.get(key) for (key,) in self._part.read(query, prefix)}
        return {key: answer for key, answer in found.items() if isinstance(answer, np.ndarray)}

    def has_any(self) -> bool:
        """Whether the model has answered at least once. Failures do not count."""
        query = "SELECT 1 FROM outcomes WHERE part = ?1 AND answer IS NOT NULL LIMIT 1"
        return bool(self._part.read(query))

    def keys_from(self, round_number: int) -> set[str]:
        """The keys of what a search asked in this round and in later ones."""
        query = "SELECT key FROM outcomes WHERE part = ?1 AND round >= ?2"
        return {key for (key,) in self._part.read(query, round_number)}

    def add(self, key: str, round_number: int | None, answer: Floats) -> None:
        """Record an answer that was put together from others, and so has no attempt."""
        self._part.database.write(self.add_statement(key, round_number, answer))

    def add_statement(self, key: str, round_number: int | None, answer: Floats) -> Statement:
        query = "INSERT OR REPLACE INTO outcomes VALUES (?1, ?2, ?3, NULL, NULL, ?4)"
        return self._part.statement(query, key, round_number, pack_answer(answer))

    def add_failure(self, key: str, round_number: int, failure: Exception) -> None:
        """Record that a round went on without this answer, so that a replay does too."""
        query = "INSERT OR IGNORE INTO outcomes VALUES (?1, ?2, ?3, ?4, ?5, NULL)"
        self._part.write(query, key, round_number, str(failure), isinstance(failure, TooLarge))

    def close_epoch_statement(self) -> Statement:
        """Frees the round numbers for another search. The answers stay, and cost it nothing."""
        return self._part.statement("UPDATE outcomes SET round = NULL WHERE part = ?1")

    def clear(self) -> None:
        """Forget every answer and failure. Their attempts still count against the budget."""
        self._part.write("DELETE FROM outcomes WHERE part = ?1")

    def clear_if_all_refused(self) -> None:
        """Ask again a model that has refused every context, since it may have been mended."""
        query = "SELECT 1 FROM outcomes WHERE part = ?1 AND NOT too_large LIMIT 1"
        if not self.has_any() and self._part.read(query):
            self.clear()

    # Borrowing

    def borrow_from(self, other_journal: Path) -> None:
        """Make the answers of another journal available to `borrow`, unless it is in use."""
        query = """SELECT outcomes.part, key, answer, value FROM outcomes
            LEFT JOIN facts ON facts.part = outcomes.part AND name = ? WHERE answer IS NOT NULL"""
        for part, key, blob, version in read_closed_file(other_journal, query, MODEL_VERSION):
            self._borrowable[part, key] = (blob, version)

    def borrow(self, key: str) -> Floats | None:
        """An answer that was paid for elsewhere, if there is one from the same model version."""
        query = """SELECT answer FROM outcomes
            WHERE part != ?1 AND key = ?2 AND part LIKE ?3 AND answer IS NOT NULL"""
        in_family = self._part.read(query, key, f"{self._part.family.name}/%")
        if in_family:
            return unpack_answer(in_family[0][0])
        blob, version = self._borrowable.pop((self._part.name, key), (None, None))
        if not blob:
            return None
        if version and self.pin_version(version) != version:
            return None
        return unpack_answer(blob)

    def lock(self, key: str) -> asyncio.Lock:
        """Held while a request is in flight, so that the rest of the family waits and borrows."""
        return self._locks.setdefault((self._part.family.name, key), asyncio.Lock())

    # The model version

    def version(self) -> str | None:
        """The model version that the family's answers come from, if the service names one."""
        return self._part.family.read_fact(MODEL_VERSION)

    def required_version(self) -> str | None:
        """The model version that any new answer must come from. None allows any."""
        return self.version()

    def pin_version(self, version: str) -> str:
        """Record the version of the first answer, and return the recorded one from then on."""
        recorded = self.version()
        if recorded is not None:
            return recorded
        self._part.database.write(self._part.family.fact_statement(MODEL_VERSION, version))
        return version

    def set_aside(self, key: str, version: str, answer: Floats) -> None:
        """Take an answer from another model version. A run drops it, and a cache keeps it."""


def recorded_versions(path: Path) -> dict[str, str]:
    """The model version of each family of parts, in a journal that is not open."""
    query = "SELECT part, value FROM facts WHERE name = ?"
    return dict(read_closed_file(path, query, MODEL_VERSION))


def pack_answer(answer: Floats) -> bytes:
    """An answer in NumPy's format, then a checksum: SQLite does not notice changed bytes."""
    file = io.BytesIO()
    np.save(file, answer, allow_pickle=False)
    return file.getvalue() + _checksum(file.getvalue())


def unpack_answer(blob: bytes) -> Floats | None:
    """The answer, or None if it is damaged."""
    array = blob[:-_CHECKSUM_BYTES]
    if _checksum(array) == blob[-_CHECKSUM_BYTES:]:
        return np.load(io.BytesIO(array), allow_pickle=False)
    # Answers in a run folder of format 1 or 2 have no checksum, so nothing follows the array.
    file = io.BytesIO(blob)
    try:
        answer = np.load(file, allow_pickle=False)
    except Exception:  # a garbled header fails in NumPy, in the tokenizer or in the parser
        return None
    return None if file.read() else answer


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)
