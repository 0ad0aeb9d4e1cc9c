"""The user's cache folder: journals of remote work that has no run folder, and the backends the user has named."""

import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import orjson
from platformdirs import user_cache_path

from vipcop_remote.context import digest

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


def _marker(run_id: str, recipe: dict[str, Any]) -> Path:
    return cache_folder("named", digest(run_id, orjson.dumps(recipe, option=orjson.OPT_SORT_KEYS).decode()))


def mark_named(run_id: str, recipe: dict[str, Any]) -> None:
    """Record that this user named this backend for this run. If that fails, they are asked to name it again."""
    with suppress(OSError):
        _marker(run_id, recipe).parent.mkdir(parents=True, exist_ok=True)
        _marker(run_id, recipe).touch()


def was_named(run_id: str, recipe: dict[str, Any]) -> bool:
    return _marker(run_id, recipe).exists()
