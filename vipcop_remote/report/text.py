"""A run's summary as text, for a terminal and for the HTML page, and as `--json` gives it."""

from pathlib import Path
from typing import Any

from vipcop_remote.report.differences import difference_line
from vipcop_remote.report.rivals import next_step, rival_sentences
from vipcop_remote.report.subgroups import subgroup_facts
from vipcop_remote.report.words import (
    STOPS,
    counted,
    duration,
    fact_lines,
    interval,
    printable,
    score,
    signed,
    size,
)
from vipcop_remote.runs.folder import SavedRun
from vipcop_remote.runs.summary import Summary
from vipcop_remote.scoring.tracker import Spend
from vipcop_remote.search.plan import Size

_JSON_FIELDS = (
    "stop_reason",
    "stop_detail",
    "strategy",
    "task",
    "metric",
    "classes",
    "check",
    "trace",
    "sizes",
    "notes",
)


def baseline_name(summary: Summary, baseline: str) -> str:
    if baseline == "balanced":
        return "class-balanced" if summary.classes else "stratified"
    return baseline


def verdict(summary: Summary) -> str:
    """The outcome against the baselines, and then against what needs no search."""
    return " ".join([_against_baselines(summary), *rival_sentences(summary)])


def _against_baselines(summary: Summary) -> str:
    """The outcome against contexts of the same size, in a sentence or two."""
    if summary.stop_reason == "fits" and len(summary.rows) == summary.table_rows:
        return "No search was needed. The whole table fits the model, and is the context."
    if summary.stop_reason == "fits":
        return "No search was needed."
    if summary.stop_reason == "at_chance":
        return "The model answers no better than chance on a table that can be learned. Do not rely on this result."
    if not summary.check or not summary.check.comparisons:
        return "The context was not compared with any baseline, so its gain is unknown."

    check = summary.check
    decided = []
    undecided = []
    for gain in check.comparisons:
        if gain.baseline == check.delivered:
            continue
        other = f"{_with_article(summary, gain.baseline)} one"
        if gain.verdict == "too little data to tell":
            undecided.append(other)
        else:
            link = "as" if gain.verdict == "the same" else "than"
            decided.append(f"{gain.verdict} {link} {other}")

    is_single = len(summary.predictor.parts) == 1
    subject = "the chosen context" if is_single else "the chosen contexts"
    sentences = []
    if check.delivered:
        winner = _with_article(summary, check.delivered)
        sentences.append(f"The search did not beat {winner} context, so that is the one chosen.")
    if decided:
        opening = "The chosen context is" if is_single else "Together, the chosen contexts are"
        sentences.append(f"{opening} {', and '.join(decided)}.")
        subject = "it" if is_single else "them"
    if undecided:
        others = " or ".join(undecided)
        sentences.append(f"There is too little data to tell {subject} from {others}.")
    return " ".join(sentences)


def _with_article(summary: Summary, baseline: str) -> str:
    article = "the" if baseline == "earlier" else "a"
    return f"{article} {baseline_name(summary, baseline)}"


def spending(spend: Spend) -> str:
    counts = {
        "failed": spend.failed_calls,
        "lost in flight": spend.lost_calls,
        "paid earlier": spend.calls - spend.new_calls,
    }
    details = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    calls = counted(spend.calls, "call")
    parts = [f"{calls} ({details})" if details else calls]
    if spend.tokens:
        parts.append(counted(spend.tokens, "token"))
    if spend.bytes_sent:
        parts.append(f"{size(spend.bytes_sent)} sent")
    parts.append(duration(spend.seconds))
    return ", ".join(parts)


def facts(summary: Summary) -> list[tuple[str, str]]:
    """The headings and texts of the list that ends a report."""
    task = f"{summary.task} of {summary.target!r}"
    if summary.classes:
        task += f", {len(summary.classes)} classes"
    found = [("Context", _context_line(summary)), ("Task", task)]

    roles = {"time": summary.roles.time, "group": summary.roles.group}
    split = " and ".join(f"{role} ({name!r})" for role, name in roles.items() if name)
    if split and summary.check:
        found.append(("Split", f"by {split}"))

    model = summary.model.name
    if summary.model_version:
        model += f", version {summary.model_version}"
    found.append(("Model", model))
    found.append(("Spent", spending(summary.spend)))
    if summary.search_model and summary.search_spend:
        found.append(("First on", f"{summary.search_model.name}: {spending(summary.search_spend)}"))
    if summary.stop_reason != "fits" or summary.stop_detail:  # else the verdict has said it
        found.append(("Stopped", f"{STOPS[summary.stop_reason]}. {summary.stop_detail}".rstrip()))
    return found + [("Note", note) for note in summary.notes]


def _context_line(summary: Summary) -> str:
    parts = summary.predictor.parts
    all_rows = summary.table_rows + summary.made_rows
    all_columns = len(summary.table_columns) + len(summary.made_columns)
    line = f"{len(parts[0].rows):,} of {all_rows:,} rows"
    line += f" and {len(parts[0].columns):,} of {all_columns:,} columns"
    if len(parts) > 1:
        how = "routed" if summary.predictor.router else "averaged"
        line = f"{len(parts):,} {how} contexts, each {line}"
    if summary.check and summary.check.delivered:
        return f"{line}, by {summary.check.delivered}, in place of {summary.strategy}"
    return line if summary.stop_reason == "fits" else f"{line}, by {summary.strategy}"


def _size_line(summary: Summary, tried: Size) -> str:
    line = f"  {counted(tried.rows, 'row'):<16}{score(tried.value)}"
    if tried.tokens:
        line += f"  {counted(tried.tokens, 'token')} a call"
    if tried.rows == len(summary.rows):
        line += "  chosen"
    return line


def describe(summary: Summary, folder: Path | None) -> str:
    """The report for a terminal."""
    lines = [verdict(summary)]
    step = next_step(summary)
    lines += [f"Next step: {step}", ""] if step else [""]
    check = summary.check
    if check:
        lines.append(f"{summary.metric} on {check.rows:,} rows that the search never saw:")
        lines.append(f"  {'chosen':<16}{score(check.value)}")
        for each in (*check.comparisons, *check.rivals):
            name = baseline_name(summary, each.baseline)
            gain = f"gain {signed(each.gain)}  (95% interval {interval(each)})"
            lines.append(f"  {name:<16}{score(each.value):<9} {gain}")
        lines.append("")
    if summary.sizes:
        lines.append(f"{summary.metric} on validation rows, by size:")
        lines += [_size_line(summary, tried) for tried in summary.sizes]
        lines.append("")
    listed = facts(summary)
    difference = difference_line(summary)
    if difference:
        listed.insert(1, ("It has", difference))
    return printable(lines + fact_lines(subgroup_facts(summary.check) + listed, folder))


def as_json(saved: SavedRun, folder: Path | None) -> dict[str, Any]:
    summary = saved.summary
    ids = {}
    if saved.ids is not None:
        ids["ids"] = saved.ids.reindex(summary.rows).to_numpy(object, na_value=None).tolist()
    return {
        "rows": summary.rows,
        **ids,
        "columns": summary.column_names,
        "contexts": len(summary.predictor.parts),
        **vars(summary.spend),
        "model": summary.model.name,
        "verdict": verdict(summary),
        "next_step": next_step(summary),
        **{name: getattr(summary, name) for name in _JSON_FIELDS},
        "run_dir": folder and str(folder),
    }
