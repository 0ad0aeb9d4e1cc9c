"""A fitted kernel ridge model. It needs NumPy alone, so that an export can hold this file."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

MAX_Z_SCORE = 5  # so that one outlier does not set the length scale
MIN_PROBABILITY = 1e-4  # a ridge fit can go below zero, and log loss must stay finite
BLOCK_CELLS = 130_000  # a block of the kernel stays in the processor's cache
MIN_BLOCK_ROWS = 16


@dataclass(frozen=True, eq=False)
class Features:
    """Standardises numbers and one-hot encodes categories, by the context's statistics."""

    numeric: np.ndarray
    """The positions of the columns of numbers. The next three have an entry for each."""
    medians: np.ndarray
    means: np.ndarray
    scales: np.ndarray
    category_columns: np.ndarray
    """For each one-hot feature, the position of its column."""
    category_codes: np.ndarray
    """And the code for which it is 1."""
    dtype: str

    def transform(self, table: np.ndarray) -> np.ndarray:
        numbers = table[:, self.numeric]
        numbers = np.where(np.isnan(numbers), self.medians, numbers)
        z_scores = np.clip((numbers - self.means) / self.scales, -MAX_Z_SCORE, MAX_Z_SCORE)
        if not len(self.category_columns):
            return z_scores.astype(self.dtype)
        one_hot = table.take(self.category_columns, axis=1) == self.category_codes
        return np.hstack([z_scores, one_hot], dtype=self.dtype)


@dataclass(frozen=True, eq=False)
class KernelRidge:
    """A prediction is `mean + scale * kernel(query, context) @ weights`."""

    features: Features
    length_scale: float
    factor: np.ndarray
    """The `distance_factor` of the context's features."""
    weights: np.ndarray
    mean: np.ndarray
    scale: float
    is_classification: bool

    def predict(self, queries: np.ndarray) -> np.ndarray:
        """Class probabilities, or numbers."""
        rows = self.features.transform(queries) / self.length_scale
        blocks = [block @ self.weights for block in kernel_blocks(rows, self.factor)]
        predictions = self.mean + self.scale * np.vstack(blocks).astype(float)
        if not self.is_classification:
            return predictions[:, 0]
        predictions = np.maximum(predictions, MIN_PROBABILITY)
        return predictions / predictions.sum(1, keepdims=True)


def kernel_blocks(rows: np.ndarray, factor: np.ndarray) -> Iterator[np.ndarray]:
    """exp(-distance) between these rows and the context's, a block of rows at a time."""
    step = max(MIN_BLOCK_ROWS, BLOCK_CELLS // factor.shape[1])
    for start in range(0, len(rows), step):
        block = distances(rows[start : start + step], factor)
        np.negative(block, out=block)
        yield np.exp(block, out=block)


def distance_factor(x: np.ndarray) -> np.ndarray:
    """The right-hand side of |a - b|^2 = [a, |a|^2, 1] @ [-2b, 1, |b|^2], for each row b of x."""
    return np.vstack([-2 * x.T, np.ones(len(x), np.float32), (x * x).sum(1)])


def distances(rows: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Euclidean distances from `rows` to the rows of which `factor` was made."""
    left = np.column_stack([rows, (rows * rows).sum(1), np.ones(len(rows), np.float32)])
    squares = left @ factor
    np.abs(squares, out=squares)  # rounding can leave a tiny negative number
    return np.sqrt(squares, out=squares)
