"""Pickles that do not depend on where this package keeps its classes.

A pickle names the module of each object in it, so it breaks when a class moves. Ours name only
`Result` and the estimators. A result is stored as the files of a run folder, which have a format
number, and an option such as a `Budget` as its public name and its fields.

Version 0.3.0 pickled its objects as they were. `load_old_pickle` converts those.
"""

import dataclasses
import pickle
from pathlib import Path
from typing import Any

import numpy as np

import vipcop_remote
from vipcop_remote.errors import InputError
from vipcop_remote.runs.folder import SavedRun, quality_in_format_2, to_files
from vipcop_remote.runs.records import build_record, plain
from vipcop_remote.runs.summary import Summary
from vipcop_remote.scoring.connection import BackendSpec

_CLASS_KEY = "vipcop_remote class"

# The classes in a pickle of version 0.3.0, by name, besides those that are public.
_OLD_RECORDS = {
    *("Saved", "Summary", "ModelRecord", "Predictor", "Part", "Column", "Projection"),
    *("Router", "Calibration", "Check", "Gain", "Step", "Size", "Spend", "Roles"),
    *("Highlights", "ValuedColumn", "ValuedRow"),
}
_OLD_STRATEGIES = {"Random", "Balanced", "Tree"}


def to_plain(value: Any) -> Any:
    """An option that is one of our dataclasses as a dict, and any other value as it is."""
    name = type(value).__name__
    if dataclasses.is_dataclass(value) and _our_class(name) is type(value):
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        return {_CLASS_KEY: name, **fields}
    return value


def from_plain(value: Any) -> Any:
    """The reverse of `to_plain`."""
    if not isinstance(value, dict) or _CLASS_KEY not in value:
        return value
    fields = dict(value)
    return _our_class(fields.pop(_CLASS_KEY))(**fields)


def _our_class(name: str) -> Any:
    if name == BackendSpec.__name__:
        return BackendSpec
    return getattr(vipcop_remote, name, None)


def load_old_pickle(path: str | Path) -> Any:
    """Open a file that `pickle` or `joblib.dump` wrote under version 0.3.0.

    Pickle what it returns, and plain `pickle.load` opens that from then on. Like any unpickling,
    this can run code from the file, so use it only on files that you trust.

    Args:
        path: A pickled `ContextClassifier`, `ContextRegressor` or `Result`, or anything that holds
            one, such as a pipeline.

    Returns:
        The same object, as this version has it.

    Raises:
        VipcopError: The file cannot be read, or it holds something that cannot be converted.

    Example:
        >>> model = load_old_pickle("model.pkl")  # doctest: +SKIP
        >>> Path("model.pkl").write_bytes(pickle.dumps(model))  # doctest: +SKIP
    """
    # joblib's unpickler reads plain pickles too. It has no public way to rename classes.
    from joblib.numpy_pickle import NumpyUnpickler, _validate_fileobject_and_memmap

    class Unpickler(NumpyUnpickler):  # type: ignore[misc]
        def find_class(self, module: str, name: str) -> Any:
            is_ours = module.partition(".")[0] == "vipcop_remote"
            return (is_ours and _successor(name)) or super().find_class(module, name)

    try:
        with (
            Path(path).expanduser().open("rb") as file,
            _validate_fileobject_and_memmap(file, str(path)) as (decompressed, _),
        ):
            return Unpickler(str(path), decompressed, ensure_native_byte_order=True).load()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (pickle.UnpicklingError, EOFError, KeyError, ImportError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{path} cannot be converted from version 0.3.0. {cause}") from error


class _OldRecord:
    """Takes the attributes of any record of version 0.3.0."""


class _OldResult:
    """Takes the state of a `Result` of version 0.3.0, and turns into today's `Result`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "files" not in state:
            state = _converted(state)
        self.__class__ = _our_class("Result")
        self.__setstate__(state)


def _successor(name: str) -> Any:
    if name == "Result":
        return _OldResult
    if name == "Recipe":
        return BackendSpec
    if name in _OLD_RECORDS:
        return _OldRecord
    if name in _OLD_STRATEGIES:
        from vipcop_remote.strategies.registry import STRATEGIES

        return STRATEGIES[name.lower()]
    return _our_class(name)


def _converted(state: dict[str, Any]) -> dict[str, Any]:
    old = vars(state["saved"])
    summary = build_record(plain(_as_dicts(old["summary"])), Summary, "The pickled result")
    saved = SavedRun(
        **old | {"summary": summary},
        row_errors=np.full(len(old["row_values"]), np.nan),
        column_errors=np.full(len(old["column_values"]), np.nan),
        label_quality=quality_in_format_2(summary, old["row_values"], old["row_searched"]),
    )
    return {
        "files": to_files(saved),
        "run_dir": state["run_dir"],
        "backend": state["_connection"],
        "any_model": state["_any_model"],
        "prediction_calls": state["prediction_calls"],
    }


def _as_dicts(value: Any) -> Any:
    if isinstance(value, _OldRecord):
        return {name: _as_dicts(each) for name, each in vars(value).items()}
    if isinstance(value, list):
        return [_as_dicts(each) for each in value]
    return value
