"""`connect`: a backend, with the limits that all its users share."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vipcop_remote.backend import Backend, Limits, note_connection
from vipcop_remote.core.credentials import lacks_query
from vipcop_remote.errors import InputError, positive_number, whole_number
from vipcop_remote.scoring.budget import Budget, Ledger, as_budget
from vipcop_remote.scoring.capacity import Capacity
from vipcop_remote.scoring.limits import LimitsLike, stated_limits
from vipcop_remote.scoring.slots import Slots
from vipcop_remote.scoring.sources import build_backend
from vipcop_remote.scoring.stopping import QuotaStatus
from vipcop_remote.scoring.throttle import Throttle, Window, parse_rate

REMOTE_TIMEOUT = 300.0  # seconds; a large context on a busy server takes minutes
Rate = str | Mapping[str, str]


class Connection:
    """What `connect` returns. Everything that uses it shares its concurrency, rate and budget.

    Attributes:
        backend: The model, not yet opened.
        options: The arguments for `connect` that the user gave, without the budget.
        capacity: What the service has shown of its limits.
        paid_slots: One is held while a paid request is being answered.
        call_slots: One is held for a whole call. Where a call has several steps there are twice
            as many, so that the next calls upload while the present ones are answered.
    """

    def __init__(
        self,
        backend: Backend,
        concurrency: int | None,
        rate: Rate | None,
        timeout: float | None,
        budget: Budget | None,
        limits: LimitsLike | None = None,
    ) -> None:
        if concurrency is not None:
            whole_number("concurrency", concurrency)
        if timeout is not None:
            positive_number("timeout", timeout)
        given: dict[str, Any] = {"concurrency": concurrency, "rate": rate, "timeout": timeout}
        stated = stated_limits(limits)
        given["limits"] = stated or None
        self.backend = backend
        self.capacity = Capacity(Limits(**stated))
        self.options = {name: value for name, value in given.items() if value is not None}
        self.timeout = timeout or backend.default_timeout or (REMOTE_TIMEOUT if backend.host else None)
        self.throttle = Throttle(_windows(backend, rate), backend.requests_per_call)
        self.ledger = Ledger(as_budget(budget), "The backend's")
        self.quota = QuotaStatus()
        self.concurrency = 0
        self.paid_slots = Slots(0)
        self.call_slots = Slots(0)
        self._key = uuid.uuid4().hex
        self.adopt(backend)

    def adopt(self, backend: Backend) -> None:
        """Take on the backend, or its opened form, which may know of more devices or workers."""
        note_connection(backend, self._key)
        offered = max(self.concurrency, backend.concurrency)
        self.concurrency = self.options.get("concurrency") or offered
        has_steps = len(backend.requests_per_call) > 1
        self.paid_slots.widen(self.concurrency)
        self.call_slots.widen(self.concurrency * (2 if has_steps else 1))

    @property
    def calls(self) -> int:
        """Attempts so far that may have been billed."""
        return self.ledger.calls

    def __deepcopy__(self, memo: object) -> "Connection":
        return self  # a cloned estimator must not get a budget and a rate limit of its own

    def __reduce__(self) -> tuple[Any, ...]:
        spec = BackendSpec.of(self)
        return BackendSpec, (spec.arguments, spec.trouble)

    def __repr__(self) -> str:
        return f"<connection to {self.backend.name}>"


@dataclass(frozen=True)
class BackendSpec:
    """What a connection is pickled as."""

    arguments: dict[str, Any]
    """For `connect`, without secrets."""
    trouble: str = ""
    """Why there are no arguments, if there are none."""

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
    if isinstance(backend, str) and "?" not in backend and "@" not in backend:
        return backend  # a name, or a URL with neither a query nor a password
    try:
        spec = backend if isinstance(backend, BackendSpec) else BackendSpec.of(connect(backend))
    except InputError:
        return BackendSpec({}, "it could not be connected")
    return spec.arguments["backend"] if hasattr(backend, "fit") else spec


def connect(
    backend: Any = "builtin",
    *,
    concurrency: int | None = None,
    rate: Rate | None = None,
    timeout: float | None = None,
    budget: Budget | None = None,
    limits: LimitsLike | None = None,
    headers: Mapping[str, str] | None = None,
    **options: Any,
) -> Connection:
    """Prepare a model for calling. Nothing is loaded or sent yet.

    Args:
        backend: A name, a URL, a scikit-learn estimator, a function, a `Backend`, or a list of
            replicas.
        concurrency: Calls in flight at once.
        rate: Calls allowed, such as "60/min, 1000/hour", or a mapping from kinds of request to
            such limits.
        timeout: Seconds that one request may take. By default 300 for a remote model, and
            unlimited for a local one.
        budget: A cap on everything that uses this connection. Its seconds count from now.
        limits: The most that one call takes, as `Limits(queries=128, bytes=300_000)`, a mapping,
            or text such as "queries=128,bytes=300kB". Each replaces the backend's own. More
            queries or classes are spread over several calls.
        headers: Sent with each HTTP request to the backend's host. They are treated as secrets,
            so they are never stored or shown, and must be given again to reconnect.
        options: Passed to the backend, such as `token=`, `transport=` or `model_path=`. With
            `cluster=`, a local backend runs on the workers of that Dask cluster.

    Returns:
        A connection, to pass as `backend=`. All the searches, scorers and predictions that get
        it share its limits. Its `calls` counts their attempts that may have been billed.

    Raises:
        VipcopError: The backend is unknown, or an option is wrong.

    Example:
        >>> from sklearn.linear_model import LogisticRegression
        >>> backend = connect(LogisticRegression(), concurrency=4, budget=Budget(calls=100))
        >>> backend.calls
        0
    """
    if isinstance(backend, BackendSpec):
        if backend.trouble:
            problem = f"This backend was not pickled, because {backend.trouble}."
            raise InputError(f"{problem} Set the backend again.")
        return connect(**backend.arguments)
    if headers:
        options["headers"] = headers
    if isinstance(backend, Connection):
        settings = (concurrency, rate, timeout, budget, limits)
        if options or any(value is not None for value in settings):
            problem = "This backend is already connected."
            raise InputError(f"{problem} Give its options to the first connect().")
        return backend
    return Connection(build_backend(backend, options), concurrency, rate, timeout, budget, limits)


def _windows(backend: Backend, rate: Rate | None) -> dict[str, list[Window]]:
    """The limits for each kind of request: the user's, or else the backend's own."""
    requests_per_call = backend.requests_per_call
    if rate is None:
        return {kind: parse_rate(text) for kind, text in backend.rates.items()}
    if isinstance(rate, Mapping):
        for kind in rate:
            if kind not in requests_per_call:
                known = ", ".join(requests_per_call)
                raise InputError(f"{backend.name} has no requests of kind {kind!r}, only {known}.")
        return {kind: parse_rate(text) for kind, text in rate.items()}
    call_limits = parse_rate(rate)
    return {
        kind: [Window(limit.requests * count, limit.seconds) for limit in call_limits]
        for kind, count in requests_per_call.items()
    }
