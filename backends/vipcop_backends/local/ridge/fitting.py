"""Fitting kernel ridge regression to a context."""

from itertools import chain

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from vipcop_backends.local.ridge.model import (
    Features,
    KernelRidge,
    distance_factor,
    distances,
    kernel_blocks,
)
from vipcop_remote.backend import Request
from vipcop_remote.core.schema.columns import fill_missing

RIDGE = 0.1  # against a kernel whose diagonal is 1
MAX_CATEGORIES = 32  # for each column; the rarer ones are all encoded as zeros
SCALE_SAMPLE_ROWS = 200  # enough to estimate the mean distance
FLOAT64_ROWS = 200  # up to here, double precision costs next to nothing


def fit(request: Request) -> KernelRidge:
    """The model for the request's context. Its queries are not looked at."""
    features = _fit_features(request)
    x = features.transform(request.x)
    is_classification = request.task == "classification"
    targets = np.eye(request.y.max() + 1)[request.y] if is_classification else request.y[:, None]

    sample = x[:: 1 + len(x) // SCALE_SAMPLE_ROWS]
    length_scale = float(distances(sample, distance_factor(sample)).mean() + 1e-6)  # never zero
    x = x / length_scale

    factor = distance_factor(x)
    gram_rows = chain.from_iterable(kernel_blocks(x, factor))
    gram = np.fromiter(gram_rows, (x.dtype, len(x)), len(x))
    np.fill_diagonal(gram, 1 + RIDGE)
    cholesky = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)

    mean = targets.mean(0)
    scale = float(targets.std() or 1)
    weights = cho_solve(cholesky, ((targets - mean) / scale).astype(x.dtype), check_finite=False)
    return KernelRidge(features, length_scale, factor, weights, mean, scale, is_classification)


def _fit_features(request: Request) -> Features:
    numeric = np.setdiff1d(np.arange(request.x.shape[1]), request.categorical)
    missing_row = np.full((1, len(numeric)), np.nan)
    numbers, filled_row = fill_missing(request.x[:, numeric], missing_row)
    scales = numbers.std(0)
    columns: list[int] = []
    codes: list[float] = []
    for column in request.categorical:
        categories, counts = np.unique(request.x[:, column], return_counts=True)
        commonest = categories[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]]
        columns += [column] * len(commonest)
        codes += commonest.tolist()
    return Features(
        numeric=numeric,
        medians=filled_row[0],
        means=numbers.mean(0),
        scales=np.where(scales > 0, scales, np.inf),  # a constant column becomes zero
        category_columns=np.array(columns, int),
        category_codes=np.array(codes, float),
        dtype="float64" if len(request.x) <= FLOAT64_ROWS else "float32",
    )
