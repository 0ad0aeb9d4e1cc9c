"""A TOML file with default options for a search, and with backends by name."""

import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vipcop_remote.core.credentials import is_secret_name, stored_form
from vipcop_remote.errors import InputError
from vipcop_remote.options import Options

BUDGET_KEYS = ("calls", "seconds", "tokens")
COMMAND_KEYS = ("target",)  # in Python, the labels are an argument of their own
_OPTION_KEYS = [name for name, declared in Options.declarations().items() if declared.in_file]
KEYS = (*_OPTION_KEYS, *BUDGET_KEYS, *COMMAND_KEYS)
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True, repr=False)  # a backend's headers are secrets
class ConfigFile:
    defaults: dict[str, Any] = field(default_factory=dict)
    backends: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Arguments for `connect`, by name."""

    @classmethod
    def read(cls, path: str | Path | None) -> "ConfigFile":
        """Read and check the file. With no path, there are no defaults and no named backends."""
        if path is None:
            return cls()
        try:
            content = tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except ValueError as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from error
        defaults = {name.replace("-", "_"): value for name, value in content.items()}
        backends = defaults.pop("backends", {})
        for name in defaults:
            if name not in KEYS:
                known = ", ".join(KEYS)
                raise InputError(f"{path} has the unknown option {name!r}. It can set {known}.")
        _check_backends(path, backends)
        return cls(defaults, backends)

    def resolve(self, backend: Any) -> tuple[Any, dict[str, Any]]:
        """Arguments for `connect`: those under this name, or else `backend` as it is."""
        if not isinstance(backend, str) or backend not in self.backends:
            return backend, {}
        options = dict(self.backends[backend])
        variable = options.pop("token_variable", None)
        if variable:
            if not os.environ.get(variable):
                problem = f"The backend {backend!r} takes its token from {variable}"
                raise InputError(f"{problem}, which is not set.")
            options["token"] = os.environ[variable]
        if "headers" in options:
            options["headers"] = with_variables(options["headers"])
        return options.pop("backend"), options

    def name_of(self, recipe: dict[str, Any] | None) -> str | None:
        """The entry that has the address of a run's backend, if there is just one."""
        if not recipe:
            return None
        address = (recipe["backend"], recipe.get("url"))
        found = [
            name
            for name, entry in self.backends.items()
            if (stored_form(entry["backend"]), entry.get("url")) == address
        ]
        return found[0] if len(found) == 1 else None


def with_variables(headers: dict[str, str]) -> dict[str, str]:
    """These headers, with each `${NAME}` replaced by that environment variable."""

    def value_of(variable: re.Match[str]) -> str:
        if not os.environ.get(variable[1]):
            raise InputError(f"A header takes its value from {variable[1]}, which is not set.")
        return os.environ[variable[1]]

    return {name: _VARIABLE.sub(value_of, value) for name, value in headers.items()}


def _check_backends(path: str | Path, backends: Any) -> None:
    entries = backends if isinstance(backends, dict) else {"NAME": None}
    for name, entry in entries.items():
        if not isinstance(entry, dict) or "backend" not in entry:
            example = 'backend = "https://host/predict"'
            raise InputError(f"In {path}, [backends.{name}] needs a line such as {example}.")
        if "token" in entry:
            advice = 'Keep it in the environment, and write token_variable = "NAME".'
            raise InputError(f"{path} holds a token. {advice}")
        _check_headers(path, entry.get("headers", {}))


def _check_headers(path: str | Path, headers: Any) -> None:
    if not isinstance(headers, dict) or not all(isinstance(each, str) for each in headers.values()):
        raise InputError(f'In {path}, headers are written like {{ X-Api-Key = "${{MY_KEY}}" }}.')
    for name, value in headers.items():
        if is_secret_name(name) and not _VARIABLE.search(value):
            advice = f'Keep it in the environment, and write {name} = "${{NAME}}".'
            raise InputError(f"{path} holds a key in a header. {advice}")
