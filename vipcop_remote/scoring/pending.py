"""`PendingRequest`: a call that is wanted, and may never have to be made."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from vipcop_remote.backend import Request, Shape
from vipcop_remote.core.context import Context, Floats, Ints, digest
from vipcop_remote.core.metrics import Labels
from vipcop_remote.core.schema.columns import categorical_positions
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
    ) -> None:
        self.shape = shape
        self.needs_call = bool(np.ptp(y))
        """False if the context has one label only, which is then the answer."""
        self._y = y
        self._n_classes = n_classes
        self._categorical = categorical
        self._tables = tables
        self._queries_key = queries_key
        # A model in float32 would blur labels that lie far from zero, so it gets them shifted.
        self._offset = offset_for(y) if n_classes is None and self.needs_call else 0.0
        # Its answers are stored shifted too, and must not pass for answers to the labels as given.
        self.key = digest(key, "offset") if self._offset else key

    def build(self) -> Request:
        """The backend's request, in which the context's classes are numbered from zero."""
        x, queries = self._tables()
        if self._n_classes is None:
            y = self._y - self._offset
            return Request("regression", x, y, queries, self._categorical, self._queries_key)
        codes = np.unique(self._y, return_inverse=True)[1]
        return Request("classification", x, codes, queries, self._categorical, self._queries_key)

    def decode(self, reply: Floats) -> Floats:
        """Undo what `build` did to the labels. A class that the context lacks gets 0."""
        if self._n_classes is None:
            return reply + self._offset
        answer = np.zeros((self.shape.queries, self._n_classes))
        answer[:, np.unique(self._y)] = reply
        return answer

    def constant_answer(self) -> Floats:
        """The answer where no call is needed."""
        if self._n_classes is None:
            return np.full(self.shape.queries, self._y[0])
        return self.decode(np.ones((self.shape.queries, 1)))


def pending_requests(
    problem: Problem,
    model_identity: str,
    contexts: Sequence[Context],
    queries: Sequence[Ints],
) -> list[PendingRequest]:
    """A request for each context and its query rows. Journals on disk depend on these keys."""
    data_and_model = digest(problem.fingerprint, model_identity)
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
        queries_key = digest(problem.fingerprint, rows, context.columns)
        columns = [problem.columns[position] for position in context.columns]
        request = PendingRequest(
            key=digest(data_and_model, rows, context.rows, context.columns),
            shape=Shape(len(context.rows), len(rows), len(context.columns)),
            y=problem.y[context.rows],
            n_classes=n_classes,
            categorical=categorical_positions(columns),
            tables=partial(tables, context, rows, queries_key),
            queries_key=queries_key,
        )
        requests.append(request)
    return requests
