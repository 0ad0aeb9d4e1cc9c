"""How a table's columns were distributed at a search, and which have drifted in new rows.

A profile holds the share of rows in each decile, or in each of the commonest categories, and the
share that is missing. Drift is the population stability index (PSI) between those and the new shares:

    PSI = sum((new - old) * log(new / old))

A column has drifted if its PSI is at least 0.1, the usual threshold, and also more than luck would
give on so few rows and in so many columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.columns import Column, encode
from vipcop_remote.core.schema.text import word_for
from vipcop_remote.data.frames import find_name
from vipcop_remote.data.percentages import settle_percentages
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import InputError

NOTABLE_PSI = 0.1
FALSE_ALARMS = 0.01  # at most, over all the columns
SAMPLED_ROWS = 10_000  # more would not change a share in its second digit
MOST_COLUMNS = 300  # those of the context come first; a summary must stay small
MOST_CATEGORIES = 20  # the others share one bin with the missing values
QUOTED_LENGTH = 40


@dataclass(frozen=True)
class Profile:
    """One column, as it was at the search."""

    column: Column
    """What reads its cells. It knows only the commonest categories."""
    edges: list[float]
    """A bin holds what is above one edge, up to the next. Each category's code is an edge."""
    counts: list[int]
    """The sampled rows in each bin, then those above the last edge, and last the missing ones."""


@dataclass(frozen=True)
class Drift:
    """A column that is no longer distributed as it was at the search.

    Attributes:
        column: Its name.
        psi: The population stability index. Above 0.25 is usually called a large shift. It is
            infinite for a column whose cells can no longer be read.
        change: The largest change, in words. It may quote a cell.
    """

    column: str
    psi: float
    change: str


def profiles(problem: Problem, chosen: Ints) -> list[Profile]:
    """The profiles of the table's own columns, with the `chosen` ones first, and of its target."""
    usable = problem.without_synthetic().usable
    positions = usable[np.argsort(~np.isin(usable, chosen), kind="stable")]
    rows = problem.labelled[problem.labelled < problem.original_rows]
    rows = np.sort(np.random.default_rng(0).choice(rows, min(len(rows), SAMPLED_ROWS), replace=False))
    found = [_profile(problem.columns[at], problem.x[rows, at]) for at in positions[:MOST_COLUMNS]]
    if any(column.name == problem.target for column in problem.columns):
        return found
    target = Column(problem.target, "number")
    if problem.classes is not None:
        classes = list(map(word_for, problem.classes.tolist()))
        target = Column(problem.target, "category", classes, distinct=len(classes))
    return [*found, _profile(target, problem.y[rows].astype(float))]


def _profile(column: Column, cells: Floats) -> Profile:
    known = cells[~np.isnan(cells)]
    if column.kind == "category":
        codes, sizes = np.unique(known, return_counts=True)
        common = np.sort(codes[np.argsort(-sizes, kind="stable")[:MOST_CATEGORIES]])
        names = [column.categories[int(code)] for code in common]
        column = replace(column, categories=names, rare_twins=[])
        cells = np.where(np.isin(cells, common), common.searchsorted(cells), np.nan)
        edges = np.arange(len(common), dtype=float)
    elif len(known):
        deciles = np.unique(np.quantile(known, np.arange(1, 10) / 10, method="lower"))
        # Halfway to the next value, so that a cell does not change its bin by being rounded.
        values = np.unique(known)
        above = values[np.minimum(values.searchsorted(deciles) + 1, len(values) - 1)]
        edges = deciles / 2 + above / 2
    else:
        edges = known
    return Profile(column, edges.tolist(), _counts(edges.tolist(), cells).tolist())


def _counts(edges: Sequence[float], cells: Floats) -> Ints:
    bins = np.where(np.isnan(cells), len(edges) + 1, np.searchsorted(edges, cells))
    return np.bincount(bins, minlength=len(edges) + 2)


def drifted(known: Sequence[Profile], frame: pd.DataFrame, independent_rows: float) -> list[Drift]:
    """The columns of `frame` that have drifted, the furthest first.

    Args:
        known: The search's profiles. A column that `frame` lacks is passed over.
        frame: The new rows.
        independent_rows: How many independent rows would tell as much as these.
    """
    names = list(frame.columns)
    found = []
    for profile in known:
        name = find_name(profile.column.name, names)
        if name is None:
            continue
        try:
            cells = _read(profile.column, frame[name])
        except InputError as error:
            found.append(Drift(profile.column.name, np.inf, f"it can no longer be read. {error}"))
            continue
        before = np.array(profile.counts)
        after = _counts(profile.edges, cells)
        psi = _psi(before, after)
        if psi >= max(NOTABLE_PSI, _psi_by_luck(before, independent_rows, len(known))):
            change = _change(profile, before / before.sum(), after / after.sum())
            found.append(Drift(profile.column.name, psi, change))
    return sorted(found, key=lambda drift: -drift.psi)


def _read(column: Column, values: pd.Series) -> Floats:
    frame = values.to_frame(column.name)
    x, _ = encode([column], frame)
    settle_percentages([column], frame, x)
    return x[:, 0]


def _psi(before: Ints, after: Ints) -> float:
    """Both get the same small share in every bin, so that an empty one counts for a finite amount."""
    floor = 0.5 / min(before.sum(), after.sum())
    old = before / before.sum() + floor
    new = after / after.sum() + floor
    return float((new - old) @ np.log(new / old))


def _psi_by_luck(before: Ints, rows: float, columns: int) -> float:
    """Without drift, PSI is a scaled chi-square. This is Laurent and Massart's bound on its tail."""
    degrees = max(1, np.count_nonzero(before) - 1)
    surprise = np.log(columns / FALSE_ALARMS)
    chi_square = degrees + 2 * np.sqrt(degrees * surprise) + 2 * surprise
    return float(chi_square * (1 / before.sum() + 1 / rows))


def _change(profile: Profile, before: Floats, after: Floats) -> str:
    """The set of values whose share has changed most."""
    column = profile.column
    if column.kind == "category":
        has_others = column.distinct > len(column.categories)
        shares = {"missing, rare or new" if has_others else "missing or new": (before[-1], after[-1])}
        for code, category in enumerate(column.categories):
            shares[repr(category[:QUOTED_LENGTH])] = (before[code], after[code])
    else:
        shares = {"missing": (before[-1], after[-1])}
        word = "after" if column.kind == "date" else "above"
        for at, edge in enumerate(column.decode(np.array(profile.edges))):
            shares[f"{word} {_text(edge)}"] = (before[at + 1 : -1].sum(), after[at + 1 : -1].sum())
    values = max(shares, key=lambda each: abs(shares[each][1] - shares[each][0]))
    old, new = shares[values]
    return f"{values} in {new:.0%} of rows, against {old:.0%} at the search"


def _text(edge: pd.Timestamp | float) -> str:
    if isinstance(edge, pd.Timestamp):
        return f"{edge:%Y-%m-%d}"
    return f"{edge:.6g}" if abs(edge) < 1e6 else f"{int(edge):,}"
