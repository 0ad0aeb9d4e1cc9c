"""Which rows are a fair test of a context, where rows depend on each other by time or by group."""

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.splitting import VALIDATION_SHARE


class FairQueries:
    """Grouped and rolling folds of a pool, so that each round can ask about training rows too.

    A context is for groups that it does not hold, and for times after its own. So the latest
    candidates are at first kept back as queries. Each round releases half of those that are left.

    Args:
        problem: It has the times and groups, if any.
        rows: The pool: candidates, and validation rows.
        is_candidate: For each of them, whether a context may hold it.
        size: The rows in a context.
        most_kept_back: As many as the first round can ask about.
    """

    def __init__(self, problem: Problem, rows: Ints, is_candidate: np.ndarray, size: int, most_kept_back: int) -> None:
        self._times = None if problem.times is None else problem.times[rows]
        self._groups = None if problem.roles.group is None else problem.groups_of(rows)
        self._is_candidate = is_candidate
        self._is_set_aside = np.isin(rows, problem.validation)
        spare = max(0, int(is_candidate.sum()) - size)
        self._kept_back = min(most_kept_back, int(VALIDATION_SHARE * spare))

    def kept_back(self, round_: int) -> Floats:
        """A log weight for each row, so low for those which this round keeps back that none is drawn."""
        count = self._kept_back >> round_
        if self._times is None or not count:
            return np.zeros(len(self._is_candidate))
        first_time = np.partition(self._times[self._is_candidate], -count - 1)[-count - 1]
        return np.where(self._times > first_time, -1e3, 0)

    def of(self, held: Ints) -> np.ndarray:
        """Marks the fair queries for contexts that hold these rows. Validation rows always are."""
        is_fair = np.ones(len(self._is_candidate), bool)
        if self._times is not None:
            is_fair &= self._times > self._times[held].max()
        if self._groups is not None:
            is_fair &= ~np.isin(self._groups, self._groups[held])
        return is_fair | self._is_set_aside
