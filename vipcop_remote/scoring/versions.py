"""The model version that each service last announced to this user.

Only a paid reply names the version, so whatever one run learns is kept for the others.
"""

import time
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import orjson

from vipcop_remote.backend import Backend
from vipcop_remote.core.context import Floats, Task, digest
from vipcop_remote.errors import Fatal, VipcopWarning
from vipcop_remote.scoring.cache import cache_folder
from vipcop_remote.scoring.journal.answers import AnswerStore

# In seconds. A service may go back to the old version, and only a paid call would show it.
BELIEVED_FOR = 3600
RENEWED_AFTER = 10  # seconds; rewriting the file for each reply would slow a live predictor down

_unsaved: dict[Path, "Sighting"] = {}
"""What could not be written to the cache folder."""


class ModelChanged(Fatal):
    """The service answers with another version than the one that the work is held to."""

    def __init__(self, old: str, new: str, detail: str = "") -> None:
        super().__init__(
            f"The model changed from {old} to {new}. Their answers cannot be mixed in one run. "
            f"{detail}To predict with the new one, name it with --backend or backend=. "
            "To search, use a new run folder."
        )
        self.version = new


@dataclass(frozen=True)
class Sighting:
    """A version that a reply named, and when. The names of the fields are keys on disk."""

    version: str
    at: float
    is_alone: bool
    """False if the same work met another version too, as happens when one replica lags behind."""


class VersionGuard:
    """Keeps one session from mixing the answers of two model versions."""

    def __init__(self, backend: Backend, answers: AnswerStore) -> None:
        self._backend = backend
        self._answers = answers
        self._versions_met: set[str] = set()

    def check_before_paying(self, task: Task) -> None:
        """Raise `ModelChanged` instead of paying for an answer that would be refused."""
        required = self._answers.required_version()
        if not required:
            return
        sighting = _last_sighting(self._backend, task)
        if not sighting or sighting.version == required:
            return
        if sighting.is_alone and time.time() - sighting.at < BELIEVED_FOR:
            detail = "A reply said so within the last hour, so it was not asked again. "
            raise ModelChanged(required, sighting.version, detail)

    def check_reply(self, version: str, task: Task, key: str, answer: Floats) -> None:
        """Note the version that a reply names. Raise `ModelChanged` if it is not the journal's."""
        self._versions_met.add(version)
        _save_sighting(self._backend, task, version, is_alone=len(self._versions_met) == 1)
        pinned = self._answers.pin_version(version)
        if pinned != version:
            self._answers.set_aside(key, version, answer)
            raise ModelChanged(pinned, version)


def _save_sighting(backend: Backend, task: Task, version: str, is_alone: bool) -> None:
    if not backend.host:
        return
    path = _path(backend, task)
    sighting = Sighting(version, time.time(), is_alone)
    last = _read_sighting(path)
    if last and replace(last, at=sighting.at) == sighting and sighting.at - last.at < RENEWED_AFTER:
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(orjson.dumps(sighting))
        _unsaved.pop(path, None)
    except OSError:
        _unsaved[path] = sighting


def latest_version(backend: Backend, task: Task) -> str | None:
    """The version that this service last announced, if any is on record."""
    sighting = _last_sighting(backend, task)
    return sighting.version if sighting else None


def warn_if_outdated(backend: Backend, task: Task, version: str | None) -> None:
    """Warn that answers of `version` are reused, if the service has since announced another."""
    latest = latest_version(backend, task)
    if version and latest and latest != version:
        warnings.warn(
            f"The answers in this run folder came from version {version} of {backend.name}, "
            f"which has since announced {latest}. To use that version, start a new run folder.",
            VipcopWarning,
            stacklevel=1,
        )


def _last_sighting(backend: Backend, task: Task) -> Sighting | None:
    return _read_sighting(_path(backend, task)) if backend.host else None


def _read_sighting(path: Path) -> Sighting | None:
    try:
        return _unsaved.get(path) or Sighting(**orjson.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):  # none yet, or damaged: the next reply replaces it
        return None


def _path(backend: Backend, task: Task) -> Path:
    return cache_folder("versions", digest(backend.identity, task))
