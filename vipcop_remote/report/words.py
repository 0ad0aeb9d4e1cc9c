"""Numbers and phrases, written the same way in every report."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `--help` imports this
    from vipcop_remote.search.verdicts import Gain

STOPS = {
    "finished": "it finished",
    "plateau": "more calls had stopped paying, so the rest of the budget was not spent",
    "fits": "there was nothing to search",
    "budget": "the budget allows no further round",
    "deadline": "time ran out",
    "interrupted": "it was interrupted",
    "quota": "the service's quota is spent",
    "backend_failed": "the backend failed",
    "at_chance": "more calls would be wasted",
}


def score(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}"


def signed(value: float) -> str:
    if abs(value) >= 1000:
        return f"{value:+,.0f}"
    return f"{value:+z.4f}" if abs(value) < 10 else f"{value:+.1f}"


def digits_to_tell_apart(values: list[float]) -> int:
    """The significant digits, from three to six, that show different values as different."""
    for digits in range(3, 6):
        if len({f"{value:.{digits}g}" for value in values}) == len(set(values)):
            return digits
    return 6


def interval(gain: "Gain") -> str:
    return f"{signed(gain.low)} to {signed(gain.high)}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds * 1000:.0f} ms" if seconds < 0.95 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def fact_lines(facts: list[tuple[str, str]], folder: Path | None) -> list[str]:
    """Headings and texts in two columns, and then where the run was saved, if it was."""
    if folder:
        facts = [*facts, ("Saved", f"{folder}, with a report.html")]
    return [f"{heading + ':':<10}{text}" for heading, text in facts]


def printable(lines: list[str]) -> str:
    """These lines, without control characters that a table or a server may have put in them."""
    return "\n".join(map(_printable_line, lines))


def _printable_line(line: str) -> str:
    return "".join(character if character.isprintable() else " " for character in line)
