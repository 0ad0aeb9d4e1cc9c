"""Any scikit-learn estimator as a backend. Every call fits a clone, so the user's object is never changed."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from inspect import signature
from numbers import Real
from typing import Any
from urllib.parse import urlsplit

import joblib
import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from vipcop_backends.http.foreign import raise_as_ours
from vipcop_remote.backend import Backend, Call, Card, Request
from vipcop_remote.context import Floats, Task
from vipcop_remote.errors import InputError, TooLarge
from vipcop_remote.schema import fill_gaps
from vipcop_remote.threads import off_loop

_SECRET = re.compile(r"key|token|secret|password|headers|session")
_HIDING = (str, dict)  # the kinds of option that can hold one


class Estimator(Backend):
    """The estimator gets arrays of numbers, and classes numbered from 0.

    Args:
        impute: Fill gaps with the context's medians. By default, only for estimators that do not take NaN.
    """

    def __init__(self, estimator: Any, *, impute: bool | None = None) -> None:
        try:
            self._estimator = clone(estimator, safe=hasattr(estimator, "get_params"))
        except (TypeError, RuntimeError) as error:
            raise InputError(f"{type(estimator).__name__} cannot be cloned: {error}") from error
        self._impute = not _takes_gaps(estimator) if impute is None else impute
        self._options = self._estimator.get_params() if hasattr(estimator, "get_params") else {}
        unseeded = [name for name, value in self._options.items() if name.endswith("random_state") and value is None]
        self.card = Card(
            ensemble=self._options.get("n_estimators") if isinstance(self._options.get("n_estimators"), int) else None
        )
        self.host = _vendor_host(estimator)
        self._unseeded = unseeded
        if unseeded:  # else one seed would not give one result
            self._estimator.set_params(**dict.fromkeys(unseeded, 0))

    @property
    def name(self) -> str:
        return type(self._estimator).__name__

    @property
    def identity(self) -> str:
        options = {
            name: _stable(value)
            for name, value in (self._options or _arguments(self._estimator)).items()
            if isinstance(value, Real) or not _SECRET.search(name)
        }
        return f"{self.name} {joblib.hash((options, self._impute))}"

    def without_secrets(self) -> dict[str, Any]:
        secrets = [name for name, value in self._options.items() if _SECRET.search(name) and isinstance(value, _HIDING)]
        model = clone(self._estimator, safe=False)
        if secrets or self._unseeded:
            model.set_params(**dict.fromkeys(secrets + self._unseeded))
        return {"backend": model, "impute": self._impute}

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        model, tagged = self._estimator, isinstance(self._estimator, BaseEstimator)
        if tagged and (is_regressor if task == "classification" else is_classifier)(model):
            raise InputError(f"The task is {task}, which {self.name} does not do. Pass another estimator, or task=.")
        if not hasattr(model, method := "predict_proba" if task == "classification" else "predict"):
            raise InputError(f"{self.name} has no {method}, which {task} needs.")
        yield self

    async def predict(self, request: Request) -> Floats:
        return await off_loop(self.answer, request)

    def answer(self, request: Request) -> Floats:
        model = clone(self._estimator, safe=False)
        if request.categorical and self._options.get("categorical_features_indices", ()) is None:
            model.set_params(categorical_features_indices=list(request.categorical))
        x, queries = fill_gaps(request.x, request.queries) if self._impute else (request.x, request.queries)
        return fit_and_predict(model, request, x, queries)


def fit_and_predict(model: Any, request: Request, x: Any, queries: Any) -> Floats:
    """One call to a scikit-learn model, with the probability columns in ascending order of class."""
    try:
        model.fit(x, request.y)
        if request.task == "regression":
            return model.predict(queries)
        answer = np.asarray(model.predict_proba(queries))
    except Exception as error:
        if is_out_of_memory(error):
            raise TooLarge(f"{type(model).__name__} ran out of memory on {len(x):,} rows.") from error
        raise_as_ours(error, type(model).__name__)
    order = np.argsort(getattr(model, "classes_", np.unique(request.y)))
    return answer[:, order] if answer.shape[1:] == order.shape else answer


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__


def _vendor_host(model: Any) -> str | None:
    """Where an estimator of tabpfn-client sends its data."""
    if not type(model).__module__.startswith("tabpfn_client."):
        return None
    url = getattr(model, "endpoint_url", None)
    return urlsplit(url).hostname if url else getattr(model, "endpoint_name", "the Prior Labs API")


def _takes_gaps(model: Any) -> bool:
    if _vendor_host(model):
        return ".foundry" not in type(model).__module__  # that client cannot encode NaN
    if isinstance(model, Pipeline):
        parts = [part for part in model.get_params().values() if isinstance(part, BaseEstimator)]
        steps = [step for _, step in model.steps if isinstance(step, BaseEstimator)]
        return any("Imputer" in type(part).__name__ for part in parts) or all(map(_takes_gaps, steps))
    return isinstance(model, BaseEstimator) and get_tags(model).input_tags.allow_nan


def _arguments(model: Any) -> dict[str, Any]:
    """What `get_params` would give, for a model that lacks it."""
    return {name: getattr(model, name) for name in signature(type(model).__init__).parameters if hasattr(model, name)}


def _stable(value: Any) -> Any:
    """An option in a form that is the same in every process. Nested estimators list their own options."""
    if isinstance(value, list | tuple):
        return [_stable(item) for item in value]
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, BaseEstimator):
        return type(value).__name__
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
