"""The user's cache folder, and the journals that predictions and scorers keep there.

No work depends on the cache: a damaged file is replaced, and an unwritable one gives a warning.
"""

import functools
import os
import sqlite3
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from vipcop_remote.core.context import Floats
from vipcop_remote.errors import ModelFailed, RunFolderError, VipcopWarning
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

HOW_TO_GET_A_CACHE = "Set VIPCOP_CACHE_DIR to a folder that can be written."
HOUR = 3600
KEEP_ANSWERS = 7 * 24 * HOUR  # after their last use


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


def cache_journal_path(key: str) -> Path:
    """Where remote work without a run folder keeps its answers."""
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
            problem = f"Cannot keep answers in {self.path.parent}, so asking again would pay again."
            warnings.warn(f"{problem} {HOW_TO_GET_A_CACHE}", VipcopWarning, stacklevel=1)


class CachedAnswers(AnswerStore):
    """Answers of several model versions, of which one is in use at a time.

    The others wait in parts of their own, since a service may go back to them.
    """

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
            return None  # it is asked for again, and replaced
        if outcome is not None:
            self._may_switch = False
        return outcome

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


class CacheJournal(Journal):
    """A journal that is used again and again, each time with a fresh budget."""

    _database_type = _CacheDatabase
    _answers_type = CachedAnswers
    answers: CachedAnswers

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
