"""A run's summary for a terminal, and for `--json`."""

from pathlib import Path
from typing import Any

from vipcop_remote.runs.summary import Summary

_STOPS = {
    "finished": "the strategy finished",
    "fits": "there was nothing to search",
    "budget": "the budget allows no further round",
    "deadline": "time ran out",
    "interrupted": "it was interrupted",
    "quota": "the service's quota is spent",
    "backend_failed": "the backend failed",
}
_VERDICTS = {
    "better": "better than {}",
    "worse": "worse than {}",
    "the same": "the same as {}",
    "too little data to tell": "too little data to tell it from {}",
}


def baseline_name(summary: Summary, baseline: str) -> str:
    if baseline == "balanced":
        return "class-balanced" if summary.classes else "stratified"
    return baseline


def verdict(summary: Summary) -> str:
    """The outcome in one sentence."""
    if summary.stop_reason == "fits":
        return "No search was needed."
    if not summary.check or not summary.check.comparisons:
        return "The context was not compared with any baseline, so its gain is unknown."
    parts = [
        _VERDICTS[each.verdict].format(f"a {baseline_name(summary, each.baseline)} one")
        for each in summary.check.comparisons
    ]
    return f"The chosen context: {'; '.join(parts)}."


def describe(summary: Summary, folder: Path | None) -> str:
    lines, spend = [verdict(summary), ""], summary.spend
    if check := summary.check:
        lines.append(f"{summary.metric} on {check.rows:,} rows that the search never saw:")
        lines.append(f"  {'chosen':<16}{check.value:#.4g}")
        lines += [
            f"  {baseline_name(summary, each.baseline):<16}{each.value:<#9.4g} gain {_signed(each.gain)}"
            f"  (95% interval {_signed(each.low)} to {_signed(each.high)})"
            for each in check.comparisons
        ]
        lines.append("")
    task = f"{summary.task} of {summary.target!r}" + (f", {len(summary.classes)} classes" if summary.classes else "")
    details = [
        f"{count:,} {what}"
        for count, what in (
            (spend.failed_calls, "failed"),
            (spend.lost_calls, "lost in flight"),
            (spend.calls - spend.new_calls, "paid earlier"),
        )
        if count
    ]
    calls = f"{spend.calls:,} calls" + (f" ({', '.join(details)})" if details else "")
    tokens = f", {spend.tokens:,} tokens" if spend.tokens else ""
    lines += [
        f"Context:  {len(summary.rows):,} of {summary.table_rows:,} rows and {len(summary.columns):,} of "
        f"{len(summary.table_columns):,} columns, by {summary.strategy}",
        f"Task:     {task}",
        f"Model:    {summary.model.name}",
        f"Spent:    {calls}{tokens}, {duration(spend.seconds)}",
        f"Stopped:  {_STOPS[summary.stop_reason]}. {summary.stop_detail}".rstrip(),
        *(f"Note:     {note}" for note in summary.notes),
        *([f"Saved:    {folder}"] if folder else []),
    ]
    return printable(lines)


def as_json(summary: Summary, folder: Path | None) -> dict[str, Any]:
    return {
        "rows": summary.rows,
        "columns": [column.name for column in summary.columns],
        **vars(summary.spend),
        **{name: getattr(summary, name) for name in ("stop_reason", "stop_detail", "strategy", "task", "metric")},
        "model": summary.model.name,
        "classes": summary.classes,
        "verdict": verdict(summary),
        "check": summary.check,
        "notes": summary.notes,
        "run_dir": folder and str(folder),
    }


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def printable(lines: list[str]) -> str:
    """These lines, without control characters that a table or a server may have put in them."""
    return "\n".join("".join(letter if letter.isprintable() else " " for letter in line) for line in lines)


def _signed(value: float) -> str:
    return f"{value:+.4f}" if 1e-3 <= abs(value) < 100 or not value else f"{value:+.3g}"
