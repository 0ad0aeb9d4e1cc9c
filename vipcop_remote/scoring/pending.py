"""`PendingRequest`: a call that is wanted, and may never have to be made."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from vipcop_remote.backend import Backend, Names, Request, Shape
from vipcop_remote.core.context import Context, Floats, Ints, digest
from vipcop_remote.core.metrics import Labels
from vipcop_remote.core.schema.columns import Column, categorical_positions
from vipcop_remote.core.schema.offsets import offset_for
from vipcop_remote.data.problem import Problem


class PendingRequest:
    """One context and its queries, before their cells are gathered.

    Its key and shape are enough to look it up in the journal and to price it. It becomes the
    backend's `Request` only when its turn comes, so a long batch holds few tables in memory.

    Args:
        key: Equal for two requests only if the model would answer them alike.
        shape: The size of the call.
        y: The context's labels: class codes, or numbers.
        n_classes: The number of classes in the whole table, or None in regression.
        categorical: The positions of the columns that hold category codes.
        tables: Returns the features of the context, and those of the queries.
        queries_key: See `Request.queries_key`.
        context_key: See `Request.context_key`.
        quantiles: See `Request.quantiles`. They become part of the key.
        names: From `names_of`, with the classes of the whole table. They reach only a backend
            that reads names.
        is_draft: See `Request.is_draft`. If the backend has drafts, `key` must tell them apart.
    """

    def __init__(
        self,
        key: str,
        shape: Shape,
        y: Labels,
        n_classes: int | None,
        categorical: tuple[int, ...],
        tables: Callable[[], tuple[Floats, Floats]],
        queries_key: str = "",
        *,
        context_key: str = "",
        quantiles: tuple[float, ...] = (),
        names: Names | None = None,
        is_draft: bool = False,
    ) -> None:
        self.context_key = context_key
        self.quantiles = tuple(map(float, quantiles))
        self.names = names
        self.is_draft = is_draft
        self.shape = shape
        self.needs_call = bool(np.ptp(y))
        """False if the context has one label only, which is then the answer."""
        self.is_piece = False
        """Whether it is one of several calls that answer a larger request."""
        self._y = y
        self._n_classes = n_classes
        self._categorical = categorical
        self.tables = tables
        self._queries_key = queries_key
        # A model in float32 would blur labels that lie far from zero, so it gets them shifted.
        self._offset = offset_for(y) if n_classes is None and self.needs_call else 0.0
        # Its answers are stored shifted too, and must not pass for answers to the labels as given.
        self.key = digest(key, "offset") if self._offset else key
        if quantiles:
            self.key = digest(self.key, repr(self.quantiles))

    @property
    def classes(self) -> int:
        """The number of classes in the context, or 0 in regression."""
        return 0 if self._n_classes is None else int(np.count_nonzero(np.bincount(self._y)))

    def piece(
        self,
        key: str,
        start: int,
        stop: int,
        tables: Callable[[], tuple[Floats, Floats]],
    ) -> "PendingRequest":
        """The same context with a run of the queries. `tables` may cache the whole's."""

        def own_tables() -> tuple[Floats, Floats]:
            x, queries = tables()
            return x.copy(), queries[start:stop].copy()  # a model may write into them

        piece = copy.copy(self)
        piece.key = key
        piece.is_piece = True
        piece.shape = self.shape._replace(queries=stop - start)
        piece.tables = own_tables
        if piece.shape != self.shape:
            piece._queries_key = self._queries_key and f"{self._queries_key} {start}:{stop}"
            piece.context_key = self.context_key or self.key
        return piece

    def regrouped(self, groups: Ints) -> "PendingRequest":
        """The same request, with each of the context's classes replaced by its group."""
        present, codes = np.unique(self._y, return_inverse=True)
        request = copy.copy(self)
        request._y = groups[codes]
        request._n_classes = int(groups.max()) + 1
        request.context_key = self.context_key and digest(self.context_key, groups)
        if self.names:
            texts = self.names.classes
            members = [present[groups == group] for group in range(request._n_classes)]
            labels = [" or ".join(texts[code] for code in each) for each in members]
            request.names = self.names._replace(classes=tuple(labels))
        return request

    def build(self, backend: Backend) -> Request:
        """The backend's request, in which the context's classes are numbered from zero."""
        x, queries = self.tables()
        names = self.names if backend.reads_names else None
        y: Labels
        if self._n_classes is None:
            y = self._y - self._offset
        else:
            present, y = np.unique(self._y, return_inverse=True)
            if names:
                names = names._replace(classes=tuple(names.classes[code] for code in present))
        return Request(
            task="regression" if self._n_classes is None else "classification",
            x=x,
            y=y,
            queries=queries,
            categorical=self._categorical,
            queries_key=self._queries_key,
            context_key=self.context_key,
            quantiles=self.quantiles,
            names=names,
            is_draft=self.is_draft,
        )

    def decode(self, reply: Floats) -> Floats:
        """Undo what `build` did to the labels. A class that the context lacks gets 0."""
        if self._n_classes is None:
            has_unwanted_quantiles = reply.ndim > 1 and not self.quantiles
            return (reply[:, 0] if has_unwanted_quantiles else reply) + self._offset
        answer = np.zeros((self.shape.queries, self._n_classes))
        answer[:, np.unique(self._y)] = reply
        return answer

    def constant_answer(self) -> Floats:
        """The answer where no call is needed."""
        if self.quantiles:
            return np.full((self.shape.queries, 1 + len(self.quantiles)), self._y[0])
        if self._n_classes is None:
            return np.full(self.shape.queries, self._y[0])
        return self.decode(np.ones((self.shape.queries, 1)))


