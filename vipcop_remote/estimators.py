"""The scikit-learn faces of `optimize`."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from vipcop_remote.api import optimize
from vipcop_remote.core.context import Floats, Task
from vipcop_remote.core.metrics import Labels, MetricLike
from vipcop_remote.data.frames import unmasked
from vipcop_remote.data.roles import Name
from vipcop_remote.errors import InputError
from vipcop_remote.options import Options
from vipcop_remote.report.words import STOPS
from vipcop_remote.result import Result
from vipcop_remote.scoring.budget import Budget
from vipcop_remote.scoring.connection import portable


def _with_gaps(array: Any) -> Any:
    """scikit-learn's checks drop a mask, so it is turned into gaps first."""
    return unmasked(array, keep_integers=array.ndim == 1) if np.ma.isMaskedArray(array) else array


class _ContextEstimator(BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[Task]
    backend: Any

    def __init__(
        self,
        backend: Any = Options.backend,
        *,
        max_rows: Any = Options.max_rows,
        max_columns: int = Options.max_columns,
        strategy: Any = Options.strategy,
        metric: MetricLike = None,
        budget: Budget | None = None,
        time: Name | None = None,
        group: Name | None = None,
        id: Name | None = None,
        ignore: Sequence[Name] | None = None,
        keep: Sequence[Name] | None = None,
        categorical: Sequence[Name] | None = None,
        augment: Any = None,
        run_dir: Any = None,
        start_from: str | Path | None = None,
        seed: int = Options.seed,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def fit(self, X: Any, y: Any, *, validation: tuple[Any, Any] | None = None) -> Self:
        """Search for a context. Each fit has the whole `budget`; one given to `connect` spans them all."""
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        table = self._checked(X, reset=True)
        labels = y if hasattr(y, "index") and np.ndim(y) == 1 else column_or_1d(_with_gaps(y), warn=True)
        if self._task == "classification" and getattr(labels, "dtype", np.dtype(object)).kind == "f":
            check_classification_targets(np.nan_to_num(labels))
        self.result_: Result = optimize(
            table, labels, task=self._task, validation=validation, **self.get_params(deep=False)
        )
        self._connected, summary = self.backend, self.result_.summary
        if summary.stop_reason == "interrupted":
            raise KeyboardInterrupt  # else Ctrl-C would only move a cross-validation on to its next fold
        if summary.stop_reason != "fits" and (not summary.ran_its_course or not summary.spend.calls):
            warnings.warn(f"The search was cut short: {STOPS[summary.stop_reason]}.", ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> Labels:
        return self._result().predict(self._checked(X, reset=False))

    def _result(self) -> Result:
        check_is_fitted(self)
        if self._connected is not self.backend:
            self.result_, self._connected = self.result_.using(self.backend), self.backend
        return self.result_

    def _checked(self, table: Any, reset: bool) -> Any:
        """A frame goes as it is, with its text and dates, and is matched by name."""
        if hasattr(table, "columns"):
            return validate_data(self, table, skip_check_array=True) if reset else table
        table = _with_gaps(table)
        least = 2 if reset else 1
        return validate_data(self, table, reset=reset, dtype=None, ensure_all_finite=False, ensure_min_samples=least)

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "backend": portable(self.backend)}
        if "_connected" in state:
            state["_connected"] = state["backend"] if self._connected is self.backend else None
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class ContextClassifier(ClassifierMixin, _ContextEstimator):  # type: ignore[misc]
    """A model behind a searched context, as a classifier. The options are those of `optimize`.

    After `fit`, `result_` is the search's `Result`. A pickle holds the context and the backend's address, and no token.
    """

    _task = "classification"

    @property
    def classes_(self) -> Labels:
        assert self.result_.classes is not None
        return self.result_.classes

    def predict_proba(self, X: Any) -> Floats:
        return self._result().predict_proba(self._checked(X, reset=False))


class ContextRegressor(RegressorMixin, _ContextEstimator):  # type: ignore[misc]
    """Like `ContextClassifier`, for a quantity."""

    _task = "regression"
