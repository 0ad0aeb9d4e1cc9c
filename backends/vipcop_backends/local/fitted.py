"""Fitted models that are kept for the next request about the same context."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

MOST_BYTES = 3 * 10**9  # TabPFN v2's attention cache for 1,000 rows by 100 columns just fits
MOST_MODELS = 64  # the size of an estimator is only a guess, so their number is bounded too


class _Entry(NamedTuple):
    owner: int
    key: Hashable
    model: Any
    n_bytes: int


class FittedModels:
    """A bounded store. The model that has been idle for longest is dropped first.

    A model leaves the store while it is in use. So no two threads share one, and one that has
    failed is not used again.

    Example:
        >>> store, backend = FittedModels(), object()
        >>> with store.keeping(backend):
        ...     with store.use(backend, "context", fit=list, size_of=len) as model:
        ...         model.append("seen")
        ...     with store.use(backend, "context", fit=list, size_of=len) as model:
        ...         model
        ['seen']
    """

    def __init__(self, most_bytes: int = MOST_BYTES, most_models: int = MOST_MODELS) -> None:
        self._most_bytes = most_bytes
        self._most_models = most_models
        self._idle: list[_Entry] = []
        self._open_blocks: Counter[int] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def keeping(self, owner: object) -> Iterator[None]:
        """Keep this owner's models until the last such block ends."""
        with self._lock:
            self._open_blocks += Counter([id(owner)])
        try:
            yield
        finally:
            with self._lock:
                self._open_blocks -= Counter([id(owner)])
                self._idle = [each for each in self._idle if each.owner in self._open_blocks]

    @contextmanager
    def use(
        self,
        owner: object,
        key: Hashable,
        fit: Callable[[], T],
        size_of: Callable[[T], int],
    ) -> Iterator[T]:
        """The owner's model for this key, which is fitted only if none is idle.

        Args:
            key: Equal for equal contexts. If it is empty, the model is not kept.
            fit: Makes the fitted model.
            size_of: About how many bytes a fitted model holds.
        """
        entry = self._take(id(owner), key)
        model = entry.model if entry else fit()
        yield model
        if key:
            self._put(entry or _Entry(id(owner), key, model, size_of(model)))

    def _take(self, owner: int, key: Hashable) -> _Entry | None:
        with self._lock:
            for position, entry in enumerate(self._idle):
                if entry.owner == owner and entry.key == key:
                    return self._idle.pop(position)
        return None

    def _put(self, entry: _Entry) -> None:
        with self._lock:
            if entry.owner not in self._open_blocks or entry.n_bytes > self._most_bytes:
                return
            self._idle.append(entry)
            del self._idle[: -self._most_models]
            while sum(each.n_bytes for each in self._idle) > self._most_bytes:
                del self._idle[0]


FITTED = FittedModels()
"""All local backends share one store, since they share the machine's memory."""
