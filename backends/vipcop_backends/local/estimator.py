"""Any scikit-learn estimator as a backend. Every call fits a clone, so the user's object is never changed."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from vipcop_backends.local.destinations import hosts, stays_local, vendor_host
from vipcop_backends.local.http_errors import raise_as_ours
from vipcop_remote.backend import Backend, Call, Card, Request
from vipcop_remote.core.context import Floats, Task
from vipcop_remote.core.credentials import without_credentials
from vipcop_remote.core.schema.columns import fill_missing
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import InputError, TooLarge

_SECRET = re.compile(r"key|token|secret|password|headers|session")


class Estimator(Backend):
    """The estimator gets arrays of numbers, and classes numbered from 0.

    Args:
        impute: Fill gaps with the context's medians. By default, only for estimators that do not take NaN.
        host: Where the estimator sends the data, if anywhere. Such runs are always journalled.
        identity: Your word for which model this is, in place of a digest of its code, options and weights.
            Recorded answers are reused for the same identity.
    """

    def __init__(
        self, estimator: Any, *, impute: bool | None = None, host: str | None = None, identity: str | None = None
    ) -> None:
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
        self.host = host or ", ".join(hosts(estimator)) or None
        self.is_local = not self.host and stays_local(estimator)
        self._given_host = host
        self._identity = identity
        self._definition = (self._estimator, self._impute)
        self._unseeded = unseeded
        if unseeded:  # else one seed would not give one result
            self._estimator.set_params(**dict.fromkeys(unseeded, 0))

    @property
    def name(self) -> str:
        return type(self._estimator).__name__

    def _answers_depend_on(self) -> object:
        return self._identity or self._definition

    def without_secrets(self) -> dict[str, Any]:
        secrets = [name for name, value in self._options.items() if _may_be_secret(name, value)]
        model = clone(self._estimator, safe=False)
        if secrets or self._unseeded:
            model.set_params(**dict.fromkeys(secrets + self._unseeded))
        return {"backend": model, "impute": self._impute, "host": self._given_host, "identity": self._identity}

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
        x, queries = fill_missing(request.x, request.queries) if self._impute else (request.x, request.queries)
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


def _takes_gaps(model: Any) -> bool:
    if vendor_host(model):
        return ".foundry" not in type(model).__module__  # that client cannot encode NaN
    if isinstance(model, Pipeline):
        parts = [part for part in model.get_params().values() if isinstance(part, BaseEstimator)]
        steps = [step for _, step in model.steps if isinstance(step, BaseEstimator)]
        return any("Imputer" in type(part).__name__ for part in parts) or all(map(_takes_gaps, steps))
    return isinstance(model, BaseEstimator) and get_tags(model).input_tags.allow_nan


def _may_be_secret(name: str, value: Any) -> bool:
    if isinstance(value, str) and without_credentials(value) != value:
        return True
    return isinstance(value, str | dict) and bool(_SECRET.search(name))
