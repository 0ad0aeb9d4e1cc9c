"""Contexts that clients have asked the server to keep, so that they need send only queries."""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from vipcop_remote.core.context import Floats, Task
from vipcop_remote.core.schema.columns import Column

MOST_CONTEXTS = 64
MOST_BYTES = 500_000_000  # a context of 10,000 rows by 500 columns takes a sixth of this


class UnknownModel(Exception):
    """No context has this `model_id`, or none has any longer."""


@dataclass(frozen=True, eq=False)
class Context:
    """A decoded context, with what it takes to encode queries in the same way."""

    task: Task
    x: Floats
    y: NDArray[Any]
    categorical: tuple[int, ...]
    classes: list[Any] | None
    columns: Sequence[Column]
    header: pd.Index
    """The names of the columns as they were sent."""
    key: str = ""
    """If it is to be kept, its `Request.context_key`."""
    n_bytes: int = 0
    """If it is to be kept, about how much memory that takes."""


class KeptContexts:
    """A bounded store, by `model_id`. The context that was used longest ago is dropped first."""

    def __init__(self) -> None:
        self._contexts: OrderedDict[str, Context] = OrderedDict()
        self._lock = threading.Lock()  # requests are decoded in threads

    def add(self, context: Context) -> str | None:
        """Its new id, which no other client can guess. None if it is too large to keep."""
        if context.n_bytes > MOST_BYTES:
            return None
        model_id = secrets.token_hex(16)
        with self._lock:
            self._contexts[model_id] = context
            while len(self._contexts) > MOST_CONTEXTS or self._n_bytes() > MOST_BYTES:
                self._contexts.popitem(last=False)
        return model_id

    def get(self, model_id: str) -> Context:
        with self._lock:
            if model_id not in self._contexts:
                raise UnknownModel
            self._contexts.move_to_end(model_id)
            return self._contexts[model_id]

    def _n_bytes(self) -> int:
        return sum(context.n_bytes for context in self._contexts.values())
