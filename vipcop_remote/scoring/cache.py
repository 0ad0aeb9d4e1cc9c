"""The user's cache folder, and the journals that predictions and scorers keep there.

Each piece of remote work has a journal file while it runs. That makes the same work elsewhere wait,
and lists the uploads that a crash would leave. Its answers also go to the one `AnswerCache`, so the
file is deleted when the work ends.

No work depends on the cache: a damaged file is replaced, and an unwritable one gives a warning.
"""

import functools
import os
import sqlite3
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from vipcop_remote.core.context import Floats
from vipcop_remote.errors import ModelFailed, RunFolderError
from vipcop_remote.scoring.answer_cache import (
    HOW_TO_GET_A_CACHE as HOW_TO_GET_A_CACHE,
    KEEP_ANSWERS,
    AnswerCache,
    most_cache_bytes,
    warn_of_no_cache,
)
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.journal.answers import MODEL_VERSION, AnswerStore
from vipcop_remote.scoring.journal.database import (
    Database,
    JournalBusy,
    JournalDamaged,
    Part,
    Statement,
    discard,
)
from vipcop_remote.scoring.tracker import Clock

HOUR = 3600


def cache_folder(*parts: str) -> Path:
    """A path in the cache folder: `VIPCOP_CACHE_DIR`, or else the platform's."""
    return Path(os.environ.get("VIPCOP_CACHE_DIR") or user_cache_path("vipcop-remote"), *parts)


def can_write(folder: Path) -> bool:
    """Whether a file can be written in this folder, which is created if need be."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"?")
    except OSError:
        return False
    return True


def answer_cache() -> AnswerCache | None:
    """The user's store of answers, unless it is turned off."""
    most_bytes = most_cache_bytes()
    if not most_bytes:
        return None
    return AnswerCache(cache_folder("answers", "answers.sqlite"), most_bytes)


