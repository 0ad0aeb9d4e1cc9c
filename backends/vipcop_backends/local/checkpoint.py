"""What local foundation models share: weights that load once, and one pass at a time a device."""

import copy
import hashlib
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from vipcop_backends.local.batching import Device, DynamicBatcher
from vipcop_backends.local.calling import our_errors, predictions
from vipcop_backends.local.fitted import FITTED, MOST_BYTES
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

# On a CPU, a call's time grows with the network's weights times the rows. With these, TabPFN v2
# gets the fewest queries, and a network a fifth of its size gets the usual number.
CPU_WEIGHTS_TIMES_QUERIES = 7 * 10**9
FEWEST_CPU_QUERIES = 1000  # with fewer, the context's own 1,000 rows take most of the time

# An attention cache, for each ensemble member. TabPFN v2's grows with the cells. The later
# architectures and TabICL have one for each row.
CACHE_BYTES_PER_CELL = 3100
CACHE_BYTES_PER_ROW = 50_000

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
    count: int
    """The number of weights in the network."""
    members: int
    """The size of the ensemble, with the user's options."""
    limits: Limits = field(default_factory=Limits)

    def is_on(self, kind: str) -> bool:
        """Whether every device is of this kind, such as "cpu" or "cuda"."""
        return all(device.partition(":")[0] == kind for device in self.on_device)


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
        drafts: Whether a search's rounds use one ensemble member, and on a CPU fewer queries.
            By default, they do on a CPU.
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
        drafts: bool | None,
        options: dict[str, Any],
    ) -> None:
        if find_spec(self.package) is None:
            raise missing_extra(self.extra, f"The {self.package} backend")
        if version and model_path:
            raise InputError("Give either a version or a model_path, not both.")
        if drafts not in (None, True, False):
            raise InputError(f"drafts must be true or false, not {drafts!r}.")
        self.path = Path(model_path).expanduser().absolute() if model_path else None
        if self.path and not self.path.is_file():
            raise InputError(f"There is no checkpoint file {model_path}.")
        self.version = version
        self.options = options
        self._drafts = drafts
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

    def estimator(self, weights: Weights, device: str, request: Request, /) -> Any:
        """An unfitted estimator that uses the device's entry in `Weights.on_device`.

        It has one ensemble member if `request.is_draft`, and an attention cache if
        `cache_bytes(weights, request)` is not 0.
        """
        raise NotImplementedError

    def make_device(self, weights: Weights, device: str) -> Device:
        """By default, a device takes one request at a time."""
        return Device(partial(self._predict_on, weights, device))

    def predict_batch(self, model: Any, requests: Sequence[Request]) -> Sequence[Floats]:
        """Answer several requests in one pass. Needed only if `make_device` allows batches."""
        raise NotImplementedError

    def _predict_on(
        self,
        weights: Weights,
        device: str,
        requests: Sequence[Request],
    ) -> Sequence[Floats]:
        first = requests[0]
        with _DEVICE_LOCKS[device], our_errors(self._title, first):
            if len(requests) > 1:
                return self.predict_batch(self.estimator(weights, device, first), requests)
            with FITTED.use(
                weights,
                first.context_key and (first.context_key, device, first.is_draft),
                fit=lambda: self.estimator(weights, device, first).fit(first.x, first.y),
                size_of=lambda _: cache_bytes(weights, first) or weights.members * first.x.nbytes,
            ) as model:
                return [predictions(model, first, first.queries)]

    @property
    def name(self) -> str:
        if not self._weights:
            return self._title
        devices = list(self._weights.on_device)
        name = f"{self._title} on {devices[0].partition(':')[0]}"
        return f"{name} ({len(devices)} devices)" if len(devices) > 1 else name

    @property
    def checkpoint(self) -> Path:
        """The file that the weights came from. It is known once the backend is open."""
        assert self._weights
        return self._weights.path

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
        options |= self._chosen_drafts()
        path = str(self.path) if self.path else None
        return {"backend": self.package, "version": self.version, "model_path": path, **options}

    def without_secrets(self) -> dict[str, Any]:
        model = {"backend": self.package, "version": self.version, "model_path": self.path}
        return model | self.options | self._chosen_drafts()

    def _chosen_drafts(self) -> dict[str, bool]:
        return {} if self._drafts is None else {"drafts": self._drafts}

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        model = await off_loop(self._load_once, task)
        weights = model.weights
        opened = copy.copy(self)
        opened._weights = weights
        opened._checksum = model.checksum
        opened._batcher = model.batcher
        opened.limits = weights.limits
        opened.card = weights.card
        opened.concurrency = model.batcher.concurrency
        opened.has_quantiles = task == "regression"
        opened.roomy = weights.is_on("cuda")
        wants_drafts = weights.is_on("cpu") if self._drafts is None else self._drafts
        opened.has_drafts = wants_drafts and weights.members > 1
        if weights.is_on("cpu") and wants_drafts:
            affordable = max(FEWEST_CPU_QUERIES, CPU_WEIGHTS_TIMES_QUERIES // weights.count)
            opened.query_rows = min(self.query_rows, affordable)
        with FITTED.keeping(weights):
            yield opened

    async def predict(self, request: Request) -> Floats:
        is_draft = request.is_draft and self.has_drafts
        return await self._batcher.predict(replace(request, is_draft=is_draft))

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
            devices = [self.make_device(weights, name) for name in weights.on_device]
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


def cache_bytes(weights: Weights, request: Request) -> int:
    """About the size of the context's attention cache, or 0 if it is to have none.

    With one, later queries cost no pass over the context. So a context that will be asked about
    again gets one, if there is room for it.
    """
    rows, _, columns = request.shape
    n_bytes = weights.members * rows * max(CACHE_BYTES_PER_ROW, CACHE_BYTES_PER_CELL * columns)
    return n_bytes if request.context_key and n_bytes <= MOST_BYTES else 0


def count_weights(network: Any) -> int:
    """The number of weights in a torch module."""
    return sum(tensor.numel() for tensor in network.parameters())


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | int | float | None)
