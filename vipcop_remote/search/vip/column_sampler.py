"""Drawing contexts' columns by their estimated effects."""

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.sampling import ranks, top
from vipcop_remote.search.vip.column_effects import ColumnEffects

RANK_JITTER = 0.5  # the spread of a column's log rank in a draw, so that swaps are near the cut
OPTIMISM = 1.0  # standard errors added to an effect, so that one bad round does not bury a column
LEFT_OUT = 0.1  # the chance that a draw skips a column, whatever its effect
FIRST_OCTAVES = 2.0  # the first round's widths go down to a quarter, to show whether columns dilute
LEAST_OCTAVES = 0.5  # later rounds stay this near the best width


class ColumnSampler:
    """Chooses the columns to try next, and the best ones so far.

    Args:
        problem: It says which columns are usable, and which must be kept.
        effects: The regression to follow. The caller updates it.
        width: The most columns in a context.
        rng: For the draws.

    Example:
        >>> from vipcop_remote.data.building import build_problem
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(200, 6))
        >>> problem = build_problem(x, x[:, 1] + x[:, 4] > 0)
        >>> ColumnSampler(problem, ColumnEffects(problem, rng), 2, rng).best().tolist()
        [1, 4]
    """

    def __init__(self, problem: Problem, effects: ColumnEffects, width: int, rng: np.random.Generator) -> None:
        self._usable = problem.usable
        self._is_kept = np.isin(problem.usable, problem.kept)
        self._effects = effects
        self._least = max(1, len(problem.kept))
        self._most = min(width, len(problem.usable))
        self._narrowest_tried = self._least
        self._widest_tried = self._most
        self._rng = rng
        self._rounds = 0

    def explore(self, count: int) -> list[Ints]:
        """The columns of one round's contexts: the best ones, with swaps and at several widths.

        Args:
            count: How many contexts.

        Returns:
            For each context, ascending positions in the problem.
        """
        values, errors = self._estimate()
        self._rounds += 1
        octaves = max(LEAST_OCTAVES, FIRST_OCTAVES / self._rounds)
        steps = (self._rng.permutation(count) + self._rng.random(count)) / count
        best_width = self._best_width(values, errors)
        widths = best_width * 2 ** (octaves * (2 * steps - 1))
        widths = np.floor(widths + self._rng.random(count))  # rounded at random, so few columns vary too
        widths = np.clip(widths, self._least, self._most).astype(int)
        self._narrowest_tried = int(widths.min(initial=best_width))
        self._widest_tried = int(widths.max(initial=best_width))
        return [self._draw(values, errors, width) for width in widths]

    def best(self) -> Ints:
        """The columns with the largest effects, less those that are shown to do harm.

        Returns:
            Ascending positions in the problem, with every column that must be kept.
        """
        values, errors = self._estimate()
        return self._top(values, self._best_width(values, errors))

    def _estimate(self) -> tuple[Floats, Floats]:
        values, errors = self._effects.estimate()
        return values[self._usable], errors[self._usable]

    def _draw(self, values: Floats, errors: Floats, width: int) -> Ints:
        """A column in doubt gets its chance, and even the best is sometimes left out, to be measured."""
        keys = -np.log1p(ranks(values + OPTIMISM * errors))
        keys += RANK_JITTER * self._rng.normal(size=len(keys))
        keys[self._rng.random(len(keys)) < LEFT_OUT] = -np.inf
        return self._top(keys, width)

    def _top(self, keys: Floats, count: int) -> Ints:
        return self._usable[top(np.where(self._is_kept, np.inf, keys), count)]

    def _best_width(self, values: Floats, errors: Floats) -> int:
        """Drop the worst columns as far as that gains more than its standard error.

        Effects were measured near the last round's widths, so they cannot vouch for others.
        """
        best_first = np.argsort(-np.where(self._is_kept, np.inf, values), kind="stable")
        worst_first = best_first[self._narrowest_tried : self._widest_tried][::-1]
        gains = -values[worst_first].cumsum() - np.sqrt((errors[worst_first] ** 2).cumsum())
        return self._widest_tried - int(np.argmax([0, *gains]))
