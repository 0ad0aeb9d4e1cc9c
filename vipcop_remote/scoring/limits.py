"""The limits that a user gives to `connect`, laid over a backend's own."""

import re
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import Any

from vipcop_remote.backend import Backend, Limits
from vipcop_remote.errors import InputError, whole_number

LimitsLike = Limits | Mapping[str, int | str] | str

_NAMES = [field.name for field in fields(Limits)]
_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_SIZE = re.compile(r"(?P<number>\d[\d_]*(\.\d+)?) *(?P<unit>[a-z]*)")


def stated_limits(given: LimitsLike | None) -> dict[str, int]:
    """Check a user's `limits=`, and return those that are set.

    Example:
        >>> stated_limits("queries=128, bytes=300kB")
        {'queries': 128, 'bytes': 300000}
    """
    if isinstance(given, Limits):
        given = asdict(given)
    elif isinstance(given, str) and all("=" in pair for pair in given.split(",")):
        pairs = [pair.partition("=") for pair in given.split(",")]
        given = {name.strip(): value for name, _, value in pairs}
    if given is not None and not isinstance(given, Mapping):
        examples = 'Limits(queries=128) or "queries=128,bytes=300kB"'
        raise InputError(f"limits must be like {examples}, not {given!r}.")
    stated = {}
    for name, value in (given or {}).items():
        if name not in _NAMES:
            raise InputError(f"There is no limit named {name!r}. Choose from {', '.join(_NAMES)}.")
        if value is not None:
            stated[name] = _amount(name, value)
    return stated


def _amount(name: str, value: Any) -> int:
    size = _SIZE.fullmatch(value.strip().lower()) if isinstance(value, str) else None
    if size and size["unit"] in _UNITS and (name == "bytes" or size[0].isdecimal()):
        value = int(float(size["number"].replace("_", "")) * _UNITS[size["unit"]])
    whole_number(f"The limit on {name}", value, least=2 if name in ("rows", "classes") else 1)
    return int(value)


class WithLimits:
    """Stands in for an opened backend. That may be a user's object, which must stay as it is."""

    require_fit = Backend.require_fit

    def __init__(self, backend: Backend, stated: Mapping[str, int]) -> None:
        self._backend = backend
        self.limits = replace(backend.limits, **stated)
        # A stated number of rows is there to be used, unless this machine has to bear it.
        self.roomy = backend.roomy or ("rows" in stated and not backend.is_local)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)
