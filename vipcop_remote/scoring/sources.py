"""From whatever a user passes as a backend to a `Backend`, found through entry points."""

import warnings
from collections.abc import Sequence
from importlib.metadata import EntryPoint, entry_points
from inspect import signature
from typing import Any

from vipcop_remote.backend import Backend
from vipcop_remote.errors import InputError, VipcopWarning, redacted

_ENTRY_POINTS = "vipcop_remote.backends"
# These are chosen by the type of what the user passes, and not by name.
_ADAPTERS = ("cluster", "endpoint", "estimator", "function", "pool")


def require_one_token_host(backends: Sequence[Backend]) -> None:
    """Refuse a token from the environment that would reach several hosts. It was meant for one."""
    hosts_by_variable: dict[str, set[str | None]] = {}
    for backend in backends:
        if backend.token_variable:
            hosts_by_variable.setdefault(backend.token_variable, set()).add(backend.host)
    for variable, hosts in hosts_by_variable.items():
        if len(hosts) > 1:
            problem = f"{variable} is set, and a token goes to one host only."
            raise InputError(f"{problem} Unset it, and give each its token=.")


def build_backend(model: Any, options: dict[str, Any]) -> Backend:
    """The `Backend` for anything that `connect` takes, with the user's options."""
    factories = entry_points(group=_ENTRY_POINTS)
    cluster = options.pop("cluster", None)
    if cluster is not None:
        return factories["cluster"].load()(build_backend(model, options), cluster)
    if isinstance(model, Backend):
        if options:
            given = ", ".join(options)
            raise InputError(f"A Backend object takes no options here, and got {given}.")
        return model
    if isinstance(model, list | tuple):
        replicas = [build_backend(replica, options) for replica in model]
        require_one_token_host(replicas)
        return _create(factories["pool"], [replicas], {})
    names = sorted(factories.names - set(_ADAPTERS))
    if isinstance(model, str) and model in names:
        return _create(factories[model], [], options)
    return _create(factories[_adapter_for(model, names)], [model], options)


def _adapter_for(model: Any, known_names: list[str]) -> str:
    if isinstance(model, str) and "://" in model:
        return "endpoint"
    if isinstance(model, type):
        raise InputError(f"Pass an instance as the backend, {model.__name__}(), and not the class.")
    if hasattr(model, "fit"):
        return "estimator"
    if callable(model):
        return "function"
    # It may be a URL that lacks its scheme, so any password in it is cut off.
    shown = redacted(model).rpartition("@")[2] if isinstance(model, str) else model
    choices = f"Choose from {', '.join(known_names)}, or give an http(s):// URL."
    raise InputError(f"Unknown backend {shown!r}. {choices}")


def _create(entry_point: EntryPoint, arguments: list[Any], options: dict[str, Any]) -> Backend:
    factory = entry_point.load()
    # Among a local model's own options, they would be stored in its recipe.
    if "headers" in options and "headers" not in signature(factory).parameters:
        options = {name: value for name, value in options.items() if name != "headers"}
        reason = f"the {entry_point.name} backend has no HTTP request of ours to put them in"
        warnings.warn(f"The headers are not used, since {reason}.", VipcopWarning, stacklevel=1)
    try:
        signature(factory).bind(*arguments, **options)
    except TypeError as error:
        raise InputError(f"The {entry_point.name} backend {error}.") from error
    return factory(*arguments, **options)
