"""Setting rows aside to judge on: at random, by group or by time."""

from dataclasses import replace

import numpy as np

from vipcop_remote.context import Floats, Ints
from vipcop_remote.data.problem import NONE, Problem
from vipcop_remote.errors import InputError

VALIDATION_SHARE = 0.2
MOST_VALIDATION_ROWS = 9000
STRETCHES = 20  # rows that are near in time count as one unit, and each part of the table has this many


def split(problem: Problem, rng: np.random.Generator, seen: np.ndarray | None = None) -> Problem:
    """Set validation rows aside unless the user gave some, and keep half of them out of the search as a holdout.

    Rows that an earlier run has `seen` are no test of its context, so none of them is set aside.
    """
    train, aside, notes = problem.train, problem.validation, [*problem.notes]
    if len(aside):
        notes += _leaks(problem)
    else:
        share = min(VALIDATION_SHARE, MOST_VALIDATION_ROWS / len(train))
        if seen is None or problem.times is not None or problem.units is not None:
            aside, train = _cut(problem, train, share, rng)
            aside = aside if seen is None else aside[~seen[aside]]
        else:
            new = train[~seen[train]]
            aside = _cut(problem, new, min(0.5, share * len(train) / max(1, len(new))), rng)[0]
            train = np.setdiff1d(train, aside, assume_unique=True)
        if dropped := len(problem.train) - len(train) - len(aside):
            notes.append(f"Rows left out because they would leak across the split: {dropped:,}.")
    if not problem.can_measure(aside) or not problem.can_measure(train):
        raise InputError(
            f"Too few rows to validate on: {_what_is_needed(problem)}, or pass validation rows of your own."
        )
    validation, holdout = aside, problem.holdout
    if not len(holdout):
        holdout, validation = _cut(problem, aside, 0.5, rng)
        if not (problem.can_measure(holdout) and problem.can_measure(validation)):
            holdout, validation = NONE, aside
    units = problem.units
    if units is None and problem.times is not None:
        units = np.full(len(problem.y), -1)
        for at, rows in enumerate((train, validation, holdout)):
            units[rows] = at * STRETCHES + stretches(problem.times[rows])
    return replace(problem, train=train, validation=validation, holdout=holdout, units=units, notes=tuple(notes))


def lateness(times: Floats) -> Floats:
    """From 0 for the first row up to nearly 1 for the last."""
    return np.argsort(np.argsort(times, kind="stable")) / max(1, len(times))


def stretches(times: Floats) -> Ints:
    """For each time, which of the equally full stretches it is in."""
    return (lateness(times) * STRETCHES).astype(np.int64)


def _cut(problem: Problem, rows: Ints, share: float, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """About a `share` of the rows, and the rest. By time and group together, later rows of earlier groups are lost."""
    if not len(rows):
        return NONE, NONE
    if problem.times is not None:
        later = _last(problem.times[rows], share)
        known = problem.units is not None and np.isin(problem.units[rows], problem.units[rows[~later]])
        return rows[later & ~np.asarray(known)], rows[~later]
    if problem.units is not None:
        groups = np.unique(problem.units[rows], return_inverse=True)[1]
        taken = _last(rng.permutation(groups.max() + 1)[groups], share)
        return rows[taken], rows[~taken]
    rows = rng.permutation(rows)
    strata, taken = problem.strata[rows], np.zeros(len(rows), bool)
    for stratum, count in enumerate(np.bincount(strata)):  # a class with two rows or more is on both sides
        taken[np.flatnonzero(strata == stratum)[: min(max(round(count * share), 1), count // 2)]] = True
    return np.sort(rows[taken]), np.sort(rows[~taken])


def _last(keys: np.ndarray, share: float) -> np.ndarray:
    """The rows with the largest keys, as near to `share` as is possible with equal keys on one side."""
    distinct, counts = np.unique(keys, return_counts=True)
    if len(distinct) == 1:
        return np.zeros(len(keys), bool)
    return keys > distinct[np.abs(counts.cumsum()[:-1] - (1 - share) * len(keys)).argmin()]


def _what_is_needed(problem: Problem) -> str:
    if problem.times is not None and problem.units is not None:
        return "the latest rows need groups that are new. Split by time or by group alone"
    if problem.times is not None or problem.units is not None:
        return f"each side of a split by {problem.roles.time or problem.roles.group!r} needs two labels. Add rows"
    return "at least two classes need two rows or more. Add rows"


def _leaks(problem: Problem) -> list[str]:
    train, given, notes = problem.train, problem.validation, []
    if problem.units is not None and (shared := np.isin(problem.units[given], problem.units[train]).sum()):
        notes.append(f"Validation rows whose group is in the training rows too, which flatters the score: {shared:,}.")
    if problem.times is not None and (early := (problem.times[given] < problem.times[train].max()).sum()):
        notes.append(f"Validation rows from before the last training row, which flatters the score: {early:,}.")
    return notes