def cache_journal_path(key: str) -> Path | None:
    """Where remote work without a run folder has its journal. None if the cache is turned off."""
    if not most_cache_bytes():
        return None
    folder = cache_folder("answers")
    _delete_expired(folder, int(time.time() // HOUR))
    return folder / f"{key}.sqlite"


@functools.cache
def _delete_expired(folder: Path, _hour: int) -> None:
    """Memoized by the hour, so that a loop of predictions does not list the folder each time."""
    for path in folder.glob("*.sqlite*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - KEEP_ANSWERS:
                path.unlink()


class _CacheDatabase(Database):
    """Replaces a damaged file, and carries on in memory if the file cannot be written."""

    def __init__(self, path: Path | None) -> None:
        try:
            self._open_or_replace(path)
        except JournalBusy:
            raise
        except RunFolderError:
            self._warn()
            super().__init__(None)

    def write(self, *statements: Statement) -> int:
        try:
            return super().write(*statements)
        except RunFolderError:
            self._warn()
            self._move_to_memory()
            return super().write(*statements)

    def _open_or_replace(self, path: Path | None) -> None:
        try:
            super().__init__(path)
        except JournalDamaged:
            assert path is not None
            discard(path)
            super().__init__(path)

    def _move_to_memory(self) -> None:
        memory = sqlite3.connect(":memory:")
        try:
            self._connection.backup(memory)
        except sqlite3.Error as error:
            raise self._explained("read", error) from error
        self.close()
        self._connection = memory

    def _warn(self) -> None:
        if self.path:
            warn_of_no_cache(self.path.parent)


class CachedAnswers(AnswerStore):
    """Answers of several model versions, of which one is in use at a time.

    The others wait in parts of their own, since a service may go back to them.
    """

    cache: AnswerCache | None = None
    """Where to look for what the journal lacks, and to keep what it gets."""
    is_recording = True
    """False in a dry run, which only looks."""
    _has_hit = False
    _may_switch = False
    """Whether the next reply may set the version. It may until an answer has been used."""

    def start_with(self, version: str | None, *, may_switch: bool) -> None:
        self._may_switch = may_switch
        if version:
            self.switch_to(version)

    def switch_to(self, version: str) -> None:
        """Put the answers in use aside, and bring back any of this version."""
        old_version = self.version()
        if old_version == version:
            return
        move = "UPDATE OR REPLACE outcomes SET part = ? WHERE part = ?"
        self._part.database.write(
            (move, (_part_name(old_version), self._part.name)),
            (move, (self._part.name, _part_name(version))),
            self._part.fact_statement(MODEL_VERSION, version),
        )

    def get(self, key: str) -> Floats | ModelFailed | None:
        try:
            outcome = super().get(key)
        except JournalDamaged:
            outcome = None  # it is asked for again, and replaced
        if outcome is None and self.cache:
            outcome = self.cache.get(_cache_key(key, self.version()))
            self._has_hit |= outcome is not None
        if outcome is not None:
            self._may_switch = False
        return outcome

    def with_prefix(self, prefix: str) -> dict[str, Floats]:
        answers = {}
        if self.cache:
            start = _cache_key("", self.version())
            cached = self.cache.with_prefix(start + prefix)
            answers = {key.removeprefix(start): answer for key, answer in cached.items()}
        with suppress(JournalDamaged):
            answers |= super().with_prefix(prefix)
        if answers:
            self._has_hit = True
            self._may_switch = False
        return answers

    def add(self, key: str, round_number: int | None, answer: Floats) -> None:
        super().add(key, round_number, answer)
        self.keep_for_later(key, self.version(), answer)

    def has_any(self) -> bool:
        return self._has_hit or super().has_any()

    def keep_for_later(self, key: str, version: str | None, answer: Floats) -> None:
        if self.cache:
            self.cache.put(_cache_key(key, version), answer)

    async def batch_size(self, key: str, choose: Callable[[], Awaitable[int]]) -> int:
        """The size that this work was cut at before, or else a new one."""
        recorded = self.cache.get(key) if self.cache else None
        if recorded is not None:
            return int(recorded[0])
        size = await choose()
        if self.cache and self.is_recording:
            self.cache.put(key, np.array([size], float))
        return size

    def required_version(self) -> str | None:
        return None if self._may_switch else self.version()

    def pin_version(self, version: str) -> str:
        if self._may_switch:
            self._may_switch = False
            self.switch_to(version)
        return super().pin_version(version)

    def set_aside(self, key: str, version: str, answer: Floats) -> None:
        database = self._part.database
        store = self.in_part(Part(database, _part_name(version)))
        database.write(store.add_statement(key, None, answer))
        self.keep_for_later(key, version, answer)


class CacheJournal(Journal):
    """The journal of one prediction or scorer. With a path, its answers outlive it in the cache."""

    _database_type = _CacheDatabase
    _answers_type = CachedAnswers
    answers: CachedAnswers

    def __init__(self, path: Path | None = None) -> None:
        super().__init__(path)
        self._path = path
        self.answers.cache = answer_cache() if path else None

    def record_answer(
        self,
        attempt: int | None,
        key: str,
        round_number: int | None,
        answer: Floats,
        **measures: Any,
    ) -> None:
        super().record_answer(attempt, key, round_number, answer, **measures)
        self.answers.keep_for_later(key, self.answers.version(), answer)

    def close(self) -> None:
        """Close the file, and delete it unless the same work's next try has a use for it."""
        if self.answers.cache:
            self.answers.cache.close()
        is_needed = True
        with suppress(RunFolderError):
            is_needed = self._has_unfinished_business()
        super().close()
        if self._path and not is_needed:
            with suppress(OSError):
                self._path.unlink()

    def _has_unfinished_business(self) -> bool:
        return bool(self.uploads.ids() or self.receipts.keys())

    def restart(self, version: str | None, *, may_switch: bool) -> None:
        """Count calls and seconds from zero.

        Args:
            version: The model version whose answers to begin with, if one is known.
            may_switch: Whether to follow the service if its first reply names another.
        """
        self._part.write("DELETE FROM attempts WHERE part = ?1")
        self.save(Clock(seconds=0))
        self.answers.start_with(version, may_switch=may_switch)


def _part_name(version: str | None) -> str:
    return f"version {version}"


def _cache_key(key: str, version: str | None) -> str:
    return f"{version} {key}"
