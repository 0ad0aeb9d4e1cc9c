"""What local foundation models share: a checkpoint that is loaded once, and one pass at a time on each device."""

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
from typing import Any, ClassVar

from vipcop_backends.local.batching import DynamicBatcher, Lane
from vipcop_backends.local.estimator import fit_and_predict
from vipcop_remote.backend import Backend, Call, Card, Limits, Request
from vipcop_remote.core.context import Floats, Task, digest
from vipcop_remote.core.identity import visible_digest
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import Fatal, InputError, missing_extra

_SPEED_ONLY = ("device", "memory_saving_mode", "n_jobs", "n_preprocessing_jobs", "show_progress_bar")
_LOADING = threading.Lock()
_ON_DEVICE: dict[str, threading.Lock] = defaultdict(threading.Lock)  # the packages promise no thread safety


@dataclass(frozen=True)
class Weights:
    on_device: dict[str, Any]
    """For each device, whatever the subclass needs to make an estimator there."""
    path: Path
    card: Card
    limits: Limits = field(default_factory=Limits)


class CheckpointBackend(Backend):
    """A subclass says how its package loads weights, and how to make an estimator that uses them."""

    package: ClassVar[str]
    extra: ClassVar[str]
    is_local = True

    def __init__(
        self, published: str, version: str | None, model_path: str | Path | None, options: dict[str, Any]
    ) -> None:
        if find_spec(self.package) is None:
            raise missing_extra(self.extra, f"The {self.package} backend")
        if version and model_path:
            raise InputError("Give either a version or a model_path, not both.")
        self.path = Path(model_path).expanduser().absolute() if model_path else None
        if self.path and not self.path.is_file():
            raise InputError(f"There is no checkpoint file {model_path}.")
        self.version, self.options = version, options
        self._title = f"{self.package} with the checkpoint {self.path.name}" if self.path else published
        self._loaded: dict[Task, tuple[Weights, str, DynamicBatcher]] = {}
        self._weights: Weights | None = None
        self._checksum = ""
        self._fuser: DynamicBatcher

    def load(self, task: Task) -> Weights:
        raise NotImplementedError

    def estimator(self, loaded: Any, device: str, request: Request, /) -> Any:
        raise NotImplementedError

    def lane(self, loaded: Any, device: str) -> Lane:
        """By default, a device takes one request at a time."""
        return Lane(partial(self.answer, loaded, device))

    def answer(self, loaded: Any, device: str, requests: Sequence[Request]) -> Sequence[Floats]:
        with _ON_DEVICE[device]:
            model = self.estimator(loaded, device, requests[0])
            if len(requests) > 1:
                return self.fused(model, requests)
            return [fit_and_predict(model, requests[0], requests[0].x, requests[0].queries)]

    def fused(self, model: Any, requests: Sequence[Request]) -> Sequence[Floats]:
        raise NotImplementedError

    @property
    def name(self) -> str:
        devices = [device.partition(":")[0] for device in self._weights.on_device] if self._weights else []
        several = f" ({len(devices)} devices)" * (len(devices) > 1)
        return f"{self._title} on {devices[0]}{several}" if devices else self._title

    @property
    def identity(self) -> str:
        options = sorted(item for item in self.options.items() if item[0] not in _SPEED_ONLY)
        if all(isinstance(value, str | int | float | None) for _, value in options):
            return digest(self.package, self._checksum, repr(options))
        return digest(self.package, self._checksum, visible_digest(options))  # a repr can leave things out

    @property
    def recipe(self) -> dict[str, Any] | None:
        options = {name: value for name, value in self.options.items() if name != "device"}
        if not all(isinstance(value, str | int | float | None) for value in options.values()):
            return None
        return {"backend": self.package, "version": self.version, "model_path": self.path and str(self.path), **options}

    def without_secrets(self) -> dict[str, Any]:
        return {"backend": self.package, "version": self.version, "model_path": self.path, **self.options}

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        opened = copy.copy(self)
        opened._weights, opened._checksum, opened._fuser = await off_loop(self._load_once, task)
        opened.limits, opened.card = opened._weights.limits, opened._weights.card
        opened.concurrency = opened._fuser.concurrency
        yield opened

    async def predict(self, request: Request) -> Floats:
        return await self._fuser.answer(request)

    def check_options(self, kind: Any) -> None:
        if unknown := set(self.options) - (set(kind().get_params()) - {"categorical_features_indices"}):
            raise InputError(f"The {self.package} backend has no option {unknown.pop()!r}.")

    def _load_once(self, task: Task) -> tuple[Weights, str, DynamicBatcher]:
        with _LOADING:
            if task not in self._loaded:
                try:
                    weights = self.load(task)
                except InputError:
                    raise
                except Exception as error:
                    raise Fatal(self._why_not(task, error), billed=False) from error
                with weights.path.open("rb") as file:
                    checksum = hashlib.file_digest(file, "sha256").hexdigest()
                lanes = [self.lane(loaded, device) for device, loaded in weights.on_device.items()]
                self._loaded[task] = weights, checksum, DynamicBatcher(lanes)
            return self._loaded[task]

    def _why_not(self, task: Task, error: Exception) -> str:
        cause = f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')[:200]}"
        if self.path:
            return f"{self.path} cannot be loaded by {self.package} for {task} ({cause})."
        return (
            f"The weights of {self._title} could not be fetched ({cause}). If you have the checkpoint file, "
            f'give its path: --model-path FILE, or connect("{self.package}", model_path=...).'
        )
