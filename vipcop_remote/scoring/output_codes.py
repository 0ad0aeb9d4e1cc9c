"""Output codes: more classes than a model takes, in several calls that each see fewer.

A codebook has a row for each call, which sorts the classes into groups. The call is labelled with
the groups, and so gives each group's probability. The classes' probabilities are then those that
explain all the calls best. See Dietterich and Bakiri, "Solving multiclass learning problems via
error-correcting output codes" (1995).
"""

import math
from functools import lru_cache

import numpy as np

from vipcop_remote.core.context import Floats, Ints

REDUNDANCY = 2  # times the fewest calls that can name every class, so that one wrong call is outvoted
DRAWS = 50  # of each call's groups, to find those that leave the fewest classes confusable
FITTING_STEPS = 10
_TINY = 1e-4  # a probability that was rounded to zero must not rule a class out


@lru_cache(maxsize=16)
def codebook(classes: int, most_classes: int) -> Ints:
    """The group of each class in each call. Journals depend on it, so it must not change.

    Example:
        >>> codebook(5, most_classes=4).tolist()
        [[0, 1, 2, 3, 3], [2, 3, 3, 0, 1]]
        >>> len(codebook(100, most_classes=10))
        4
    """
    digits = 1
    while most_classes**digits < classes:
        digits += 1
    calls_in_turns = math.ceil(classes / (most_classes - 1))
    if calls_in_turns <= REDUNDANCY * digits:
        return _in_turns(classes, most_classes, calls_in_turns)
    return _mixed(classes, most_classes, digits)


def _in_turns(classes: int, groups: int, calls: int) -> Ints:
    """Each call sees some classes as themselves, and all the others as one."""
    firsts = np.arange(calls)[:, None] * (groups - 1)
    return np.minimum((np.arange(classes) - firsts) % classes, groups - 1)


def _mixed(classes: int, groups: int, digits: int) -> Ints:
    """Even groups. The first calls spell each class's number, so no two classes have one code."""
    numbers = np.arange(classes)
    rows = [(numbers // groups**place + (numbers if place else 0)) % groups for place in range(digits)]
    rng = np.random.RandomState(0)  # unlike a Generator, it draws the same in every NumPy
    while len(rows) < REDUNDANCY * digits:
        draws = [rng.permutation(rows[0]) for _ in range(DRAWS)]
        rows.append(min(draws, key=lambda draw: _confusable(draw, rows, groups)))
    return np.array(rows, np.int64)


def _confusable(row: Ints, earlier_rows: list[Ints], groups: int) -> int:
    """Grows with the pairs of classes that share a group both in this call and in an earlier one."""
    return sum(int((np.bincount(row * groups + other) ** 2).sum()) for other in earlier_rows)


def class_probabilities(codes: Ints, answers: list[Floats]) -> Floats:
    """From each call's probabilities of its groups, a probability for each query and class.

    It starts from the product of the calls' answers. Each step of expectation-maximisation then
    brings the sums over the groups nearer to what the calls said.
    """
    answers = [answer + _TINY for answer in answers]
    logs = sum(np.log(answer)[:, groups] for groups, answer in zip(codes, answers, strict=True))
    probabilities = np.exp(logs - np.max(logs, axis=1, keepdims=True))
    memberships = [np.eye(groups.max() + 1)[groups] for groups in codes]
    for _ in range(FITTING_STEPS):
        probabilities *= sum(
            (answer / (probabilities @ membership + 1e-300))[:, groups]
            for groups, answer, membership in zip(codes, answers, memberships, strict=True)
        )
    return probabilities / probabilities.sum(axis=1, keepdims=True)
