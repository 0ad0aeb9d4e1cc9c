"""Other columns to try with a round's rows: plain in place of encoded ones, or fewer."""

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.settings import SETTINGS

FIRST_DROP = 0.25  # the share of the columns to try without
FEW_OWN_COLUMNS = 3  # beside learned ones; enough for a model to show that it adds to them


class ColumnVariants:
    """Proposes variants of the best context's columns, and learns which the model prefers.

    Columns are given with the most important first.

    Args:
        problem: The table, with its target encodings and any learned columns.
        size: The rows in a context.
    """

    def __init__(self, problem: Problem, size: int) -> None:
        self._problem = problem
        self._size = size
        self._has_opened = False
        self._share_to_drop = FIRST_DROP
        self._plain: set[int] = set()
        """The columns that have a target encoding, and that the model does better on as they are."""

    def as_sent(self, columns: Ints) -> Ints:
        """Columns are target-encoded, unless the model has done better without."""
        return np.where(np.isin(columns, list(self._plain)), columns, self._problem.encoded(columns))

    def opening(self, sent: Ints) -> list[Ints]:
        """For the first round, whose rows have not yet been fitted to any choice of columns."""
        if self._has_opened:
            return []
        problem = self._problem
        if problem.has_learned_columns:
            needed = np.count_nonzero((sent >= problem.original_columns) | np.isin(sent, problem.kept))
            choices = [sent[:needed], sent[: needed + FEW_OWN_COLUMNS]]
        else:
            plain = problem.sources(sent)
            categories = np.array([len(problem.columns[at].categories) for at in plain])
            # The second encodes only those with more categories than a context has rows of each.
            choices = [plain, np.where(categories > np.sqrt(self._size), sent, plain)]
        distinct = {each.tobytes(): each for each in choices if not np.array_equal(each, sent)}
        return list(distinct.values())

    def narrower(self, sent: Ints, importances: Floats) -> list[Ints]:
        """Choices that leave out some of the columns which the forest hardly uses."""
        least_first = importances[self._problem.sources(sent[::-1])]
        slight = int((least_first.cumsum() < SETTINGS.slight_importance).sum())
        counts = {min(slight, round(times * self._share_to_drop * len(sent))) for times in (1, 2)}
        widths = [len(sent) - count for count in sorted(counts) if count]
        return [sent[:width] for width in widths if width >= max(2, len(self._problem.kept))]

    def learn(self, tried: list[Ints], winner: Ints) -> None:
        """Take the columns of a round's contexts, and the best context's after it."""
        self._has_opened = True
        self._plain |= self._problem.encodings.keys() & winner.tolist()
        widths = list(map(len, tried))
        if min(widths) < max(widths) == len(winner):
            self._share_to_drop /= 4
