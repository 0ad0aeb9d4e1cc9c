"""Any scikit-learn estimator as a backend."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from vipcop_backends.local.calling import has_quantiles, our_errors, predictions
from vipcop_backends.local.cloning import Cloner, copy_of, options_of, set_options
from vipcop_backends.local.destinations import hosts, stays_local, vendor_host
from vipcop_backends.local.fitted import FITTED
from vipcop_remote.backend import Backend, Call, Card, Request
from vipcop_remote.core.context import Floats, Task
from vipcop_remote.core.credentials import without_credentials
from vipcop_remote.core.schema.columns import fill_missing
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import InputError

_SECRET = re.compile(r"key|token|secret|password|headers|session")


class Estimator(Backend):
    """An estimator as a model. `connect(estimator, ...)` builds it.

    Every context fits a clone, on arrays of numbers and with classes numbered from 0. So the user's
    own object is never changed.

    Args:
        estimator: A scikit-learn estimator, or any object with the same methods.
        impute: Fill missing values with the context's medians. By default, this is done only for
            estimators that do not take NaN.
        host: Where the estimator sends the data, if anywhere. Such runs are always journalled.
        identity: Your own name for this version of the model, in place of a digest of its code,
            options and weights. Recorded answers are reused for the same identity.

    Raises:
        InputError: The estimator cannot be cloned.

    Example:
        >>> from sklearn.linear_model import Ridge
        >>> Estimator(Ridge()).is_local
        True
    """

    def __init__(
        self,
        estimator: Any,
        *,
        impute: bool | None = None,
        host: str | None = None,
        identity: str | None = None,
    ) -> None:
        try:
            self._estimator = copy_of(estimator)
        except (TypeError, RuntimeError) as error:
            raise InputError(f"{type(estimator).__name__} cannot be cloned: {error}") from error
        self._impute = not _allows_nan(estimator) if impute is None else impute
        self._options = options_of(self._estimator)
        n_estimators = self._options.get("n_estimators")
        self.card = Card(ensemble=n_estimators if isinstance(n_estimators, int) else None)
        self.host = host or ", ".join(hosts(estimator)) or None
        self.is_local = not self.host and stays_local(estimator)
        self._given_host = host
        self._identity = identity
        self._definition = (self._estimator, self._impute)
        seeds = [name for name in self._options if name.endswith("random_state")]
        self._unseeded = [name for name in seeds if self._options[name] is None]
        if self._unseeded:  # otherwise one seed would not give one result
            set_options(self._estimator, dict.fromkeys(self._unseeded, 0))
        self._cloner = Cloner(self._estimator)
        self.has_quantiles = has_quantiles(self._estimator)

    @property
    def name(self) -> str:
        return type(self._estimator).__name__

    @property
    def template(self) -> tuple[Any, bool]:
        """The seeded estimator that every context clones, and whether its gaps are filled first."""
        return self._estimator, self._impute

    def _answers_depend_on(self) -> object:
        return self._identity or self._definition

    def without_secrets(self) -> dict[str, Any]:
        secrets = [name for name, value in self._options.items() if _may_be_secret(name, value)]
        model = copy_of(self._estimator)
        if secrets or self._unseeded:
            set_options(model, dict.fromkeys(secrets + self._unseeded))
        return {
            "backend": model,
            "impute": self._impute,
            "host": self._given_host,
            "identity": self._identity,
        }

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        is_classification = task == "classification"
        is_other_kind = is_regressor if is_classification else is_classifier
        if isinstance(self._estimator, BaseEstimator) and is_other_kind(self._estimator):
            raise InputError(
                f"The task is {task}, which {self.name} does not do. Pass another estimator, or task=.",
            )
        method = "predict_proba" if is_classification else "predict"
        if not hasattr(self._estimator, method):
            raise InputError(f"{self.name} has no {method}, which {task} needs.")
        with FITTED.keeping(self):
            yield self

    async def predict(self, request: Request) -> Floats:
        return await off_loop(self._fit_and_predict, request)

    def _fit_and_predict(self, request: Request) -> Floats:
        x = request.x
        queries = request.queries
        if self._impute:
            x, queries = fill_missing(x, queries)
        with our_errors(self.name, request), self._fitted(request, x) as model:
            return predictions(model, request, queries)

    @contextmanager
    def _fitted(self, request: Request, x: Floats) -> Iterator[Any]:
        if not request.context_key:
            with self._cloner.for_one_call() as model:
                yield self._fit(model, request, x)
            return
        with FITTED.use(
            self,
            request.context_key,
            fit=lambda: self._fit(self._cloner.to_keep(), request, x),
            size_of=lambda _: x.nbytes + self._cloner.network_bytes,
        ) as model:
            yield model

    def _fit(self, model: Any, request: Request, x: Floats) -> Any:
        takes_indices = self._options.get("categorical_features_indices", ()) is None
        if request.categorical and takes_indices:
            set_options(model, {"categorical_features_indices": list(request.categorical)})
        model.fit(x, request.y)
        return model


def _allows_nan(model: Any) -> bool:
    if vendor_host(model):
        return ".foundry" not in type(model).__module__  # that client cannot encode NaN
    if isinstance(model, Pipeline):
        parts = [part for part in model.get_params().values() if isinstance(part, BaseEstimator)]
        steps = [step for _, step in model.steps if isinstance(step, BaseEstimator)]
        has_imputer = any("Imputer" in type(part).__name__ for part in parts)
        return has_imputer or all(map(_allows_nan, steps))
    return isinstance(model, BaseEstimator) and get_tags(model).input_tags.allow_nan


def _may_be_secret(name: str, value: Any) -> bool:
    if isinstance(value, str) and without_credentials(value) != value:
        return True
    return isinstance(value, str | dict) and bool(_SECRET.search(name))
