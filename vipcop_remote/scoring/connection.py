"""`connect`: a backend, with the limits that all its users share."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vipcop_remote.backend import Backend, note_connection
from vipcop_remote.core.credentials import lacks_query
from vipcop_remote.errors import InputError, Stopped, positive_number, whole_number
from vipcop_remote.scoring.budget import Budget, Ledger, as_budget
from vipcop_remote.scoring.slots import Slots
from vipcop_remote.scoring.sources import build_backend
from vipcop_remote.scoring.throttle import Throttle, Window, parse_rate

REMOTE_TIMEOUT = 300.0
Rate = str | Mapping[str, str]


class Connection:
    """What `connect` returns. Every search and prediction that uses it shares its concurrency, rate and budget."""

    def __init__(
        self, backend: Backend, concurrency: int | None, rate: Rate | None, timeout: float | None, budget: Budget | None
    ) -> None:
        if concurrency is not None:
            whole_number("concurrency", concurrency)
        if timeout is not None:
            positive_number("timeout", timeout)
        self.backend = backend
        self.timeout = timeout or (REMOTE_TIMEOUT if backend.host else None)
        self.slots, self.underway = Slots(0), Slots(0)
        """For calls that are being answered, and for those together with the next ones, which may be uploading."""
        self.throttle = Throttle(_windows(backend, rate), backend.requests_per_call)
        self.ledger = Ledger(as_budget(budget), "The backend's")
        self.quota_stop: Stopped | None = None
        """The latest refusal for quota. It stops every run that was open at the time."""
        given: dict[str, Any] = {"concurrency": concurrency, "rate": rate, "timeout": timeout}
        self.options = {name: value for name, value in given.items() if value is not None}
        self.concurrency = 0
        self._key = uuid.uuid4().hex
        self.make_room(backend)

    def make_room(self, backend: Backend) -> None:
        """Once it is open, a backend may know of more devices or workers."""
        note_connection(backend, self._key)
        self.concurrency = self.options.get("concurrency") or max(self.concurrency, backend.concurrency)
        self.slots.widen(self.concurrency)
        self.underway.widen(self.concurrency * (2 if len(backend.requests_per_call) > 1 else 1))

    @property
    def calls(self) -> int:
        """Attempts so far that may have been billed."""
        return self.ledger.calls

    def __deepcopy__(self, memo: object) -> "Connection":
        return self  # a cloned estimator must not get a budget and a rate limit of its own

    def __reduce__(self) -> tuple[Any, ...]:
        return BackendSpec, tuple(vars(BackendSpec.of(self)).values())

    def __repr__(self) -> str:
        return f"<connection to {self.backend.name}>"


@dataclass(frozen=True)
class BackendSpec:
    """What a connection is pickled as: the arguments for `connect` without secrets, or why there are none."""

    arguments: dict[str, Any]
    trouble: str = ""

    @classmethod
    def of(cls, connection: Connection) -> "BackendSpec":
        backend = connection.backend
        if connection.ledger.budget != Budget():
            return cls({}, "it had a budget, which two processes cannot share")
        arguments = backend.recipe or backend.without_secrets()
        if not arguments or lacks_query(arguments["backend"]):
            return cls({}, "it may hold a key")
        return cls(arguments | connection.options)


def portable(backend: Any) -> Any:
    """What to pickle in place of anything that `connect` takes."""
    if isinstance(backend, str) and not {"?", "@"} & set(backend):
        return backend
    try:
        recipe = backend if isinstance(backend, BackendSpec) else BackendSpec.of(connect(backend))
    except InputError:
        return BackendSpec({}, "it could not be connected")
    return recipe.arguments["backend"] if hasattr(backend, "fit") else recipe


def connect(
    backend: Any = "builtin",
    *,
    concurrency: int | None = None,
    rate: Rate | None = None,
    timeout: float | None = None,
    budget: Budget | None = None,
    **options: Any,
) -> Connection:
    """Prepare a model for calling. Nothing is loaded or sent yet.

    Args:
        backend: A name, a URL, a scikit-learn estimator, a function, a `Backend`, or a list of replicas.
        concurrency: Calls in flight at once.
        rate: Calls allowed, such as "60/min, 1000/hour", or a mapping from request kinds to such limits.
        timeout: Seconds that one request may take: 300 for a remote model, and unlimited for a local one.
        budget: A cap on everything that uses this connection. Its seconds count from now.
        options: Passed to the backend, such as `token=` or `model_path=`. With `cluster=`, a local backend runs
            on the workers of that Dask cluster.
    """
    if isinstance(backend, BackendSpec):
        if backend.trouble:
            raise InputError(f"This backend was not pickled, because {backend.trouble}. Set the backend again.")
        return connect(**backend.arguments)
    if isinstance(backend, Connection):
        if options or any(value is not None for value in (concurrency, rate, timeout, budget)):
            raise InputError("This backend is already connected. Give its options to the first connect().")
        return backend
    return Connection(build_backend(backend, options), concurrency, rate, timeout, budget)


def _windows(backend: Backend, rate: Rate | None) -> dict[str, list[Window]]:
    kinds = backend.requests_per_call
    if rate is not None and not isinstance(rate, Mapping):
        windows = parse_rate(rate)
        return {
            kind: [Window(each.requests * count, each.seconds) for each in windows] for kind, count in kinds.items()
        }
    if unknown := set(rate or ()) - set(kinds):
        raise InputError(f"{backend.name} has no requests of kind {unknown.pop()!r}, only {', '.join(kinds)}.")
    return {kind: parse_rate(text) for kind, text in (backend.rates if rate is None else rate).items()}
