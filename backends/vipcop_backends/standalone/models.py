"""Models as plain data. An export holds the source of these classes, so they need only NumPy."""

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from vipcop_backends.local.ridge.model import KernelRidge
from vipcop_remote.core.context import Floats
from vipcop_remote.core.schema.columns import fill_missing
from vipcop_remote.errors import InputError


@dataclass(frozen=True)
class FittedRidge:
    """`builtin`, fitted already. Fitting needs SciPy, and its rounding differs between machines."""

    ridge: KernelRidge
    threads: int | None
    """Single precision rounds differently with each number of threads, so this is `Builtin`'s own."""

    def fit(self, x: Floats, y: NDArray[Any], categorical: tuple[int, ...]) -> Callable[[Floats], Floats]:
        def answer(queries: Floats) -> Floats:
            with threadpool_limits(self.threads, user_api="blas"):
                return self.ridge.predict(queries)

        return answer


class Setting:
    """An estimator's option that plain data cannot hold as it is."""

    def value(self) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Imported(Setting):
    """A class, function or constant of an installed package."""

    module: str
    name: str

    def value(self) -> Any:
        return attrgetter(self.name)(importlib.import_module(self.module))


@dataclass(frozen=True)
class Constructed(Setting):
    """An estimator, or any other object that is just its class and its options."""

    kind: Imported
    options: dict[str, Any]

    def value(self) -> Any:
        return self.kind.value()(**settled(self.options))


@dataclass(frozen=True)
class Secret(Setting):
    """A key, which whoever runs the export sets in an environment variable."""

    variable: str
    is_required: bool = True

    def value(self) -> str | None:
        if self.is_required and not os.environ.get(self.variable):
            raise InputError(f"Set the environment variable {self.variable}. See README.txt.")
        return os.environ.get(self.variable) or None


def settled(option: Any) -> Any:
    """An option, with each `Setting` in it replaced by its value."""
    if isinstance(option, Setting):
        return option.value()
    if isinstance(option, list | tuple):
        return type(option)(map(settled, option))
    if isinstance(option, dict):
        return {key: settled(value) for key, value in option.items()}
    return option


@dataclass(frozen=True)
class RebuiltEstimator:
    """A model with scikit-learn's methods, which is made anew and fitted to each context.

    Attributes:
        estimator: Its class and options.
        is_classifier: Whether it gives probabilities.
        impute: Whether missing values are first filled with the context's medians.
        takes_categories: Whether it is told which columns hold categories.
        environment: Variables to set before its package is imported, unless they are set already.
    """

    estimator: Constructed
    is_classifier: bool
    impute: bool = False
    takes_categories: bool = False
    environment: dict[str, str] = field(default_factory=dict)

    def fit(self, x: Floats, y: NDArray[Any], categorical: tuple[int, ...]) -> Callable[[Floats], Floats]:
        for variable, text in self.environment.items():
            os.environ.setdefault(variable, text)
        model = self.estimator.value()
        if categorical and self.takes_categories:
            model.set_params(categorical_features_indices=list(categorical))
        model.fit(fill_missing(x)[0] if self.impute else x, y)

        def answer(queries: Floats) -> Floats:
            if self.impute:
                _, queries = fill_missing(x, queries)
            if not self.is_classifier:
                return np.asarray(model.predict(queries), float).reshape(len(queries))
            probabilities = np.asarray(model.predict_proba(queries), float)
            return probabilities[:, np.argsort(getattr(model, "classes_", np.unique(y)))]

        return answer
