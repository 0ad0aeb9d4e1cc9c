"""What each column says about the labels when it is looked at alone.

A column's bins are its quartiles, or its commonest categories. The training rows in a query's bin
are its neighbours in that column. How far their mean label lies from the mean of all labels is the
column's *pull* on that query: the way in which the column would move a model's answer.
"""

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.columns import categorical_positions
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.labels import Labelling
from vipcop_remote.search.sampling import stratified

QUANTILES = 4  # more bins would follow finer curves, but would hide weak columns in noise
MOST_CATEGORIES = 16  # rarer categories share a bin
EDGE_ROWS = 200  # enough to place quartiles
MOST_ROWS = 20_000  # more rows hardly change a bin's mean
MOST_CELLS = 20_000_000  # bounds the time and memory on a very wide table
BLOCK_CELLS = 1_000_000  # columns are binned a block at a time, to bound memory


class ColumnBins:
    """The mean label in each bin of each usable column, over a sample of the training rows.

    Args:
        problem: The table.
        rng: Draws the sample.

    Attributes:
        rows: The sample, ascending.
        mean_label: The mean of its labels, with classes weighted as the metric weighs them.
        label_variance: Their variance about that mean.
        relevance: For each usable column, the part of that variance which its bins explain
            beyond chance. It is about 0 for a useless column.
    """

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._problem = problem
        self._labelling = Labelling(problem)
        count = min(MOST_ROWS, max(EDGE_ROWS, MOST_CELLS // len(problem.usable)))
        self.rows = stratified(problem.original_train, count, problem.strata, rng)

        labels = self._labelling.of(self.rows)
        weights = self._labelling.weights(self.rows, self._labelling.class_weights(self.rows))
        self._weights = weights / weights.mean()
        self.mean_label = np.average(labels, axis=0, weights=weights)
        deviations = labels - self.mean_label
        squares = (deviations**2).sum(1)
        self.label_variance = float(np.average(squares, weights=weights))

        self._place_bins(rng.permutation(self.rows)[:EDGE_ROWS])
        self._sums = np.zeros((self._bin_count, len(problem.usable), labels.shape[1]), np.float32)
        self._sizes = np.zeros(self._sums.shape[:2], np.float32)
        self.relevance = np.zeros(len(problem.usable))
        terms = np.column_stack([self._weights[:, None] * deviations, self._weights, self._weights**2 * squares])
        for block in _blocks(np.arange(len(problem.usable)), len(self.rows)):
            self._summarise(block, terms.astype(np.float32))

    def alignments(self, queries: Ints, slopes: Floats, columns: Ints) -> np.ndarray:
        """Each column's pull on each query, times that query's slopes: queries by columns.

        `columns` are positions among the usable ones.
        A query that is a training row is left out of its own bin, or every column would seem to
        know its label.
        """
        places = np.minimum(np.searchsorted(self.rows, queries), len(self.rows) - 1)
        is_sampled = self.rows[places] == queries
        own_weight = (is_sampled * self._weights[places]).astype(np.float32)
        deviations = self._labelling.of(self.rows[places]) - self.mean_label
        own_part = (is_sampled * (self._weights[places, None] * deviations * slopes).sum(1)).astype(np.float32)

        parts = []
        for block in _blocks(columns, len(queries)):
            bins = self._bins(queries, block)
            sums = np.zeros(bins.shape, np.float32)
            for each in range(bins.max() + 1):
                sums += (bins == each) * (slopes.astype(np.float32) @ self._sums[each, block].T)
            sizes = np.take_along_axis(self._sizes[:, block], bins, 0)
            parts.append((sums - own_part[:, None]) / (sizes - own_weight[:, None] + 1))
        return np.hstack(parts)

    def _place_bins(self, rows: Ints) -> None:
        problem = self._problem
        # Missing values sort last, so the quantiles are taken among the known ones.
        cells = np.sort(problem.cells(rows, problem.usable), axis=0)
        known = np.count_nonzero(~np.isnan(cells), axis=0)
        self._edges = np.take_along_axis(cells, np.arange(1, QUANTILES)[:, None] * known // QUANTILES, 0)

        self._categories: dict[int, Floats] = {}
        is_categorical = np.isin(problem.usable, categorical_positions(problem.columns))
        for at in np.flatnonzero(is_categorical):
            levels, counts = np.unique(problem.x[self.rows, problem.usable[at]], return_counts=True)
            self._categories[int(at)] = levels[np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]]
        self._bin_count = 1 + max([QUANTILES, *map(len, self._categories.values())])

    def _bins(self, rows: Ints, block: Ints) -> np.ndarray:
        """The bin of each of these cells. The last bin is for missing numbers and rare categories."""
        cells = self._problem.cells(rows, self._problem.usable[block])
        # A tie with an edge counts half, so a column that is mostly 0 still has two bins.
        bins = np.zeros(cells.shape, np.int8, order="F")
        for edge in self._edges[:, block]:
            bins += cells > edge
            bins += cells >= edge
        bins //= 2
        bins[np.isnan(cells)] = self._bin_count - 1

        for at in np.flatnonzero(np.isin(block, list(self._categories))):
            matches = cells[:, at, None] == self._categories[block[at]]
            bins[:, at] = np.where(matches.any(1), matches.argmax(1), self._bin_count - 1)
        return bins

    def _summarise(self, block: Ints, terms: np.ndarray) -> None:
        bins = self._bins(self.rows, block)
        for each in range(bins.max() + 1):
            totals = (bins == each).T.astype(np.float32) @ terms
            sums = totals[:, :-2]
            sizes = totals[:, -2]
            by_chance = totals[:, -1]
            self._sums[each, block] = sums
            self._sizes[each, block] = sizes
            self.relevance[block] += ((sums**2).sum(1) - by_chance) / (sizes + 1) / len(self.rows)


def _blocks(columns: Ints, rows: int) -> list[Ints]:
    step = max(1, BLOCK_CELLS // rows)
    return [columns[start : start + step] for start in range(0, len(columns), step)]
