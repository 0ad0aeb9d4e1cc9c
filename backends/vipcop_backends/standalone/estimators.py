"""An estimator as plain data: the name of its class, and its options. No pickle is involved."""

import re
import sys
from enum import Enum
from functools import cached_property
from importlib.metadata import packages_distributions
from operator import attrgetter
from pathlib import PurePath
from typing import Any

import numpy as np

from vipcop_backends.standalone.models import Constructed, Imported, Secret
from vipcop_remote.core.credentials import is_secret_name, without_credentials
from vipcop_remote.errors import InputError

# `clone` carries these over, though they are no options.
_HIDDEN_SETTINGS = ("_sklearn_output_config", "_metadata_request")
_MAY_HOLD_A_KEY = re.compile(r"key|token|secret|password|header|session")
_OUR_PACKAGES = ("vipcop_remote", "vipcop_backends")


class Flattener:
    """Turns options into plain data, and notes what it takes to turn them back.

    Attributes:
        packages: The distributions that the options come from.
        variables: For each secret that was left out, its environment variable and its option.
    """

    def __init__(self) -> None:
        self.packages: set[str] = set()
        self.variables: dict[str, str] = {}

    def estimator(self, model: Any) -> Constructed:
        """Raises `InputError`, with the reason, if its class and options would not rebuild it."""
        name = type(model).__name__
        kind = self._imported(type(model))
        if not hasattr(model, "get_params"):
            raise InputError(f"{name} has no get_params, so its settings cannot be read")
        if name == "FrozenEstimator":
            raise InputError(f"{name} holds a fitted model, which only a pickle could carry")
        if any(getattr(model, setting, None) for setting in _HIDDEN_SETTINGS):
            raise InputError(f"{name} was changed by set_output or a metadata request, which is no option")
        if any(base.__module__.startswith("sklearn.") for base in type(model).__mro__):
            self.packages.add("scikit-learn")  # LightGBM's estimators need it, and do not say so
        return Constructed(kind, self.options(model.get_params(deep=False)))

    def options(self, options: dict[Any, Any]) -> dict[Any, Any]:
        return {self._plain(name, "key"): self._option(str(name), value) for name, value in options.items()}

    def _option(self, name: str, value: Any) -> Any:
        has_secret_name = is_secret_name(name) or _MAY_HOLD_A_KEY.search(name.lower())
        if isinstance(value, str) and value and (has_secret_name or without_credentials(value) != value):
            variable = "MODEL_" + re.sub(r"\W", "_", name).upper()
            while variable in self.variables:
                variable += "_2"
            self.variables[variable] = name
            return Secret(variable)
        if has_secret_name and value and not isinstance(value, int | float):
            raise InputError(f"its option {name} may hold a key")
        return self._plain(value, name)

    def _plain(self, value: Any, name: str) -> Any:
        if isinstance(value, Enum):
            kind = self._imported(type(value))
            return Imported(kind.module, f"{kind.name}.{value.name}")
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, PurePath):
            return str(value)
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, np.ndarray) and value.dtype != object:
            return value
        if type(value) in (list, tuple):
            return type(value)(self._option(name, each) for each in value)
        if isinstance(value, dict):
            return self.options(value)
        if hasattr(value, "__name__"):  # a class or a function
            return self._imported(value)
        if hasattr(value, "get_params") or hasattr(value, "fit"):
            return self.estimator(value)
        raise InputError(f"its option {name} is a {type(value).__name__}, which is not plain data")

    def _imported(self, thing: Any) -> Imported:
        """By the shortest path that leads to it, which is the public one."""
        name = getattr(thing, "__qualname__", thing.__name__)
        path = (getattr(thing, "__module__", None) or type(thing).__module__).split(".")
        is_installed = path[0] in self._distributions or path[0] == "builtins"
        if is_installed and path[0] not in _OUR_PACKAGES:
            for length in range(1, len(path) + 1):
                module = ".".join(path[:length])
                if _lookup(module, name) is thing:
                    self.packages.update(self._distributions.get(path[0], [])[:1])
                    return Imported(module, name)
        raise InputError(f"{thing.__name__} is your own code, and no installed package has it")

    @cached_property
    def _distributions(self) -> dict[str, list[str]]:
        return dict(packages_distributions())


def _lookup(module: str, name: str) -> object:
    try:
        return attrgetter(name)(sys.modules[module])
    except (AttributeError, KeyError):
        return None
