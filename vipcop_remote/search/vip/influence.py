"""The regression's shared terms: what a row does to the answers for its neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.labels import Labelling
from vipcop_remote.search.vip.neighbourhoods import Neighbourhoods

CELLS_AT_ONCE = 250_000  # queries times classes, so that many classes take little memory


@dataclass(frozen=True, eq=False)
class Tally:
    """Some weighted rows, by leaf: how many there are, and the sum of their labels."""

    counts: np.ndarray
    labels: np.ndarray

    def __sub__(self, other: "Tally") -> "Tally":
        return Tally(self.counts - other.counts, self.labels - other.labels)


class SharedTerms:
    """A few coefficients, one for each term of the neighbourhoods, that all rows share.

    They are fitted by least squares, kept positive, on how the answers of a round's contexts
    differ from each other. Only the normal equations are kept, so memory does not grow.
    """

    def __init__(self, problem: Problem, near: Neighbourhoods) -> None:
        self.problem = problem
        self.labelling = Labelling(problem)
        self.near = near
        self._start = near.is_local / near.is_local.sum()  # as a nearest-neighbour model would have
        self.coefficients: Floats = self._start
        self._products = np.zeros((len(self._start) + 1,) * 2)

    def tally(self, rows: Ints, weights: Floats | float = 1) -> Tally:
        by_leaf = self.near.matrix(rows).T
        weights = np.broadcast_to(weights, len(rows)).astype(np.float32)
        labels = weights[:, None] * self.labelling.of(rows).astype(np.float32)
        return Tally(by_leaf @ weights, by_leaf @ labels)

    def update(self, influence: "Influence", contexts: list[Ints], answers: list[Floats]) -> Iterator[Floats]:
        """Learn from the rows of some contexts, and their answers for the same queries.

        Returns:
            For each context, the predicted difference of its answer from their mean. They come one
            at a time, since with many classes each is large.
        """
        mean = np.mean(answers, 0)
        rows, members = memberships(contexts)
        members -= members.mean(0)
        varied = members.any(0)
        tallies = (self.tally(rows[varied], each[varied]) for each in members)
        changes = [influence.change_by_term(tally) for tally in tallies]

        for change, answer in zip(changes, answers, strict=True):
            self._add_products(change.reshape(mean.size, -1), (answer - mean).ravel())
        self.coefficients = self._solve()
        return (np.einsum("qct,t->qc", change, self.coefficients) for change in changes)

    def _add_products(self, terms: np.ndarray, observed: Floats) -> None:
        for start in range(0, len(terms), CELLS_AT_ONCE):
            block = slice(start, start + CELLS_AT_ONCE)
            both = np.column_stack([terms[block], observed[block]]).astype(float, copy=False)
            self._products += both.T @ both

    @property
    def unexplained(self) -> float:
        """The share of the answers' variance that the terms leave. It is a half until one is seen."""
        total = self._products[-1, -1]
        residual = np.append(-self.coefficients, 1)
        return float(residual @ self._products @ residual / total) if total > 0 else 0.5

    def _solve(self) -> Floats:
        squares = self._products[:-1, :-1]
        ridge = np.diag(0.01 * squares.diagonal() + 1e-9)  # neighbouring reaches are much alike
        root = np.linalg.cholesky(squares + ridge)
        wanted = np.linalg.solve(root, self._products[:-1, -1] + ridge @ self._start)
        return nnls(root.T, wanted)[0]


class Influence:
    """The model, made linear around one `answer` for some `queries`.

    A row that joins the context moves its neighbours' answers by its residual: its label, less
    what the model says where it lies. The more rows the context has there, the less they move.
    """

    def __init__(self, terms: SharedTerms, queries: Ints, answer: Floats, context: Tally) -> None:
        self._terms = terms
        self._near = terms.near
        self._queries = self._near.matrix(queries)
        self._row_weights = self._near.row_weights(context.counts)
        self._queries_nearby = self._near.local_totals(self._queries.sum(0))[:, None]
        self.move_to(answer)

    def move_to(self, answer: Floats) -> None:
        """Take another answer for the same queries."""
        answer = answer.astype(np.float32)
        totals = self._near.local_totals(self._queries.T @ answer)
        # A region without queries is taken to have the mean answer.
        self._local_answer = (totals + 0.01 * answer.mean(0)) / (self._queries_nearby + 0.01)

    def change(self, joining: Tally) -> Floats:
        """How the answer moves when these rows join the context."""
        moved = self._near.smooth(self._residuals(joining), self._row_weights, self._terms.coefficients)
        return self._queries @ moved

    def change_by_term(self, joining: Tally) -> np.ndarray:
        """The same for each term with a coefficient of 1, along the last axis."""
        moved = self._near.smooth_each(self._residuals(joining), self._row_weights)
        return np.stack([self._queries @ each for each in moved], -1)

    def effects(self, rows: Ints, slopes: list[Floats]) -> list[Floats]:
        """For each table of the scores' `slopes`, what each row adds to the scores of all the queries."""
        labelling = self._terms.labelling
        by_row = self._near.matrix(rows)
        if labelling.classes:  # looking up each row's own class takes no longer with more classes
            by_row = _with_classes(by_row, self._terms.problem.y[rows], labelling.classes)

        found = []
        for each in slopes:
            by_leaf = self._queries.T @ each.astype(np.float32)
            wanted = self._near.smooth(by_leaf, self._row_weights, self._terms.coefficients)
            already = np.einsum("ij,ij->i", wanted, self._local_answer)
            if labelling.classes:
                found.append((by_row @ (wanted - already[:, None]).ravel()).astype(float))
            else:
                found.append(by_row @ wanted[:, 0] * labelling.of(rows)[:, 0] - by_row @ already)
        return found

    def around(self, rows: Ints, by_query: Floats) -> Floats:
        """For each row, the sum of each column of `by_query` over the queries near it."""
        totals = self._near.local_totals(self._queries.T @ by_query.astype(np.float32))
        return self._near.matrix(rows) @ totals / self._near.trees

    def reach(self, rows: Ints, among: Tally) -> Floats:
        """For each row, the queries near it for each of the rows there that it is one `among`."""
        by_row = self._near.matrix(rows)
        return (by_row @ self._queries.sum(0) + 0.5) / (by_row @ among.counts + 0.5)

    def _residuals(self, tally: Tally) -> np.ndarray:
        return tally.labels - tally.counts[:, None] * self._local_answer


def _with_classes(by_leaf: sparse.csr_array, y: Ints, classes: int) -> sparse.csr_array:
    """A row-by-leaf matrix, with a column for each leaf and class."""
    cells = by_leaf.indices.reshape(len(y), -1) * classes + y[:, None].astype(by_leaf.indices.dtype)
    return sparse.csr_array((by_leaf.data, cells.ravel(), by_leaf.indptr), (len(y), by_leaf.shape[1] * classes))


def memberships(contexts: list[Ints]) -> tuple[Ints, Floats]:
    """The rows that any of these contexts holds, and for each context, a 1 for those that it does."""
    rows = np.unique(np.concatenate(contexts))
    return rows, np.array([np.isin(rows, each) for each in contexts], float)
