"""Where an estimator sends its data, as far as can be told from the estimators that it is made of."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

# These packages compute in this process.
_LOCAL_PACKAGES = {"sklearn", "xgboost", "lightgbm", "catboost", "imblearn", "tabpfn", "tabicl", "numpy", "scipy"}


def hosts(estimator: Any) -> list[str]:
    """The services that are known to get its data."""
    return list(dict.fromkeys(filter(None, map(vendor_host, parts(estimator)))))


def stays_local(estimator: Any) -> bool:
    """Whether every part is known to compute in this process. A user's own class or function may do anything."""
    return all(_package(part) in _LOCAL_PACKAGES or part in (int, float, bool, str) for part in parts(estimator))


def vendor_host(model: Any) -> str | None:
    """Where an estimator of tabpfn-client sends its data."""
    if not any(kind.__module__.startswith("tabpfn_client.") for kind in type(model).__mro__):
        return None
    url = getattr(model, "endpoint_url", None)
    return urlsplit(url).hostname if url else getattr(model, "endpoint_name", "the Prior Labs API")


def parts(estimator: Any) -> Iterator[Any]:
    """The estimator, and every estimator and function inside it."""
    waiting = [estimator]
    seen: set[int] = set()
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, list | tuple):
            waiting += value
        elif isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, partial):
            waiting += [value.func, *value.args, *value.keywords.values()]
        elif hasattr(value, "fit") and not isinstance(value, type):
            yield value
            waiting += getattr(value, "__dict__", {}).values()
        elif callable(value):
            yield value


def _package(part: Any) -> str:
    module = getattr(part, "__module__", None) or type(part).__module__
    return module.partition(".")[0]
