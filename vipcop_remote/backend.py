"""What a model must offer to be searched, and what the runtime offers it in return."""

import functools
import uuid
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray

from vipcop_remote.core.context import Floats, Task, digest
from vipcop_remote.core.identity import UNKNOWN, SubclassAdditions, in_use, visible_digest
from vipcop_remote.errors import InputError

Send = Callable[[], Awaitable[Any]]
Collect = Callable[[Any], Awaitable[Any]]

BYTES_SENT: ContextVar[list[int]] = ContextVar("bytes_sent")
"""While a request is being sent, a backend may append its size here."""

UNPROVEN = "unproven "
"""The start of an identity that holds for one connection only, since the model is opaque."""

# By the id of a backend. As an attribute of the backend, the key would change its identity.
_CONNECTION_KEYS: dict[int, str] = {}

_OUR_BACKENDS = "vipcop_backends."
_SETTINGS_BYTES = 1000  # what a body holds besides its tables


class Shape(NamedTuple):
    """The size of a call."""

    rows: int
    queries: int
    columns: int


class Names(NamedTuple):
    """The text behind a request's numbers, for a model that reads it.

    Attributes:
        columns: The name of each column.
        categories: By the position of a categorical column, the text of each of its codes.
        target: The name of the target.
        classes: The text of the request's classes, 0 to k - 1. Empty in regression.
    """

    columns: tuple[str, ...]
    categories: Mapping[int, Sequence[str]]
    target: str
    classes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Request:
    """One model call: a context, and the rows to predict.

    The prediction has a row of k probabilities for each query, or in regression one number.

    Attributes:
        task: "classification" or "regression".
        x: The context. Missing values are NaN.
        y: Its labels. Classes are 0 to k - 1, each is present, and k is at least 2.
        queries: The rows to predict, with the same columns as `x`.
        categorical: The positions of the columns that hold category codes.
        queries_key: Unless it is empty, equal keys mean equal `queries`. So a backend need
            encode or send them only once.
        context_key: Unless it is empty, equal keys mean an equal context, which will be asked
            about again. So an opened backend may keep it uploaded and fitted.
        quantiles: Levels between 0 and 1, set only if `Backend.has_quantiles`. The prediction
            then has a row for each query: the mean, and then a value for each level.
        names: The text behind the numbers, set only if `Backend.reads_names`.
        is_draft: Whether a cheaper answer will do, as it does in a search's rounds. It is never
            so in the final check or in predictions. See `Backend.has_drafts`.

    Example:
        >>> Request("regression", np.zeros((5, 2)), np.zeros(5), np.zeros((3, 2))).shape
        Shape(rows=5, queries=3, columns=2)
    """

    task: Task
    x: Floats
    y: NDArray[Any]
    queries: Floats
    categorical: tuple[int, ...] = ()
    queries_key: str = ""
    context_key: str = ""
    quantiles: tuple[float, ...] = ()
    names: Names | None = None
    is_draft: bool = False

    @property
    def shape(self) -> Shape:
        return Shape(len(self.x), len(self.queries), self.x.shape[1])


