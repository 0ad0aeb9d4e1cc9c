"""Folds of the training rows, for anything that must judge a row without having seen its label."""

from dataclasses import dataclass

import numpy as np

from vipcop_remote.core.context import Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.splitting import lateness


@dataclass(frozen=True, eq=False)
class Folds:
    """Each row's fold. A group, or a row and its copies, is never divided.

    Attributes:
        of_row: A number below `count` for each of the rows that were divided.
        is_rolling: Whether the folds follow each other in time. A fold may then learn only from
            earlier ones. Otherwise it may learn from all the others.
    """

    of_row: Ints
    count: int
    is_rolling: bool

    @classmethod
    def of(cls, problem: Problem, rows: Ints, count: int, rng: np.random.Generator) -> "Folds":
        if problem.times is not None:
            return cls(_by_time(problem, rows, count), count, is_rolling=True)
        clusters = problem.clusters_of(rows)
        units = np.arange(len(rows)) if clusters is None else np.unique(clusters, return_inverse=True)[1]
        return cls(rng.permutation(units.max() + 1)[units] % count, count, is_rolling=False)

    def sources(self, fold: int) -> np.ndarray:
        """Marks the rows that this fold may learn from."""
        return self.of_row < fold if self.is_rolling else self.of_row != fold


def _by_time(problem: Problem, rows: Ints, count: int) -> Ints:
    """Equally full blocks, as far as equal times allow. A group goes where it begins."""
    assert problem.times is not None
    times = problem.times[rows]
    if problem.roles.group is not None and problem.groups is not None:
        group = np.unique(problem.groups[rows], return_inverse=True)[1]
        beginnings = np.full(group.max() + 1, np.inf)
        np.minimum.at(beginnings, group, times)
        times = beginnings[group]
    _, first, same_time = np.unique(times, return_index=True, return_inverse=True)
    return (lateness(times)[first][same_time] * count).astype(np.int64)
