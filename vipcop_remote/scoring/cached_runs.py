"""Bounding what searches without a run folder leave in the cache."""

import time
from contextlib import suppress
from pathlib import Path

from vipcop_remote.errors import RunFolderError
from vipcop_remote.scoring.answer_cache import DEFAULT_MEGABYTES, KEEP_ANSWERS, most_cache_bytes
from vipcop_remote.scoring.cache import cache_folder
from vipcop_remote.scoring.journal import JOURNAL
from vipcop_remote.scoring.journal.database import discard


def trim_cached_runs(result_name: str) -> None:
    """Delete the oldest journals, which are most of a run's bytes, until the rest fit the bound.

    No result is lost, since only a folder that has the file `result_name` loses its journal. One
    that was written to within a week stays too: it may be running, or about to resume.
    """
    journals: list[tuple[float, int, Path]] = []
    for path in cache_folder("runs").glob(f"*/{JOURNAL}"):
        with suppress(OSError):  # another process may be trimming too
            # An open journal is written to in files beside it.
            files = [file.stat() for file in [path, *path.parent.glob(f"{JOURNAL}-*")]]
            written = max(file.st_mtime for file in files)
            journals.append((written, sum(file.st_size for file in files), path))
    # A bound of 0 turns off the answers of predictions, and leaves searches as they are.
    most_bytes = most_cache_bytes() or DEFAULT_MEGABYTES * 10**6
    excess = sum(size for _, size, _ in journals) - most_bytes
    for written, size, path in sorted(journals):
        if excess <= 0 or written > time.time() - KEEP_ANSWERS:
            return
        with suppress(OSError, RunFolderError):
            if path.with_name(result_name).exists():
                discard(path)
                excess -= size