@dataclass(frozen=True)
class Limits:
    """The most that a model takes in one call. None means that no limit is known.

    More queries or classes than this are spread over several calls.

    Attributes:
        rows: Rows of the context.
        columns: Columns of the context.
        classes: Classes in the context.
        cells: Context rows times columns.
        queries: Query rows.
        query_cells: Query rows times columns.
        row_pairs: Context rows times query rows.
        bytes: The body of a request.

    Example:
        >>> Limits(rows=10_000, cells=50_000).most_rows(wanted=8_000, columns=10)
        5000
    """

    rows: int | None = None
    columns: int | None = None
    classes: int | None = None
    cells: int | None = None
    queries: int | None = None
    query_cells: int | None = None
    row_pairs: int | None = None
    bytes: int | None = None

    def __post_init__(self) -> None:
        # The attributes are hashed into the identity of a user's backend. Left to the class's
        # default, this one does not orphan the runs that were recorded without it.
        if self.bytes is None:
            del vars(self)["bytes"]

    def most_rows(self, wanted: int, columns: int) -> int:
        """As many of the `wanted` context rows as the model takes."""
        by_cells = self.cells // columns if self.cells else None
        return min(cap for cap in (wanted, self.rows, by_cells) if cap)

    def most_queries(self, wanted: int, rows: int, columns: int) -> int:
        """As many of the `wanted` query rows as fit in one call."""
        caps = [wanted]
        if self.queries:
            caps.append(int(self.queries))
        if self.query_cells:
            caps.append(int(self.query_cells // columns))
        if self.row_pairs:
            caps.append(int(self.row_pairs // rows))
        return max(1, min(caps))


@dataclass(frozen=True)
class Card:
    """What a comparison shows beside a model. None means unknown.

    Attributes:
        version: The model's version.
        ensemble: The number of estimators that it averages.
        licence: The licence of its weights.
    """

    version: str | None = None
    ensemble: int | None = None
    licence: str | None = None


class Reply(NamedTuple):
    """A prediction, with the version of the model that made it.

    Attributes:
        answer: The probabilities or numbers.
        model: The version that the service announced. A run stops if this ever changes.
    """

    answer: ArrayLike
    model: str | None


class Call(Protocol):
    """The runtime's handle for a backend that needs several requests for one answer.

    The backend says what the steps are. The runtime alone waits, reserves, times out and retries.
    """

    async def step(self, kind: str | None, send: Send, collect: Collect | None = None) -> Any:
        """Send a free request.

        Args:
            kind: Which rate limit applies. None is for another host, such as storage.
            send: Sends the request once, and returns its reply.
            collect: Takes the reply, and may take further steps such as polling. If it raises
                `Transient`, the request is sent again.

        Returns:
            The result of `collect`, or else the reply.
        """

    async def paid(self, kind: str, send: Send, collect: Collect | None = None) -> Floats:
        """Like `step`, for the one request that is billed. Returns the checked prediction."""

    def remember(self, upload: str, *, until_the_end: bool = False) -> None:
        """Record an upload, so that `Backend.delete` gets it later, even after a crash.

        Args:
            upload: Whatever `delete` needs to find it.
            until_the_end: Delete it when the run ends, and not when this call does. To delete it
                sooner after all, remember it again without this.
        """

    def forget(self, upload: str) -> None:
        """Take back a `remember`."""

    def keep_receipt(self, receipt: str) -> None:
        """Record the service's id for the prediction that `paid` is now paying for.

        Call it from `send` or `collect`, as soon as the id is known. If the attempt then fails or
        the process is killed, `Backend.redeem` gets the id before anything is paid for again.
        """


class Backend:
    """The base class of models. A subclass needs `predict` and nothing else.

    A search or a prediction first calls `open`. It then calls `run` on the opened backend for each
    context, which by default is one billed `predict`. The runtime waits, retries and counts.

    Example:
        >>> class Mean(Backend):
        ...     is_local = True
        ...
        ...     async def predict(self, request):
        ...         return np.full(len(request.queries), request.y.mean())
        >>> Mean()
        <backend Mean>
    """

    concurrency: int = 1
    """Calls in flight at once, unless `connect` is told otherwise. `open` may increase it."""
    default_timeout: float | None = None
    """Seconds that one request may take, unless `connect` is told otherwise."""
    limits: Limits = Limits()
    card: Card = Card()
    query_rows: int = 4500
    """The most query rows that a search sends in one call. Pricing can lower it."""
    host: str | None = None
    """Where the data goes, if it leaves this process."""
    is_local: bool = False
    """Whether it sends nothing anywhere. With neither this nor a `host`, a dry run cannot tell."""
    token_variable: str | None = None
    """The environment variable that its token came from, if any."""
    rates: Mapping[str, str] = MappingProxyType({})
    """Known rate limits by request kind, such as `{"predict": "60/min, 1500/hour"}`."""
    requests_per_call: Mapping[str, int] = MappingProxyType({"predict": 1})
    """How many requests of each rate-limited kind make up one call."""
    has_quantiles: bool = False
    """Whether it answers `Request.quantiles`."""
    reads_names: bool = False
    """Whether it needs `Request.names`. Any other backend gets numbers alone."""
    has_drafts: bool = False
    """Whether it answers a draft more cheaply, say with fewer ensemble members.

    Its drafts are then recorded apart from its full answers.
    """
    roomy: bool = False
    """Whether a larger context costs about the same, as on a local GPU.

    The default size of a context is then the model's own limit.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.open = _keeping_identity(cls.open)  # type: ignore[method-assign]
        if _extends_our_backend(cls):
            _separate_from_parent(cls)

    @property
    def name(self) -> str:
        """The model, as reports name it."""
        return type(self).__name__

    @property
    def identity(self) -> str:
        """Text that changes whenever the predictions would.

        Recorded answers are reused only for the same identity. By default it is a digest of the
        backend's code and data. A subclass that defines its own is trusted.
        """
        visible = visible_digest(self._answers_depend_on())
        if visible.startswith(UNKNOWN):
            return _unproven(self, visible)
        return digest(visible, self.name, self.host or "")

    def _answers_depend_on(self) -> object:
        return self

    @property
    def recipe(self) -> dict[str, Any] | None:
        """Arguments for `connect` that rebuild this model, as JSON without secrets, or None."""
        return None

    def without_secrets(self) -> dict[str, Any] | None:
        """If there is no `recipe`: arguments for `connect` that are safe to pickle, or None."""
        return {"backend": self}

    def pinned(self, recipe: dict[str, Any]) -> "Backend":
        """This backend, set up to continue the run that recorded `recipe`.

        Unless the user chose a model version, it takes the recorded one.
        """
        return self

    def open(self, task: Task, call: Call) -> AbstractAsyncContextManager["Backend"]:
        """Load weights and open connections, on the running event loop and at no cost.

        Several blocks may be open at once, on different loops.

        Returns:
            A context manager, which gives the backend to call until its block ends.
        """
        return nullcontext(self)

    async def predict(self, request: Request) -> ArrayLike | Reply:
        """Predict the request's queries from its context.

        Returns:
            A row of class probabilities for each query, or in regression one number.

        Raises:
            BackendError: Its kind tells the runtime whether to wait, retry, skip or stop. Any
                other exception counts as `ModelFailed`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define predict")

    async def run(self, request: Request, call: Call) -> Floats:
        """Make one call. Override this if a call takes several requests."""
        return await call.paid("predict", lambda: self.predict(request))

    async def redeem(self, receipt: str, request: Request, call: Call) -> ArrayLike | Reply | None:
        """Fetch a prediction that is already paid for, by `call.step` alone.

        Args:
            receipt: What an earlier attempt at this request gave to `Call.keep_receipt`.
            request: The same request.
            call: For free requests, such as polling.

        Returns:
            As `predict`, or None if the service does not have it. It is then paid for again.
        """
        return None

    async def price(self, shape: Shape, call: Call) -> int:
        """The vendor tokens that a call costs, or 0 if it has no price."""
        return 0

    async def usage(self, call: Call) -> str | None:
        """What is left of the account's quota, in words."""
        return None

    async def allowance(self, call: Call) -> int | None:
        """The tokens that are left of the account's quota, or None if unknown or unlimited."""
        return None

    def body_bytes(self, request: Request) -> int:
        """The size of this request's body, to hold against `Limits.bytes`. It may block.

        By default, that of its numbers as JSON, with room for a few settings.
        """
        tables = [request.x, request.y[:, None], request.queries]
        tables = [np.ascontiguousarray(table) for table in tables]
        return len(orjson.dumps(tables, option=orjson.OPT_SERIALIZE_NUMPY)) + _SETTINGS_BYTES

    async def delete(self, uploads: Sequence[str], call: Call) -> Sequence[str]:
        """Delete remembered uploads, and return those that are certainly gone."""
        return uploads

    def require_fit(self, rows: int, columns: int) -> None:
        """Refuse a context that is past the model's `limits`. Its classes may be any number."""
        sizes = {"rows": rows, "columns": columns, "cells": rows * columns}
        for unit, size in sizes.items():
            limit = getattr(self.limits, unit)
            if limit is not None and size > limit:
                raise InputError(
                    f"{self.name} takes at most {limit:,} {unit}, and this context has {size:,}.",
                )

    def __repr__(self) -> str:
        return f"<backend {self.name}>"


def note_connection(backend: Backend, key: str) -> None:
    """Record which connection uses a backend. An unproven identity lasts as long as its key."""
    if id(backend) not in _CONNECTION_KEYS:
        weakref.finalize(backend, _CONNECTION_KEYS.pop, id(backend), None)
    _CONNECTION_KEYS[id(backend)] = key


def _keeping_identity(open_: Any) -> Any:
    """Wrap `open`, so that a backend may count, log or cache its calls and keep its identity.

    The names `_keeping_identity`, `opening` and `open_` are part of the identity of every user's
    backend that defines `open`. If they changed, its recorded runs would no longer resume.
    """
    if hasattr(open_, "keeps_identity"):
        return open_

    @asynccontextmanager
    @functools.wraps(open_)
    async def opening(self: Backend, task: Task, call: Call) -> AsyncIterator[Backend]:
        with _in_use(self):
            async with open_(self, task, call) as opened:
                with nullcontext() if opened is self else _in_use(opened):
                    yield opened

    vars(opening)["keeps_identity"] = True
    return opening


@contextmanager
def _in_use(backend: Backend) -> Iterator[None]:
    """A block in which the backend's changes to itself do not change its identity."""
    kind = type(backend)
    with ExitStack() as stack:
        identity: object = kind.identity
        if identity is _SUBCLASS_IDENTITY:
            stack.enter_context(in_use(SubclassAdditions(backend)))
            identity = _our_backend_of(kind).identity
        if identity is Backend.identity:
            stack.enter_context(in_use(backend._answers_depend_on()))
        yield


def _unproven(backend: Backend, visible: str) -> str:
    return UNPROVEN + digest(visible, _CONNECTION_KEYS.get(id(backend)) or uuid.uuid4().hex)


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith(_OUR_BACKENDS)


def _extends_our_backend(kind: type) -> bool:
    return not _is_ours(kind) and any(map(_is_ours, kind.__mro__))


def _our_backend_of(kind: type) -> Any:
    return next(filter(_is_ours, kind.__mro__))


def _separate_from_parent(kind: type) -> None:
    """Keep a user's subclass of one of our backends from passing for its parent.

    It may predict differently. With the parent's identity it would be given the parent's recorded
    answers, and with the parent's recipe `load` would rebuild the parent in its place.
    What the user defines for themselves is left alone.
    """
    replacements = {
        "identity": _SUBCLASS_IDENTITY,
        "recipe": Backend.recipe,
        "without_secrets": _subclass_without_secrets,
    }
    for name, replacement in replacements.items():
        owner = next(each for each in kind.__mro__ if name in vars(each))
        if owner is Backend or _is_ours(owner):
            setattr(kind, name, replacement)


def _subclass_identity(backend: Backend) -> str:
    """The parent's identity, with the code and attributes that the subclass adds."""
    inherited = _our_backend_of(type(backend)).identity
    if isinstance(inherited, property):
        inherited = inherited.__get__(backend)
    added = visible_digest(SubclassAdditions(backend))
    if added.startswith(UNKNOWN) or inherited.startswith(UNPROVEN):
        return _unproven(backend, inherited + added)
    return digest(inherited, added)


def _subclass_without_secrets(backend: Backend) -> dict[str, Any] | None:
    return {"backend": backend} if backend.is_local else None  # any other may hold a key


_SUBCLASS_IDENTITY = property(_subclass_identity)
