"""Where an estimator sends its data, as far as its parts show."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

# These packages compute in this process.
_LOCAL_PACKAGES = {
    "catboost",
    "imblearn",
    "lightgbm",
    "numpy",
    "scipy",
    "sklearn",
    "tabicl",
    "tabpfn",
    "xgboost",
}
_DTYPES = (int, float, bool, str)  # as options, these are callables too


def hosts(estimator: Any) -> list[str]:
    """The services that are known to get its data."""
    found = [vendor_host(part) for part in parts(estimator)]
    return list(dict.fromkeys(host for host in found if host))


def stays_local(estimator: Any) -> bool:
    """Whether every part is known to compute here. A user's own code may do anything."""
    return all(_package(part) in _LOCAL_PACKAGES or part in _DTYPES for part in parts(estimator))


def vendor_host(model: Any) -> str | None:
    """Where an estimator of tabpfn-client sends its data."""
    if not any(kind.__module__.startswith("tabpfn_client.") for kind in type(model).__mro__):
        return None
    url = getattr(model, "endpoint_url", None)
    if url:
        return urlsplit(url).hostname
    return getattr(model, "endpoint_name", "the Prior Labs API")


def parts(estimator: Any) -> Iterator[Any]:
    """The estimator, and every estimator and function inside it."""
    pending = [estimator]
    seen: set[int] = set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, partial):
            pending += [value.func, *value.args, *value.keywords.values()]
        elif hasattr(value, "fit") and not isinstance(value, type):
            yield value
            pending += getattr(value, "__dict__", {}).values()
        elif callable(value):
            yield value


def _package(part: Any) -> str:
    module = getattr(part, "__module__", None) or type(part).__module__
    return module.partition(".")[0]
