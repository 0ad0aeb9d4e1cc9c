"""Journals in the user's cache folder, for predictions and scorers. No work depends on having them."""

import sqlite3
import time
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

from vipcop_remote.core.context import Floats
from vipcop_remote.errors import ModelFailed, RunFolderError, VipcopWarning
from vipcop_remote.scoring.cache import HOW_TO_GET_A_CACHE, cache_folder
from vipcop_remote.scoring.database import Database, JournalBusy, JournalDamaged, Statement, discard
from vipcop_remote.scoring.journal import MODEL_VERSION, Journal, packed

KEEP_ANSWERS = 7 * 86400


def passing_journal(key: str) -> Path:
    """Where remote work without a run folder keeps its answers, for a week after their last use."""
    folder = cache_folder("answers")
    _expire(folder, int(time.time() // 3600))
    return folder / f"{key}.sqlite"


@cache
def _expire(folder: Path, _hour: int) -> None:
    for path in folder.glob("*.sqlite*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - KEEP_ANSWERS:
                path.unlink()


class _SpareDatabase(Database):
    """It replaces a damaged file, and carries on in memory if the file cannot be written."""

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
            warnings.warn(
                f"Cannot keep answers in {self.path.parent}, so asking again would pay again. {HOW_TO_GET_A_CACHE}",
                VipcopWarning,
                stacklevel=1,
            )


class Cache(Journal):
    """A journal that is used again and again, each time with a fresh budget, and perhaps with a newer model."""

    _database_type = _SpareDatabase
    _may_switch = False

    def restart(self, version: str | None, *, may_switch: bool) -> None:
        """Count calls and seconds from zero, and begin with the answers of `version` if it is known."""
        self._write("DELETE FROM attempts WHERE part = ?1")
        self.set_fact("seconds", 0)
        self._may_switch = may_switch
        if version:
            self.switch_to(version)

    def outcome(self, key: str) -> Floats | ModelFailed | None:
        try:
            known = super().outcome(key)
        except JournalDamaged:
            return None  # it is asked for again, and replaced
        self._may_switch &= known is None
        return known

    def held_version(self) -> str | None:
        return None if self._may_switch else super().held_version()

    def hold_to(self, version: str) -> str:
        """It takes this version, unless it has already used another since its restart."""
        if self._may_switch:
            self._may_switch = False
            self.switch_to(version)
        return super().hold_to(version)

    def set_aside(self, key: str, version: str, answer: Floats) -> None:
        query = "INSERT OR REPLACE INTO outcomes VALUES (?, ?, NULL, NULL, NULL, ?)"
        self._db.write((query, (_part_for(version), key, packed(answer))))

    def switch_to(self, version: str) -> None:
        """Each version's answers wait in a part of their own, since a service may go back to it."""
        old = self.fact(MODEL_VERSION)
        if old == version:
            return
        move = "UPDATE OR REPLACE outcomes SET part = ? WHERE part = ?"
        self._db.write(
            (move, (_part_for(old), self._part)),
            (move, (self._part, _part_for(version))),
            ("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", (self._part, MODEL_VERSION, version)),
        )


def _part_for(version: str | None) -> str:
    return f"version {version}"
