"""`tabpfn`: TabPFN on this machine, through Prior Labs' own package."""

import copy
import hashlib
import os
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vipcop_backends.estimator import fit_and_predict
from vipcop_remote.backend import Backend, Call, Limits, Request
from vipcop_remote.context import Floats, Task, digest
from vipcop_remote.errors import Fatal, InputError, missing_extra
from vipcop_remote.threads import off_loop

VERSIONS = ("v2", "v2.5", "v2.6", "v3", "v3.5", "v3.5-fast")
_NOT_IDENTITY = ("device", "memory_saving_mode", "n_preprocessing_jobs", "show_progress_bar")
_ONE_AT_A_TIME = threading.Lock()  # the package promises no thread safety, and briefly reseeds torch


@dataclass(frozen=True)
class _Weights:
    kind: Any
    specs: Any
    checksum: str
    device: str


class TabPFN(Backend):
    """Runs on CUDA or MPS where present. Weights are loaded once for each task.

    Args:
        version: Which published weights. v2 is the default because it alone needs no login.
        model_path: A checkpoint file, in place of a version.
        options: Passed to `TabPFNClassifier` or `TabPFNRegressor`, such as `n_estimators` or `device`.
    """

    def __init__(self, *, version: str | None = None, model_path: str | Path | None = None, **options: Any) -> None:
        if find_spec("tabpfn") is None:
            raise missing_extra("local", "The tabpfn backend")
        if version is not None and (model_path or version not in VERSIONS):
            raise InputError(f"Give either model_path or a version from {', '.join(VERSIONS)}; got {version!r}.")
        self._path = Path(model_path).expanduser().absolute() if model_path else None
        if self._path and not self._path.is_file():
            raise InputError(f"There is no checkpoint file {model_path}.")
        self._version, self._options = version or "v2", options
        self._loaded: dict[Task, _Weights] = {}
        self._weights: _Weights | None = None

    @property
    def name(self) -> str:
        device = f" on {self._weights.device}" if self._weights else ""
        return (f"tabpfn with the checkpoint {self._path.name}" if self._path else f"TabPFN {self._version}") + device

    @property
    def identity(self) -> str:
        options = sorted(item for item in self._options.items() if item[0] not in _NOT_IDENTITY)
        return f"tabpfn {self._weights and self._weights.checksum} {digest(repr(options))}"

    @property
    def recipe(self) -> dict[str, Any] | None:
        options = {name: value for name, value in self._options.items() if name != "device"}
        if not all(isinstance(value, str | int | float | None) for value in options.values()):
            return None
        weights = {"model_path": str(self._path)} if self._path else {"version": self._version}
        return {"backend": "tabpfn", **weights, **options}

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        opened = copy.copy(self)
        opened._weights = await off_loop(self._load, task)
        config = opened._weights.specs.inference_config
        classes = config.MAX_NUMBER_OF_CLASSES if task == "classification" else None
        opened.limits = Limits(classes=classes)
        if not self._options.get("ignore_pretraining_limits"):
            opened.limits = Limits(config.MAX_NUMBER_OF_SAMPLES, config.MAX_NUMBER_OF_FEATURES, classes)
        yield opened

    async def predict(self, request: Request) -> Floats:
        return await off_loop(self._answer, request)

    def _answer(self, request: Request) -> Floats:
        assert self._weights is not None
        # The runtime has held the context to `limits`. The package would also refuse over 1,000 rows on a CPU.
        options = {**self._options, "ignore_pretraining_limits": True}
        categorical = list(request.categorical) or None
        model = self._weights.kind(model_path=self._weights.specs, categorical_features_indices=categorical, **options)
        with _ONE_AT_A_TIME:
            return fit_and_predict(model, request, request.x, request.queries)

    def _load(self, task: Task) -> _Weights:
        with _ONE_AT_A_TIME:
            if task not in self._loaded:
                self._loaded[task] = self._read(task)
            return self._loaded[task]

    def _read(self, task: Task) -> _Weights:
        os.environ["TABPFN_NO_BROWSER"] = "1"  # gated versions would otherwise open a login page
        from tabpfn import TabPFNClassifier, TabPFNRegressor
        from tabpfn.base import ModelSpecs, initialize_tabpfn_model
        from tabpfn.constants import ModelVersion
        from tabpfn.utils import infer_devices

        kind, which = (TabPFNClassifier, "classifier") if task == "classification" else (TabPFNRegressor, "regressor")
        if unknown := set(self._options) - (set(kind().get_params()) - {"categorical_features_indices"}):
            raise InputError(f"The tabpfn backend has no option {unknown.pop()!r}.")
        try:
            device = infer_devices(self._options.get("device", "auto"))[0].type
        except (ValueError, RuntimeError, AssertionError) as error:
            raise InputError(f"tabpfn cannot use that device: {error}") from error
        path = self._path or Path(kind.create_default_for_version(ModelVersion(self._version)).model_path)
        try:
            models, configs, distribution, inference = initialize_tabpfn_model(path, which)
        except Exception as error:
            cause = f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')[:200]}"
            if path.exists():
                raise Fatal(f"{path} cannot be loaded as a TabPFN {which} ({cause})", billed=False) from error
            login = "" if self._version == "v2" else " This version needs its licence accepted, and TABPFN_TOKEN set."
            raise Fatal(
                f"The weights of TabPFN {self._version} could not be downloaded ({cause}){login} If you have the "
                'checkpoint file, give its path: --model-path FILE, or connect("tabpfn", model_path=...).',
                billed=False,
            ) from error
        with path.open("rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        return _Weights(kind, ModelSpecs(models[0], configs[0], inference, distribution), checksum, device)
