"""The paper's noise protocols: half the rows or columns are dropped, and junk takes their place.

S1  rows whose columns are each drawn on their own
S2  rows from one Gaussian with the table's mean and covariance
F1  columns that are a kept column plus Gaussian noise of three times its variance
F2  columns that are a kept column, shuffled
F   each junk column is F1 or F2, at random

Junk rows get a label drawn from the table's labels.
"""

from dataclasses import dataclass, replace

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.columns import Column, categorical_positions, fill_missing
from vipcop_remote.data.problem import NONE, Problem
from vipcop_remote.errors import InputError

KINDS = ("S1", "S2", "F1", "F2", "F")


@dataclass(frozen=True, eq=False)
class Noisy:
    problem: Problem
    junk_rows: Ints
    junk_columns: Ints


def add_noise(problem: Problem, kind: str | None, rng: np.random.Generator) -> Noisy:
    """Only training rows become junk. A junk column is junk in every row, as new data's would be."""
    if kind is None:
        return Noisy(problem, NONE, NONE)
    if kind not in KINDS:
        raise InputError(f"Unknown noise {kind!r}. Choose from {', '.join(KINDS)}.")
    spoil = _junk_rows if kind.startswith("S") else _junk_columns
    return spoil(replace(problem, all_categories={}), kind, rng)


def _junk_rows(problem: Problem, kind: str, rng: np.random.Generator) -> Noisy:
    junk = np.sort(rng.permutation(problem.train)[: len(problem.train) // 2])
    x = problem.x.copy(order="F")
    y = problem.y.copy()
    real = problem.x[problem.train]
    if kind == "S1":
        donors = rng.integers(len(real), size=(len(junk), x.shape[1]))
        x[junk] = np.take_along_axis(real, donors, axis=0)
    else:
        x[junk] = _gaussian_like(real, len(junk), rng)
        for position in categorical_positions(problem.columns):
            last_code = max(0, len(problem.columns[position].categories) - 1)
            x[junk, position] = np.clip(np.round(x[junk, position]), 0, last_code)
    y[junk] = rng.choice(problem.y[problem.train], len(junk))
    return Noisy(replace(problem, x=x, y=y, validation_may_differ=True), junk, NONE)


def _gaussian_like(x: Floats, count: int, rng: np.random.Generator) -> Floats:
    (x,) = fill_missing(x)
    covariance_root = np.linalg.qr(x - x.mean(0), mode="r") / np.sqrt(len(x) - 1)
    return x.mean(0) + rng.normal(size=(count, len(covariance_root))) @ covariance_root


def _junk_columns(problem: Problem, kind: str, rng: np.random.Generator) -> Noisy:
    junk, kept = np.split(rng.permutation(problem.usable), [len(problem.usable) // 2])
    x = problem.x.copy(order="F")
    columns = list(problem.columns)
    for position, source in zip(junk, rng.choice(kept, len(junk)), strict=True):
        name = f"{columns[position].name} (junk)"
        if kind == "F1" or (kind == "F" and rng.random() < 0.5):
            (known,) = fill_missing(x[problem.train, source, None])
            x[:, position] = x[:, source] + rng.normal(scale=np.sqrt(3) * known.std(), size=len(x))
            columns[position] = Column(name, "number")
        else:
            x[:, position] = rng.permutation(x[:, source])
            columns[position] = replace(columns[source], name=name)
    return Noisy(replace(problem, x=x, columns=columns), NONE, np.sort(junk))
