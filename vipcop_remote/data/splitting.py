"""Splitting a table into training, validation and holdout rows: at random, by group or by time."""

from dataclasses import replace

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.copies import find_copies
from vipcop_remote.data.frames import some
from vipcop_remote.data.groups import undeclared_groups
from vipcop_remote.data.problem import NONE, Problem
from vipcop_remote.errors import InputError

VALIDATION_SHARE = 0.2
MOST_VALIDATION_ROWS = 9000
TIME_BLOCKS = 20  # rows near in time count as one group, and each part of the split has this many


def split(problem: Problem, rng: np.random.Generator, seen: np.ndarray | None = None) -> Problem:
    """Set validation rows aside, unless the user gave some, and keep half of them as a holdout.

    Args:
        problem: As `build_problem` returns it.
        rng: The source of every random choice.
        seen: True for the rows that an earlier run had. They are no fair test of its context,
            so none of them is set aside.

    Raises:
        InputError: There are too few rows to validate on.
    """
    problem = with_copies(problem)
    notes = [*problem.notes, *_dependence_notes(problem)]
    return split_by(replace(problem, notes=tuple(notes)), problem.strata, rng, seen)


def with_copies(problem: Problem) -> Problem:
    """The same problem, knowing which of its rows are copies."""
    rows = np.sort(np.concatenate([problem.train, problem.validation, problem.holdout]))
    return replace(problem, copies=find_copies(problem.x, problem.y, rows, problem.usable))


def split_by(
    problem: Problem,
    strata: Ints,
    rng: np.random.Generator,
    seen: np.ndarray | None,
) -> Problem:
    """The split itself, where a random one is stratified by these `strata`."""
    train = problem.train
    aside = problem.validation
    notes = [*problem.notes]
    if len(aside):
        notes += leak_notes(problem)
    else:
        aside, train = _set_aside(problem, strata, rng, seen)
        dropped = len(problem.train) - len(train) - len(aside)
        if dropped:
            notes.append(f"Rows left out because they would leak across the split: {dropped:,}.")
    if not problem.can_measure(aside) or not problem.can_measure(train):
        raise InputError(
            f"Too few rows to validate on: {_what_is_needed(problem)}, or pass validation rows of your own."
        )

    validation = aside
    holdout = problem.holdout
    if not len(holdout):
        later, earlier = _cut(problem, aside, 0.5, strata, rng)
        if problem.can_measure(later) and problem.can_measure(earlier):
            holdout = later
            validation = earlier
    notes += _absent_classes(problem, train, holdout if len(holdout) else validation)

    groups = problem.groups
    if groups is None and problem.times is not None:
        groups = np.full(len(problem.y), -1)
        for at, rows in enumerate((train, validation, holdout)):
            groups[rows] = at * TIME_BLOCKS + time_blocks(problem.times[rows])
    return replace(
        problem,
        train=train,
        validation=validation,
        holdout=holdout,
        groups=groups,
        notes=tuple(notes),
    )


def _set_aside(
    problem: Problem,
    strata: Ints,
    rng: np.random.Generator,
    seen: np.ndarray | None,
) -> tuple[Ints, Ints]:
    """The rows for validation and the holdout together, and the training rows."""
    rows = problem.train
    share = min(VALIDATION_SHARE, MOST_VALIDATION_ROWS / len(rows))
    if seen is None:
        return _cut(problem, rows, share, strata, rng)
    if problem.copies is not None:
        seen = np.isin(problem.copies, problem.copies[seen])
    if problem.times is not None or problem.groups is not None:
        aside, train = _cut(problem, rows, share, strata, rng)
        return aside[~seen[aside]], train
    new = rows[~seen[rows]]
    share_of_new = min(0.5, share * len(rows) / max(1, len(new)))
    aside, _ = _cut(problem, new, share_of_new, strata, rng)
    return aside, np.setdiff1d(rows, aside, assume_unique=True)


def lateness(times: Floats) -> Floats:
    """Each time's rank, from 0 for the earliest up to nearly 1 for the latest."""
    return np.argsort(np.argsort(times, kind="stable")) / max(1, len(times))


def time_blocks(times: Floats) -> Ints:
    """For each time, which of the equally full blocks it is in."""
    return (lateness(times) * TIME_BLOCKS).astype(np.int64)


