"""The model that a run used, and reconnecting to it only where the user has named it."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from vipcop_remote.backend import UNPROVEN, Backend
from vipcop_remote.core.context import digest
from vipcop_remote.core.credentials import stored_form
from vipcop_remote.errors import InputError, VipcopWarning
from vipcop_remote.scoring.cache import cache_folder
from vipcop_remote.scoring.connection import Connection, connect

# These send nothing, so anyone's folder may name them.
_LOCAL = ("builtin", "tabpfn", "tabicl")
# These redirect data or weaken a guard, so they are not taken from somebody else's folder.
_NEED_TRUST = ("url", "insecure", "cluster", "service_key")


@dataclass(frozen=True)
class ModelRecord:
    name: str
    identity: str
    host: str | None
    recipe: dict[str, Any] | None
    """Arguments for `connect`, or None if the backend was an object."""

    @classmethod
    def of(cls, backend: Backend, connection: Connection) -> "ModelRecord":
        recipe = backend.recipe and {**backend.recipe, **connection.options}
        identity = backend.identity
        if backend.host and identity.startswith(UNPROVEN):
            warnings.warn(
                f"{backend.name} holds something that cannot be compared between runs, so what "
                "this run pays for cannot be resumed or reused. To allow that, give the model an "
                "identity.",
                VipcopWarning,
                stacklevel=1,
            )
        return cls(backend.name, identity, backend.host, recipe)

    def reconnect(self, run_id: str, backend: Any = None, **options: Any) -> Connection:
        """The recorded backend, or `backend`. Naming the recorded one keeps its options."""
        if backend is not None and not self._has_address(backend):
            return connect(backend, **options)
        recipe = self.recipe
        if recipe is None:
            problem = f"This run used {self.name}, which is not stored."
            raise InputError(f"{problem} Pass it again as backend=.")
        if not _was_named(run_id, recipe):
            if backend is None and not _is_local(recipe["backend"]):
                raise InputError(
                    "This run folder comes from elsewhere and would send your data to "
                    f"{recipe['backend']!r}. If you trust that, name it yourself, with --backend "
                    "or backend=. If the run is your own, your cache folder (VIPCOP_CACHE_DIR) was "
                    "emptied or cannot be written."
                )
            recipe = {name: value for name, value in recipe.items() if name not in _NEED_TRUST}
        return connect(**{**recipe, "backend": backend or recipe["backend"], **options})

    def _has_address(self, backend: Any) -> bool:
        if not self.recipe or not isinstance(backend, str | list):
            return False
        return bool(stored_form(backend) == self.recipe["backend"])


def _is_local(backend: Any) -> bool:
    members = backend if isinstance(backend, list) else [backend]
    return all(member in _LOCAL for member in members)


def _marker(run_id: str, recipe: dict[str, Any]) -> Path:
    text = orjson.dumps(recipe, option=orjson.OPT_SORT_KEYS).decode()
    return cache_folder("named", digest(run_id, text))


def mark_named(run_id: str, recipe: dict[str, Any]) -> None:
    """Record that the user named this backend for this run. If that fails, they are asked again."""
    if _is_local(recipe["backend"]) and recipe.keys().isdisjoint(_NEED_TRUST):
        return
    with suppress(OSError):
        _marker(run_id, recipe).parent.mkdir(parents=True, exist_ok=True)
        _marker(run_id, recipe).touch()


def _was_named(run_id: str, recipe: dict[str, Any]) -> bool:
    return _marker(run_id, recipe).exists()
