"""Taking a table's cells out of the notes of a page that is meant to be shared."""

import re
from collections.abc import Iterable
from dataclasses import replace

from vipcop_remote.errors import CAUSE
from vipcop_remote.report.subgroups import without_labels
from vipcop_remote.runs.summary import Summary

# Text as `repr` quotes it. An apostrophe in a sentence follows a letter, so it opens no quote.
_QUOTED = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


def without_cells(notes: Iterable[str], names: Iterable[str]) -> list[str]:
    """The notes without anything that they quote, but for these `names`.

    A model's error may echo a cell in any form, so each note is also cut off before its `CAUSE`.
    """
    allowed = set(map(repr, names))

    def masked(quoted: re.Match[str]) -> str:
        return quoted[0] if quoted[0] in allowed else "'…'"

    return [_QUOTED.sub(masked, note.partition(CAUSE)[0]) for note in notes]


def shareable(summary: Summary) -> Summary:
    """The summary without any cell, and without a failed model's own words."""
    classes = map(str, summary.classes or ())
    names = [*summary.table_columns, *summary.made_columns, summary.target, *classes]
    notes = without_cells(summary.notes, names)
    highlights = replace(summary.highlights, best_rows=[], worst_rows=[], doubtful_rows=[])
    if highlights.differences:
        named = [replace(shift, change="") for shift in highlights.differences.columns]
        highlights = replace(highlights, differences=replace(highlights.differences, columns=named))
    check = without_labels(summary.check)
    return replace(summary, notes=notes, highlights=highlights, check=check, stop_detail="")
