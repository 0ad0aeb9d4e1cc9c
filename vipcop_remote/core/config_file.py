"""A team's TOML file: default options for a search, and backends by name."""

import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vipcop_remote.core.credentials import stored_form
from vipcop_remote.errors import InputError

BUDGET = ("calls", "seconds", "tokens")
COMMANDS_ONLY = ("target",)
_SEARCH = ("backend", "max_rows", "max_columns", "strategy", "metric", "task", "seed", "augment")
_ROLES = ("time", "group", "id", "ignore", "keep", "categorical")
KEYS = (*_SEARCH, "search_backend", "search_calls", *_ROLES, *BUDGET, *COMMANDS_ONLY)


@dataclass(frozen=True)
class ConfigFile:
    defaults: dict[str, Any] = field(default_factory=dict)
    backends: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: str | Path | None) -> "ConfigFile":
        if path is None:
            return cls()
        try:
            defaults = tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except ValueError as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from error
        defaults = {name.replace("-", "_"): value for name, value in defaults.items()}
        backends = defaults.pop("backends", {})
        if unknown := defaults.keys() - KEYS:
            raise InputError(f"{path} has the unknown option {unknown.pop()!r}. It can set {', '.join(KEYS)}.")
        for name, entry in backends.items() if isinstance(backends, dict) else [("NAME", None)]:
            if not isinstance(entry, dict) or "backend" not in entry:
                raise InputError(f'In {path}, [backends.{name}] needs a line such as backend = "https://host/predict".')
            if "token" in entry:
                raise InputError(
                    f'{path} holds a token. Keep it in the environment, and write token_variable = "NAME".'
                )
        return cls(defaults, backends)

    def resolve(self, backend: Any) -> tuple[Any, dict[str, Any]]:
        """Arguments for `connect`: those under this name, or else `backend` as it is."""
        if not isinstance(backend, str) or backend not in self.backends:
            return backend, {}
        options = dict(self.backends[backend])
        if variable := options.pop("token_variable", None):
            if not os.environ.get(variable):
                raise InputError(f"The backend {backend!r} takes its token from {variable}, which is not set.")
            options["token"] = os.environ[variable]
        return options.pop("backend"), options

    def name_of(self, recipe: dict[str, Any] | None) -> str | None:
        """The entry that points where a run's backend did, if there is just one."""
        where = recipe and (recipe["backend"], recipe.get("url"))
        found = [
            name for name, entry in self.backends.items() if (stored_form(entry["backend"]), entry.get("url")) == where
        ]
        return found[0] if len(found) == 1 else None
