"""From whatever a user passes as a backend to a `Backend`, found through entry points."""

from collections.abc import Sequence
from importlib.metadata import entry_points
from inspect import signature
from typing import Any

from vipcop_remote.backend import Backend
from vipcop_remote.errors import InputError, redacted

_ADAPTERS = ("cluster", "endpoint", "estimator", "function", "pool")  # chosen by what is passed, not by name


def require_one_token_host(backends: Sequence[Backend]) -> None:
    """A token from the environment was meant for one host, so it is refused where it would reach several."""
    hosts: dict[str, set[str | None]] = {}
    for backend in backends:
        if backend.token_variable:
            hosts.setdefault(backend.token_variable, set()).add(backend.host)
    for variable, reached in hosts.items():
        if len(reached) > 1:
            raise InputError(
                f"{variable} is set, and a token goes to one host only. Unset it, and give each its token=."
            )


def build_backend(model: Any, options: dict[str, Any]) -> Backend:
    factories = entry_points(group="vipcop_remote.backends")
    if (cluster := options.pop("cluster", None)) is not None:
        return factories["cluster"].load()(build_backend(model, options), cluster)
    if isinstance(model, Backend):
        if options:
            raise InputError(f"A Backend object takes no options here, and got {', '.join(options)}.")
        return model
    names = sorted(factories.names - set(_ADAPTERS))
    arguments: list[Any]
    if isinstance(model, str) and model in names:
        name, arguments = model, []
    elif isinstance(model, str) and "://" in model:
        name, arguments = "endpoint", [model]
    elif isinstance(model, list | tuple):
        replicas = [build_backend(replica, options) for replica in model]
        require_one_token_host(replicas)
        name, arguments, options = "pool", [replicas], {}
    elif isinstance(model, type):
        raise InputError(f"Pass an instance as the backend, {model.__name__}(), and not the class.")
    elif hasattr(model, "fit") or callable(model):
        name, arguments = "estimator" if hasattr(model, "fit") else "function", [model]
    else:
        shown = redacted(model).rpartition("@")[2] if isinstance(model, str) else model  # a URL may lack its scheme
        raise InputError(f"Unknown backend {shown!r}. Choose from {', '.join(names)}, or give an http(s):// URL.")
    factory = factories[name].load()
    try:
        signature(factory).bind(*arguments, **options)
    except TypeError as error:
        raise InputError(f"The {name} backend {error}.") from error
    return factory(*arguments, **options)
