"""Writing a request as RPT reads it: one table of named columns, with the labels to fill marked."""

import gzip
from collections.abc import Container, Iterable, Sequence
from itertools import chain, count
from typing import Any

import numpy as np

from vipcop_backends.remote.wire import to_json
from vipcop_remote.backend import Names, Request
from vipcop_remote.core.context import Floats

GZIP_LEVEL = 1  # as SAP's specification recommends
PLACEHOLDER = "[PREDICT]"


class Table:
    """A request, under the names and in the words that the user's table has.

    Attributes:
        target: The name of the target column, as it is sent.
        classes: The label of each class, as it is sent.

    Example:
        >>> names = Names(("y",), {0: ["red", "blue"]}, "y", ("no", "yes"))
        >>> x = np.array([[0.0], [1.0]])
        >>> request = Request("classification", x, np.array([1, 0]), x[1:], (0,), names=names)
        >>> Table(request).body()["columns"]
        {'y (2)': ['red', 'blue', 'blue'], 'y': ['yes', 'no', '[PREDICT]']}
    """

    def __init__(self, request: Request) -> None:
        names = request.names or _numbered(request)
        self.request = request
        self.target, *self._columns = _distinct([names.target, *names.columns], blank="column")
        self.classes = _distinct(names.classes, blank="(blank)")
        self._categories = names.categories

    def body(self, context_mode: str | None = None) -> dict[str, Any]:
        """The request's JSON. Types and the task are stated, so that none is guessed per call."""
        request = self.request
        columns: dict[str, Any] = {}
        schema = {}
        for position, name in enumerate(self._columns):
            cells = np.concatenate([request.x[:, position], request.queries[:, position]])
            is_text = position in request.categorical
            columns[name] = _as_text(cells, self._categories.get(position)) if is_text else cells
            schema[name] = {"dtype": "string" if is_text else "numeric"}

        placeholder = self._placeholder()
        target: dict[str, Any] = {
            "name": self.target,
            "prediction_placeholder": placeholder,
            "task_type": request.task,
        }
        labels = request.y.tolist()
        if self.classes:
            target["top_k"] = len(self.classes)
            labels = [self.classes[code] for code in labels]
        columns[self.target] = labels + [placeholder] * len(request.queries)
        schema[self.target] = {"dtype": "string" if self.classes else "numeric"}

        config: dict[str, Any] = {"target_columns": [target]}
        if context_mode:
            config["context_mode"] = context_mode
        return {"prediction_config": config, "columns": columns, "data_schema": schema}

    def encode(self, context_mode: str | None) -> bytes:
        return gzip.compress(to_json(self.body(context_mode)), GZIP_LEVEL, mtime=0)

    def _placeholder(self) -> str:
        """Text that no cell holds. A context row that held it would be taken for a query."""
        words = set(chain(self.classes, *self._categories.values()))
        return _unused(PLACEHOLDER, words)


def _numbered(request: Request) -> Names:
    """Names for a request that has none, such as one that `vipcop serve` received."""
    columns = tuple(f"x{position}" for position in range(request.shape.columns))
    n_classes = int(request.y.max()) + 1 if request.task == "classification" else 0
    return Names(columns, {}, "target", tuple(map(str, range(n_classes))))


def _as_text(codes: Floats, categories: Sequence[str] | None) -> list[str | None]:
    """The text of each code, and None for a missing value."""
    distinct, positions = np.unique(codes, return_inverse=True)
    words = np.full(len(distinct), None)
    for position, code in enumerate(distinct.tolist()):
        if not np.isnan(code):
            words[position] = categories[int(code)] if categories else f"{code:.15g}"
    return words[positions].tolist()


def _distinct(names: Iterable[str], blank: str) -> list[str]:
    """These names, with repeated ones numbered and empty ones replaced."""
    taken: dict[str, None] = {}  # a set that keeps its order
    for name in names:
        taken[_unused(name.strip() or blank, taken)] = None
    return list(taken)


def _unused(name: str, taken: Container[str]) -> str:
    candidates = chain([name], (f"{name} ({number})" for number in count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)
