"""The user's cache folder, and the journals in it of remote work that has no run folder."""

import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

KEEP_ANSWERS = 7 * 86400


def cache_folder(*parts: str) -> Path:
    return Path(os.environ.get("VIPCOP_CACHE_DIR") or user_cache_path("vipcop-remote"), *parts)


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
