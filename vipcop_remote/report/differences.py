"""How the chosen rows differ from the table, in words."""

import numpy as np

from vipcop_remote.report.words import score
from vipcop_remote.runs.summary import Summary

# Smaller changes are on the page, but are not worth a place in the terminal's one line.
NOTABLE_SHARE = 0.05
NOTABLE_QUALITY = 0.01
NOTABLE_SPREAD = 0.1  # of the target's standard deviation


def difference_facts(summary: Summary) -> list[tuple[str, str]]:
    """Headings and texts for the page. Its chart shows the class shares."""
    found = summary.highlights.differences
    if found is None:
        return []
    facts = []
    if found.target_means and found.target_spreads:
        facts.append(("Target's mean", _against(found.target_means)))
        facts.append(("Target's spread", _against(found.target_spreads)))
    if found.label_quality:
        proviso = ", at the same class shares" if summary.classes else ""
        facts.append(("Label quality", _against(found.label_quality) + proviso))
    shifts = [": ".join(filter(None, [shift.name, shift.change])) for shift in found.columns]
    facts.append(("Columns", "; ".join(shifts) or "None differs more than in a random context."))
    return facts


def difference_line(summary: Summary) -> str | None:
    """The largest differences, for a terminal. None if there is none to speak of."""
    highlights = summary.highlights
    found = highlights.differences
    if found is None:
        return None
    phrases = []
    if summary.classes:
        gains = np.subtract(highlights.shares_after, highlights.shares_before)
        code = int(gains.argmax())
        if gains[code] >= NOTABLE_SHARE:
            before = highlights.shares_before[code]
            shares = f"{highlights.shares_after[code]:.0%}, against {before:.0%}"
            phrases.append(f"more of class {summary.classes[code]!r} ({shares})")
    if found.target_means and found.target_spreads:
        notable = NOTABLE_SPREAD * found.target_spreads[0]
        phrases += _changed(found.target_means, notable, "a lower target", "a higher target")
        phrases += _changed(found.target_spreads, notable, "a narrower target", "a wider target")
    if found.label_quality:
        words = ("more doubtful labels", "cleaner labels")
        phrases += _changed(found.label_quality, NOTABLE_QUALITY, *words)
    phrases += [f"{shift.name!r}: {shift.change}" for shift in found.columns[:1]]
    return "; ".join(phrases) or None


def _against(pair: list[float]) -> str:
    table, context = pair
    return f"{score(context)} in the context, against {score(table)} in the table"


def _changed(pair: list[float], notable: float, down: str, up: str) -> list[str]:
    table, context = pair
    if abs(context - table) < notable:
        return []
    return [f"{up if context > table else down} ({context:.3g}, against {table:.3g})"]
