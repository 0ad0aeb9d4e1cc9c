"""What a model must offer to be searched, and what the runtime offers it in return."""

import functools
import uuid
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vipcop_remote.core.context import Floats, Task, digest
from vipcop_remote.core.identity import UNKNOWN, in_use, visible_digest
from vipcop_remote.errors import InputError

Send = Callable[[], Awaitable[Any]]
Collect = Callable[[Any], Awaitable[Any]]

BYTES_SENT: ContextVar[list[int]] = ContextVar("bytes_sent")
"""While a request is being sent, a backend may append its size here."""

UNPROVEN = "unproven "
"""How an identity starts if it holds for one connection only, because the model cannot be compared with others."""

_CONNECTION_KEYS: dict[int, str] = {}  # by the id of a backend, whose own attributes must stay as they are


class Shape(NamedTuple):
    """The size of a call."""

    rows: int
    queries: int
    columns: int


@dataclass(frozen=True, eq=False, repr=False)
class Request:
    """One model call. Gaps are NaN, and the columns at the positions in `categorical` hold category codes.

    Classes in `y` are 0 to k - 1, each present, with k at least 2. The answer has a row of k probabilities for
    each query, or one number for each query in regression.
    """

    task: Task
    x: Floats
    y: NDArray[Any]
    queries: Floats
    categorical: tuple[int, ...] = ()
    queries_key: str = ""
    """If not empty, it is the same only for equal `queries`, so a backend need encode or send them just once."""

    @property
    def shape(self) -> Shape:
        return Shape(len(self.x), len(self.queries), self.x.shape[1])


