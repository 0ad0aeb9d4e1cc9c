"""Subgroups in words and as tables, for a search's report and for `evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from vipcop_remote.report.words import counted, score
from vipcop_remote.search.verdicts import Check, Subgroup

MOST_ALARMS = 3  # in a terminal; the page has them all


def by_column(subgroups: Sequence[Subgroup]) -> list[tuple[str, list[Subgroup]]]:
    return [(name, list(members)) for name, members in groupby(subgroups, lambda each: each.column)]


def subgroup_table(subgroups: Sequence[Subgroup]) -> list[list[str]]:
    """The headings, and then a row for each subgroup of one column. Empty columns are left out."""
    rows = [_cells(subgroup) for subgroup in subgroups]
    names = dict.fromkeys(name for row in rows for name in row if row[name] and name != "Remark")
    if any(row["Remark"] for row in rows):
        names["Remark"] = None
    return [list(names), *([row.get(name, "") for name in names] for row in rows)]


def aligned(rows: list[list[str]]) -> list[str]:
    """A table's rows as indented lines, for a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _cells(subgroup: Subgroup) -> dict[str, str]:
    cells = {"Subgroup": subgroup.label, "Rows": f"{subgroup.rows:,}"}
    cells["Score"] = "none" if subgroup.value is None else score(subgroup.value)
    if subgroup.low is not None and subgroup.high is not None:
        cells["95% interval"] = f"{score(subgroup.low)} to {score(subgroup.high)}"

    remarks = alarms(subgroup)
    if not subgroup.has_enough_rows:
        remarks.append("too little data to rely on")
    cells["Remark"] = "; ".join(remarks)
    return cells


def alarms(subgroup: Subgroup) -> list[str]:
    """What it is clearly worse than, in words."""
    found = [f"worse than {gain.baseline}" for gain in subgroup.comparisons if gain.verdict == "worse"]
    return [*found, "clearly worse than the whole"] if subgroup.is_weak else found


def subgroup_facts(check: Check | None) -> list[tuple[str, str]]:
    """A terminal's lines on the subgroups that the search harmed, and on the weakest."""
    if check is None:
        return []
    facts = []
    for subgroup in check.subgroups:
        losses = [gain for gain in subgroup.comparisons if gain.verdict == "worse"]
        if losses:
            loss = min(losses, key=lambda gain: gain.gain)
            rival = f"{score(loss.value)} with the {loss.baseline} context"
            facts.append(("Worse on", f"{_described(subgroup)}, against {rival}"))
    facts = facts[:MOST_ALARMS]
    weak = [each for each in check.subgroups if each.is_weak]
    if weak:
        weakest = max(weak, key=lambda each: abs((each.value or 0) - check.value))
        facts.append(("Weakest", f"{_described(weakest)}, against {score(check.value)} in all"))
    return facts


def _described(subgroup: Subgroup) -> str:
    where = f"{subgroup.column!r} = {subgroup.label!r} ({counted(subgroup.rows, 'row')})"
    return f"{where}: {score(subgroup.value or 0)}"


def without_labels(check: Check | None) -> Check | None:
    """For a shared page: a subgroup's label is a cell, so each gets a number in its place."""
    if check is None:
        return None
    numbered = [
        replace(subgroup, label=f"Subgroup {number}")
        for _, members in by_column(check.subgroups)
        for number, subgroup in enumerate(members, 1)
    ]
    return replace(check, subgroups=numbered)
