"""`optimize` as a scikit-learn classifier and regressor."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from vipcop_remote.api import optimize
from vipcop_remote.core.context import Floats, Task
from vipcop_remote.core.metrics import Labels
from vipcop_remote.data.frames import unmasked
from vipcop_remote.errors import InputError
from vipcop_remote.options import Options
from vipcop_remote.options.declaring import require_known, with_option_docs
from vipcop_remote.report.words import STOPS
from vipcop_remote.result import Result
from vipcop_remote.runs.pickling import from_plain, to_plain
from vipcop_remote.scoring.connection import portable

Estimator = TypeVar("Estimator", bound=type)

_PARAMETERS = {name: declared for name, declared in Options.declarations().items() if declared.in_estimators}
_DEFAULTS = {name: declared.default for name, declared in _PARAMETERS.items()}


def _constructor_signature() -> inspect.Signature:
    """scikit-learn finds an estimator's parameters in this. Only `backend` may be positional."""
    positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = {each.name: each for each in Options.parameters() if each.name in _PARAMETERS}
    backend = parameters.pop("backend").replace(kind=positional)
    return inspect.Signature([inspect.Parameter("self", positional), backend, *parameters.values()])


def _documented(estimator: Estimator) -> Estimator:
    estimator.__doc__ = with_option_docs(estimator.__doc__, _PARAMETERS)
    return estimator


def _without_mask(array: Any) -> Any:
    """scikit-learn's checks drop a mask, so it is turned into missing values first."""
    if np.ma.isMaskedArray(array):
        return unmasked(array, keep_integers=array.ndim == 1)
    return array


class _ContextEstimator(BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[Task]
    backend: Any

    def __init__(self, backend: Any = _DEFAULTS["backend"], **options: Any) -> None:
        require_known(options, list(_PARAMETERS))
        for name, value in {**_DEFAULTS, "backend": backend, **options}.items():
            setattr(self, name, value)

    __init__.__signature__ = _constructor_signature()  # type: ignore[attr-defined]

    def fit(self, X: Any, y: Any, *, validation: tuple[Any, Any] | None = None) -> Self:
        """Search for a context. Each fit has the whole `budget`.

        Args:
            X: A DataFrame as it is, or an array.
            y: Its labels.
            validation: `(X_val, y_val)`. By default a fifth of `X` is set aside.

        Returns:
            This estimator. If the search was cut short, it also gives a `ConvergenceWarning`.

        Raises:
            VipcopError: For any of the reasons of `optimize`.
        """
        if y is None:
            name = type(self).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")
        table = self._checked(X, reset=True)
        labels = self._checked_labels(y)
        options = self.get_params(deep=False)
        self.result_: Result = optimize(
            table,
            labels,
            task=self._task,
            validation=validation,
            **options,
        )
        self._connected = self.backend  # the backend that `result_` predicts with

        summary = self.result_.summary
        reason = summary.stop_reason
        if reason == "interrupted":
            raise KeyboardInterrupt  # else Ctrl-C would only end one fold of a cross-validation
        if reason != "fits" and not (summary.ran_its_course and summary.spend.calls):
            message = f"The search was cut short: {STOPS[reason]}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> Labels:
        """Predict new rows. See `Result.predict`."""
        return self._result().predict(self._checked(X, reset=False))

    def _result(self) -> Result:
        check_is_fitted(self)
        if self._connected is not self.backend:  # it was changed with `set_params`
            self.result_ = self.result_.using(self.backend)
            self._connected = self.backend
        return self.result_

    def _checked(self, table: Any, reset: bool) -> Any:
        """A frame goes as it is, with its text and dates, and is matched by name."""
        if hasattr(table, "columns"):
            return validate_data(self, table, skip_check_array=True) if reset else table
        return validate_data(
            self,
            _without_mask(table),
            reset=reset,
            dtype=None,
            ensure_all_finite=False,
            ensure_min_samples=2 if reset else 1,
        )

    def _checked_labels(self, y: Any) -> Any:
        is_series_or_list = hasattr(y, "index") and np.ndim(y) == 1
        labels = y if is_series_or_list else column_or_1d(_without_mask(y), warn=True)
        are_floats = getattr(labels, "dtype", np.dtype(object)).kind == "f"
        if self._task == "classification" and are_floats:
            if np.isinf(labels).any():
                raise InputError("Input y contains infinity, which is no class.")
            check_classification_targets(np.nan_to_num(labels))
        return labels

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "backend": portable(self.backend)}
        for name in _PARAMETERS:
            state[name] = to_plain(state[name])
        if "_connected" in state:
            state["_connected"] = self._connected is self.backend
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _DEFAULTS | state  # the pickle may be older than an option
        for name in _PARAMETERS:
            state[name] = from_plain(state[name])
        if "_connected" in state:
            state["_connected"] = None if state["_connected"] in (None, False) else state["backend"]
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags


@_documented
class ContextClassifier(ClassifierMixin, _ContextEstimator):  # type: ignore[misc]
    """A model with a searched context, as a classifier.

    A pickle holds the context and the backend's address, and no token.

    Args:
        **options

    Attributes:
        result_: After `fit`, the search's `Result`.
        classes_: The order of the columns of `predict_proba`.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> model = ContextClassifier("builtin", max_rows=50).fit(X[:400], y[:400])
        >>> model.score(X[400:], y[400:]) > 0.85
        True
    """

    _task = "classification"

    @property
    def classes_(self) -> Labels:
        assert self.result_.classes is not None
        return self.result_.classes

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities, with a column for each of `classes_`."""
        return self._result().predict_proba(self._checked(X, reset=False))


@_documented
class ContextRegressor(RegressorMixin, _ContextEstimator):  # type: ignore[misc]
    """A model with a searched context, as a regressor. See `ContextClassifier`.

    Args:
        **options

    Attributes:
        result_: After `fit`, the search's `Result`.

    Example:
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> ContextRegressor(max_rows=50).fit(X, y).predict(X[:3]).shape
        (3,)
    """

    _task = "regression"

    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = (0.1, 0.5, 0.9)) -> Floats:
        """A column for each level. See `Result.predict_quantiles`."""
        return self._result().predict_quantiles(self._checked(X, reset=False), quantiles)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Two columns: low and high. See `Result.predict_interval`."""
        return self._result().predict_interval(self._checked(X, reset=False), coverage)
