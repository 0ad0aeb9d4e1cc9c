"""The journal of a live predictor, which stays the same size however long it runs."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from vipcop_remote.backend import Backend
from vipcop_remote.core.context import Floats, digest
from vipcop_remote.scoring.cache import CacheJournal, cache_journal_path
from vipcop_remote.scoring.journal.database import JournalBusy

KEPT_RECORDS = 256  # of each kind; far more than are in use at once
BATCHES_BETWEEN_TRIMS = 64
LOG_PAGES = 32  # SQLite's own log would otherwise grow to 4 MB before it is used again


class LiveJournal(CacheJournal):
    """It keeps no answer, since the same rows never come as the same batch again.

    Its file lists the uploads, so that the next predictor deletes those that a crash has left.
    """

    def __init__(self, path: Path | None = None) -> None:
        super().__init__(path)
        self.answers.cache = None
        self._batches = 0
        # A sync would hold up every caller. Without one, a write still survives `kill -9`.
        self._part.database.read("PRAGMA synchronous = OFF")
        self._part.database.read(f"PRAGMA wal_autocheckpoint = {LOG_PAGES}")
        self._part.write("DELETE FROM receipts WHERE part = ?1")  # their callers are gone

    @classmethod
    def first_free(cls, backend: Backend) -> "LiveJournal":
        """Predictors that are open at once, such as a server's workers, each need their own."""
        number = 0
        while True:
            key = digest("live", backend.identity, str(number))
            with suppress(JournalBusy):
                return cls(cache_journal_path(key) if backend.host else None)
            number += 1

    def record_answer(
        self,
        attempt: int | None,
        key: str,
        round_number: int | None,
        answer: Floats,
        **measures: Any,
    ) -> None:
        self.receipts.remove(key)

    def trim(self) -> None:
        """Call it after each batch. The budget is counted in memory, so old records can go."""
        self._batches += 1
        if self._batches % BATCHES_BETWEEN_TRIMS:
            return
        for table in ("attempts", "outcomes", "receipts"):
            newest = f"SELECT rowid FROM {table} ORDER BY rowid DESC LIMIT {KEPT_RECORDS}"
            self._part.database.write((f"DELETE FROM {table} WHERE rowid NOT IN ({newest})", ()))

    def _has_unfinished_business(self) -> bool:
        return bool(self.uploads.ids())