@dataclass(frozen=True)
class Limits:
    """The most that a model takes in one call. None is no known limit."""

    rows: int | None = None
    columns: int | None = None
    classes: int | None = None
    cells: int | None = None
    queries: int | None = None
    query_cells: int | None = None
    row_pairs: int | None = None
    """Context rows times query rows."""

    def most_rows(self, wanted: int, columns: int) -> int:
        """As many of the `wanted` context rows as the model takes."""
        return min(cap for cap in (wanted, self.rows, self.cells and self.cells // columns) if cap)

    def most_queries(self, wanted: int, rows: int, columns: int) -> int:
        """As many of the `wanted` query rows as fit in one call."""
        caps = ((self.queries, 1), (self.query_cells, columns), (self.row_pairs, rows))
        return max(1, min([wanted, *(int(cap // each) for cap, each in caps if cap)]))


@dataclass(frozen=True)
class Card:
    """What a comparison shows beside a model. None is unknown."""

    version: str | None = None
    ensemble: int | None = None
    licence: str | None = None
    """That of the weights."""


class Reply(NamedTuple):
    """An answer that says which model gave it. A run stops if `model` ever changes."""

    answer: ArrayLike
    model: str | None


class Call(Protocol):
    """The runtime's handle for a backend that needs several requests for one answer.

    The backend says what the steps are. The runtime alone waits, reserves, times out and retries.
    """

    async def step(self, kind: str | None, send: Send, collect: Collect | None = None) -> Any:
        """Send a free request, within the rate limit for its `kind`. None is for another host, such as storage.

        `collect` is given the reply, and may take further steps such as polling. If it raises `Transient`, the
        request is sent again.
        """

    async def paid(self, kind: str, send: Send, collect: Collect | None = None) -> Floats:
        """Like `step`, for the one request that is billed. Its result is the answer, which comes back checked."""

    def remember(self, upload: str, *, until_the_end: bool = False) -> None:
        """Record something left on the server, for `Backend.delete` when the call or the run ends, or after a crash."""

    def forget(self, upload: str) -> None:
        """Take back a `remember`."""


class Backend:
    """A model that can only be called. A subclass needs `predict` and nothing else."""

    concurrency: int = 1
    """Calls in flight at once, unless `connect` is told otherwise. An opened backend may raise it."""
    limits: Limits = Limits()
    card: Card = Card()
    query_rows: int = 4500
    """The most query rows that a search should ask about in one call. A tariff can lower it."""
    host: str | None = None
    """Where the data goes, if it leaves this process."""
    is_local: bool = False
    """Whether it is known to send nothing anywhere. Without this or a `host`, a dry run says that it cannot tell."""
    token_variable: str | None = None
    """The environment variable that its token came from, if any."""
    rates: Mapping[str, str] = MappingProxyType({})
    """Known rate limits by request kind, such as `{"predict": "60/min, 1500/hour"}`."""
    requests_per_call: Mapping[str, int] = MappingProxyType({"predict": 1})
    """How many requests of each rate-limited kind make up one call."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.open = _keeping_identity(cls.open)  # type: ignore[method-assign]

    @property
    def name(self) -> str:
        """The model, as reports name it."""
        return type(self).__name__

    @property
    def identity(self) -> str:
        """Changes whenever the answers would. Recorded answers are reused only for the same identity.

        By default, a digest of the backend's code and data. A subclass that defines its own is taken at its word.
        """
        seen = visible_digest(self._answers_depend_on())
        if seen.startswith(UNKNOWN):
            return UNPROVEN + digest(seen, _CONNECTION_KEYS.get(id(self)) or uuid.uuid4().hex)
        return digest(seen, self.name, self.host or "")

    def _answers_depend_on(self) -> object:
        return self

    @property
    def recipe(self) -> dict[str, Any] | None:
        """Arguments for `connect` that give this model again, as JSON without secrets. None if there are none."""
        return None

    def without_secrets(self) -> dict[str, Any] | None:
        """Where there is no `recipe`, arguments for `connect` that may be pickled. None if there are none."""
        return {"backend": self}

    def pinned(self, recipe: dict[str, Any]) -> "Backend":
        """This backend, held to the model version in an earlier run's recipe unless it has one of its own."""
        return self

    def open(self, task: Task, call: Call) -> AbstractAsyncContextManager["Backend"]:
        """Get ready on the running event loop, at no cost, and give the backend to call until the block ends.

        Weights are loaded and connections opened here. Several blocks may be open at once, on different loops.
        """
        return nullcontext(self)

    async def predict(self, request: Request) -> ArrayLike | Reply:
        """Answer one request, or raise a `BackendError`. Any other exception counts as `ModelFailed`."""
        raise NotImplementedError(f"{type(self).__name__} must define predict")

    async def run(self, request: Request, call: Call) -> Floats:
        """The requests that make up one call."""
        return await call.paid("predict", lambda: self.predict(request))

    async def price(self, shape: Shape, call: Call) -> int:
        """The vendor tokens that a call costs, or 0 where there is no tariff."""
        return 0

    async def usage(self, call: Call) -> str | None:
        """What is left of the account's allowance, in words."""
        return None

    async def delete(self, uploads: Sequence[str], call: Call) -> Sequence[str]:
        """Delete remembered uploads, and return those that are certainly gone."""
        return uploads

    def require_fit(self, rows: int, columns: int, task: Task, labels: NDArray[Any]) -> None:
        """Refuse a context that is past the model's `limits`."""
        classes = np.count_nonzero(np.bincount(labels)) if task == "classification" else 0
        for unit, asked in (("rows", rows), ("columns", columns), ("classes", classes), ("cells", rows * columns)):
            if (most := getattr(self.limits, unit)) is not None and asked > most:
                raise InputError(f"{self.name} takes at most {most:,} {unit}, and this context has {asked:,}.")

    def __repr__(self) -> str:
        return f"<backend {self.name}>"


def note_connection(backend: Backend, key: str) -> None:
    """Say which connection is using a backend. An unproven identity stays the same for as long as the key does."""
    if id(backend) not in _CONNECTION_KEYS:
        weakref.finalize(backend, _CONNECTION_KEYS.pop, id(backend), None)
    _CONNECTION_KEYS[id(backend)] = key


def _keeping_identity(open_: Any) -> Any:
    """`open`, such that the backend may count, log or cache its calls without becoming another model."""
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


def _in_use(backend: Backend) -> AbstractContextManager[None]:
    states_its_own = type(backend).identity is not Backend.identity
    return nullcontext() if states_its_own else in_use(backend._answers_depend_on())