def _cut(
    problem: Problem,
    rows: Ints,
    share: float,
    strata: Ints,
    rng: np.random.Generator,
) -> tuple[Ints, Ints]:
    """About a `share` of the rows, and the rest. A row that would leak across is in neither."""
    if not len(rows):
        return NONE, NONE
    if problem.times is not None:
        taken = _last(problem.times[rows], share)
    elif problem.groups is not None:
        groups = np.unique(problem.groups[rows], return_inverse=True)[1]
        taken = _last(rng.permutation(groups.max() + 1)[groups], share)
    elif problem.copies is not None:
        _, first, original = np.unique(problem.copies[rows], return_index=True, return_inverse=True)
        taken = _stratified_share(strata[rows[first]], share, rng)[original]
    else:
        taken = _stratified_share(strata[rows], share, rng)

    aside = rows[taken]
    rest = rows[~taken]
    for clusters in (problem.groups, problem.copies):
        if clusters is not None:
            aside = aside[~np.isin(clusters[aside], clusters[rest])]
    return aside, rest


def _stratified_share(strata: Ints, share: float, rng: np.random.Generator) -> np.ndarray:
    """Marks a random `share` of each stratum. One with two items or more is on both sides."""
    order = rng.permutation(len(strata))
    shuffled = strata[order]
    taken = np.zeros(len(strata), bool)
    for stratum, size in enumerate(np.bincount(strata)):
        count = min(max(round(size * share), 1), size // 2)
        taken[order[shuffled == stratum][:count]] = True
    return taken


def _last(keys: np.ndarray, share: float) -> np.ndarray:
    """Marks about a `share` of the rows: those with the largest keys. Equal keys stay together."""
    distinct, counts = np.unique(keys, return_counts=True)
    if len(distinct) == 1:
        return np.zeros(len(keys), bool)
    rows_below_cut = counts.cumsum()[:-1]
    best_cut = np.abs(rows_below_cut - (1 - share) * len(keys)).argmin()
    return keys > distinct[best_cut]


def _what_is_needed(problem: Problem) -> str:
    if problem.times is not None and problem.groups is not None:
        return "the latest rows need groups that are new. Split by time or by group alone"
    if problem.times is not None or problem.groups is not None:
        column = problem.roles.time or problem.roles.group
        return f"each side of a split by {column!r} needs two labels. Add rows"
    if problem.classes is None:
        return "the target needs more rows with different values. Add rows"
    needed = "at least two classes need two different rows or more."
    if problem.classes.dtype.kind in "iuf" and len(problem.classes) > 2:
        return f'{needed} If the labels are a quantity, set the task to "regression". Otherwise add rows'
    return f"{needed} Add rows"


def _dependence_notes(problem: Problem) -> list[str]:
    notes = []
    if problem.copies is not None and not len(problem.validation):
        count = (problem.copies[problem.train] != problem.train).sum()
        notes.append(f"Rows that are copies of another, and so stay on its side of the split: {count:,}.")
    groups = undeclared_groups(problem) if problem.roles.group is None else []
    if groups:
        notes.append(
            f"Rows that share a value of {some(groups)} tend to share a label, as a customer's rows do. "
            "If you will predict for values that are new, these scores are too high: "
            f"search with group={groups[0]!r} or --group."
        )
    return notes


def _absent_classes(problem: Problem, train: Ints, judged: Ints) -> list[str]:
    if problem.classes is None:
        return []
    absent = problem.classes[np.setdiff1d(problem.y[train], problem.y[judged])]
    if not len(absent):
        return []
    names = some([str(label) for label in absent])
    return [f"The scores ignore these classes, which have no rows to be judged on: {names}."]


def leak_notes(problem: Problem) -> list[str]:
    """Notes on the ways in which the user's own validation rows depend on the training rows."""
    train = problem.train
    given = problem.validation
    leaks = {}
    if problem.groups is not None:
        is_shared = np.isin(problem.groups[given], problem.groups[train])
        leaks["whose group is in the training rows too"] = is_shared.sum()
    if problem.times is not None:
        is_early = problem.times[given] < problem.times[train].max()
        leaks["from before the last training row"] = is_early.sum()
    if problem.copies is not None:
        is_copied = np.isin(problem.copies[given], problem.copies[train])
        leaks["that are copies of a training row"] = is_copied.sum()
    note = "Validation rows {}, which flatters the score: {:,}."
    return [note.format(which, count) for which, count in leaks.items() if count]
