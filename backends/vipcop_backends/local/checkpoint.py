"""What local foundation models share: weights that load once, and one pass at a time a device."""

import copy
import hashlib
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from vipcop_backends.local.batching import Device, DynamicBatcher
from vipcop_backends.local.estimator import fit_and_predict
from vipcop_remote.backend import Backend, Call, Card, Limits, Request
from vipcop_remote.core.context import Floats, Task, digest
from vipcop_remote.core.identity import visible_digest
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import Fatal, InputError, missing_extra

# These options do not change the predictions, so they are no part of the model's identity.
_SPEED_ONLY = (
    "device",
    "memory_saving_mode",
    "n_jobs",
    "n_preprocessing_jobs",
    "show_progress_bar",
)
_LONGEST_CAUSE = 200  # characters of a package's own error message

# The packages promise no thread safety.
_LOADING_LOCK = threading.Lock()
_DEVICE_LOCKS: dict[str, threading.Lock] = defaultdict(threading.Lock)


@dataclass(frozen=True)
class Weights:
    """A loaded checkpoint."""

    on_device: dict[str, Any]
    """For each device, whatever the subclass needs to make an estimator there."""
    path: Path
    card: Card
    limits: Limits = field(default_factory=Limits)


class _LoadedModel(NamedTuple):
    weights: Weights
    checksum: str
    batcher: DynamicBatcher


class CheckpointBackend(Backend):
    """A model in a checkpoint file. A subclass defines `load` and `estimator`.

    Args:
        published_name: What reports call the model, unless it comes from `model_path`.
        version: Which published weights.
        model_path: A checkpoint file, in place of a version.
        options: Passed to the package's estimator.

    Raises:
        InputError: The package or the file is missing, or there is both a version and a file.
    """

    package: ClassVar[str]
    """The package's import name, which is also the backend's name."""
    extra: ClassVar[str]
    """The extra that installs it."""
    is_local = True

    def __init__(
        self,
        published_name: str,
        version: str | None,
        model_path: str | Path | None,
        options: dict[str, Any],
    ) -> None:
        if find_spec(self.package) is None:
            raise missing_extra(self.extra, f"The {self.package} backend")
        if version and model_path:
            raise InputError("Give either a version or a model_path, not both.")
        self.path = Path(model_path).expanduser().absolute() if model_path else None
        if self.path and not self.path.is_file():
            raise InputError(f"There is no checkpoint file {model_path}.")
        self.version = version
        self.options = options
        self._title = published_name
        if self.path:
            self._title = f"{self.package} with the checkpoint {self.path.name}"
        self._loaded: dict[Task, _LoadedModel] = {}  # shared with every opened copy

        # These are set on the copy that `open` gives.
        self._weights: Weights | None = None
        self._checksum = ""
        self._batcher: DynamicBatcher

    def load(self, task: Task) -> Weights:
        """Load the weights. This is called once for each task, off the event loop."""
        raise NotImplementedError

    def estimator(self, loaded: Any, device: str, request: Request, /) -> Any:
        """An unfitted estimator that uses `loaded`, the device's entry in `Weights.on_device`."""
        raise NotImplementedError

    def make_device(self, loaded: Any, device: str) -> Device:
        """By default, a device takes one request at a time."""
        return Device(partial(self._predict_on, loaded, device))

    def predict_batch(self, model: Any, requests: Sequence[Request]) -> Sequence[Floats]:
        """Answer several requests in one pass. Needed only if `make_device` allows batches."""
        raise NotImplementedError

    def _predict_on(
        self,
        loaded: Any,
        device: str,
        requests: Sequence[Request],
    ) -> Sequence[Floats]:
        first = requests[0]
        with _DEVICE_LOCKS[device]:
            model = self.estimator(loaded, device, first)
            if len(requests) > 1:
                return self.predict_batch(model, requests)
            return [fit_and_predict(model, first, first.x, first.queries)]

    @property
    def name(self) -> str:
        if not self._weights:
            return self._title
        devices = list(self._weights.on_device)
        name = f"{self._title} on {devices[0].partition(':')[0]}"
        return f"{name} ({len(devices)} devices)" if len(devices) > 1 else name

    @property
    def identity(self) -> str:
        options = sorted(item for item in self.options.items() if item[0] not in _SPEED_ONLY)
        if all(_is_scalar(value) for _, value in options):
            return digest(self.package, self._checksum, repr(options))
        # The repr of an object can leave things out.
        return digest(self.package, self._checksum, visible_digest(options))

    @property
    def recipe(self) -> dict[str, Any] | None:
        options = {name: value for name, value in self.options.items() if name != "device"}
        if not all(map(_is_scalar, options.values())):
            return None
        path = str(self.path) if self.path else None
        return {"backend": self.package, "version": self.version, "model_path": path, **options}

    def without_secrets(self) -> dict[str, Any]:
        model = {"backend": self.package, "version": self.version, "model_path": self.path}
        return model | self.options

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        model = await off_loop(self._load_once, task)
        opened = copy.copy(self)
        opened._weights = model.weights
        opened._checksum = model.checksum
        opened._batcher = model.batcher
        opened.limits = model.weights.limits
        opened.card = model.weights.card
        opened.concurrency = model.batcher.concurrency
        yield opened

    async def predict(self, request: Request) -> Floats:
        return await self._batcher.predict(request)

    def check_options(self, estimator_class: Any) -> None:
        """Refuse an option that the package's estimator does not have, or that we set ourselves."""
        known = set(estimator_class().get_params()) - {"categorical_features_indices"}
        unknown = set(self.options) - known
        if unknown:
            raise InputError(f"The {self.package} backend has no option {unknown.pop()!r}.")

    def _load_once(self, task: Task) -> _LoadedModel:
        with _LOADING_LOCK:
            if task in self._loaded:
                return self._loaded[task]
            try:
                weights = self.load(task)
            except InputError:
                raise
            except Exception as error:
                raise Fatal(self._load_failure(task, error), billed=False) from error
            with weights.path.open("rb") as file:
                checksum = hashlib.file_digest(file, "sha256").hexdigest()
            devices = [self.make_device(each, name) for name, each in weights.on_device.items()]
            self._loaded[task] = _LoadedModel(weights, checksum, DynamicBatcher(devices))
            return self._loaded[task]

    def _load_failure(self, task: Task, error: Exception) -> str:
        first_line = str(error).partition("\n")[0]
        cause = f"{type(error).__name__}: {first_line[:_LONGEST_CAUSE]}"
        if self.path:
            return f"{self.path} cannot be loaded by {self.package} for {task} ({cause})."
        return (
            f"The weights of {self._title} could not be fetched ({cause}). "
            "If you have the checkpoint file, give its path: "
            f'--model-path FILE, or connect("{self.package}", model_path=...).'
        )


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | int | float | None)
