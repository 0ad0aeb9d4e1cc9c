"""The user's cache folder, and the journals in it of remote work that has no run folder."""

import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from vipcop_remote.context import Floats
from vipcop_remote.errors import ModelFailed
from vipcop_remote.runtime.journal import MODEL_VERSION, Journal

KEEP_ANSWERS = 7 * 86400
_LAST_MET = "last_version_met"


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


class Cache(Journal):
    """A journal that is used again and again, each time with a fresh budget, and perhaps with a newer model."""

    _may_switch = False

    def restart(self, version: str | None = None) -> None:
        """Count calls and seconds from zero. Hold to any `version` given, or else begin with the one last met."""
        self._write("DELETE FROM attempts WHERE part = ?1")
        self.set_fact("seconds", 0)
        self._may_switch = not version
        if version := version or self.fact(_LAST_MET):
            self._switch_to(version)

    def outcome(self, key: str) -> Floats | ModelFailed | None:
        known = super().outcome(key)
        self._may_switch &= known is None
        return known

    def hold_to(self, version: str) -> str:
        """It takes this version, unless it has already used another since its restart."""
        if self._may_switch:
            self._may_switch = False
            self._switch_to(version)
        if (first := super().hold_to(version)) != version:
            self.set_fact(_LAST_MET, version)
        return first

    def _switch_to(self, version: str) -> None:
        """Each version's answers wait in a part of their own, since a service may go back to it."""
        if (old := self.freeze(MODEL_VERSION, version)) != version:
            self._db.execute("UPDATE OR REPLACE outcomes SET part = ? WHERE part = ?", (f"version {old}", self._part))
            self._db.execute("UPDATE outcomes SET part = ? WHERE part = ?", (self._part, f"version {version}"))
            self.set_fact(MODEL_VERSION, version)
        self.set_fact(_LAST_MET, version)