def names_of(columns: Sequence[Column], target: str, classes: Iterable[object] | None) -> Names:
    """The names of a context's columns, of the target, and of all the table's classes."""
    return Names(
        columns=tuple(column.name for column in columns),
        categories={at: columns[at].categories for at in categorical_positions(columns)},
        target=target,
        classes=() if classes is None else tuple(map(str, classes)),
    )


def pending_requests(
    problem: Problem,
    model_identity: str,
    contexts: Sequence[Context],
    queries: Sequence[Ints],
    *,
    quantiles: tuple[float, ...] = (),
    is_draft: bool = False,
) -> list[PendingRequest]:
    """A request for each context and its query rows. Journals on disk depend on these keys."""
    n_classes = None if problem.classes is None else len(problem.classes)
    latest_queries: dict[str, Floats] = {}  # most contexts of a round share their query table

    def tables(context: Context, rows: Ints, queries_key: str) -> tuple[Floats, Floats]:
        query_table = latest_queries.get(queries_key)
        if query_table is None:
            query_table = np.ascontiguousarray(problem.cells(rows, context.columns))
            latest_queries.clear()
            latest_queries[queries_key] = query_table
        context_table = np.ascontiguousarray(problem.cells(context.rows, context.columns))
        return context_table, query_table.copy()  # a model may write into what it is given

    requests = []
    for context, rows in zip(contexts, queries, strict=True):
        data = problem.fingerprint_for(context.columns)
        data_and_model = digest(data, model_identity)
        queries_key = digest(data, rows, context.columns)
        columns = [problem.columns[position] for position in context.columns]
        request = PendingRequest(
            key=digest(data_and_model, rows, context.rows, context.columns),
            shape=Shape(len(context.rows), len(rows), len(context.columns)),
            y=problem.y[context.rows],
            n_classes=n_classes,
            categorical=categorical_positions(columns),
            tables=partial(tables, context, rows, queries_key),
            queries_key=queries_key,
            quantiles=quantiles,
            names=names_of(columns, problem.target, problem.classes),
            is_draft=is_draft,
        )
        requests.append(request)
    return requests
