"""A run's summary in words, for a terminal and for the page, and as `--json` gives it."""

from pathlib import Path
from typing import Any

from vipcop_remote.report.words import STOPS, counted, duration, interval, printable, score, signed, size
from vipcop_remote.runs.folder import SavedRun
from vipcop_remote.runs.summary import Summary
from vipcop_remote.scoring.tracker import Spend
from vipcop_remote.search.plan import Size


def baseline_name(summary: Summary, baseline: str) -> str:
    if baseline == "balanced":
        return "class-balanced" if summary.classes else "stratified"
    return baseline


def verdict(summary: Summary) -> str:
    """The outcome, in a sentence or two."""
    if summary.stop_reason == "fits":
        return "No search was needed."
    if summary.stop_reason == "at_chance":
        return "The model answers no better than chance on a table that can be learned. Do not rely on this result."
    if not summary.check or not summary.check.comparisons:
        return "The context was not compared with any baseline, so its gain is unknown."
    told, untold = [], []
    for gain in summary.check.comparisons:
        if gain.baseline == summary.check.delivered:
            continue
        other = f"{'the' if gain.baseline == 'earlier' else 'a'} {baseline_name(summary, gain.baseline)} one"
        if gain.verdict == "too little data to tell":
            untold.append(other)
        else:
            told.append(f"{gain.verdict} {'as' if gain.verdict == 'the same' else 'than'} {other}")
    single = len(summary.predictor.parts) == 1
    subject = "the chosen context" + "s" * (not single)
    opening = "The chosen context is" if single else "Together, the chosen contexts are"
    sentences = [f"{opening} {', and '.join(told)}."] if told else []
    if summary.check.delivered:
        name = baseline_name(summary, summary.check.delivered)
        article = "the" if name == "earlier" else "a"
        sentences.insert(0, f"The search did not beat {article} {name} context, so that is the one chosen.")
    if untold:
        subject = ("it" if single else "them") if told else subject
        sentences.append(f"There is too little data to tell {subject} from {' or '.join(untold)}.")
    return " ".join(sentences)


def spending(spend: Spend) -> str:
    counts = {
        "failed": spend.failed_calls,
        "lost in flight": spend.lost_calls,
        "paid earlier": spend.calls - spend.new_calls,
    }
    details = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    parts = [counted(spend.calls, "call") + (f" ({details})" if details else "")]
    parts += [counted(spend.tokens, "token")] if spend.tokens else []
    parts += [f"{size(spend.bytes_sent)} sent"] if spend.bytes_sent else []
    return ", ".join([*parts, duration(spend.seconds)])


def facts(summary: Summary) -> list[tuple[str, str]]:
    parts = summary.predictor.parts
    rows = f"{len(parts[0].rows):,} of {summary.table_rows + summary.made_rows:,} rows"
    columns = f"{len(parts[0].columns):,} of {len(summary.table_columns) + len(summary.made_columns):,} columns"
    several = (
        f"{len(parts):,} {'routed' if summary.predictor.router else 'averaged'} contexts, each "
        if len(parts) > 1
        else ""
    )
    classes = f", {len(summary.classes)} classes" if summary.classes else ""
    split = " and ".join(f"{how} ({name!r})" for how in ("time", "group") if (name := getattr(summary.roles, how)))
    chooser = summary.strategy
    if summary.check and summary.check.delivered:
        chooser = f"{summary.check.delivered}, in place of {summary.strategy}"
    scout, scouted = summary.search_model, summary.search_spend
    return [
        ("Context", f"{several}{rows} and {columns}, by {chooser}"),
        ("Task", f"{summary.task} of {summary.target!r}{classes}"),
        *([("Split", f"by {split}")] if split and summary.check else []),
        ("Model", summary.model.name + (f", version {summary.model_version}" if summary.model_version else "")),
        ("Spent", spending(summary.spend)),
        *([("First on", f"{scout.name}: {spending(scouted)}")] if scout and scouted else []),
        ("Stopped", f"{STOPS[summary.stop_reason]}. {summary.stop_detail}".rstrip()),
        *(("Note", note) for note in summary.notes),
    ]


def size_line(summary: Summary, tried: Size) -> str:
    price = f"  {counted(tried.tokens, 'token')} a call" if tried.tokens else ""
    return (
        f"{counted(tried.rows, 'row'):<16}{score(tried.value)}{price}{'  chosen' * (tried.rows == len(summary.rows))}"
    )


def describe(summary: Summary, folder: Path | None) -> str:
    lines = [verdict(summary), ""]
    if check := summary.check:
        lines += [
            f"{summary.metric} on {check.rows:,} rows that the search never saw:",
            f"  {'chosen':<16}{score(check.value)}",
        ]
        lines += [
            f"  {baseline_name(summary, each.baseline):<16}{score(each.value):<9} gain {signed(each.gain)}"
            f"  (95% interval {interval(each)})"
            for each in check.comparisons
        ]
        lines.append("")
    if sizes := summary.sizes:
        lines += [
            f"{summary.metric} on validation rows, by size:",
            *(f"  {size_line(summary, each)}" for each in sizes),
            "",
        ]
    saved = [("Saved", f"{folder}, with a report.html")] if folder else []
    return printable(lines + [f"{name + ':':<10}{text}" for name, text in facts(summary) + saved])


def as_json(saved: SavedRun, folder: Path | None) -> dict[str, Any]:
    summary = saved.summary
    shown = ("stop_reason", "stop_detail", "strategy", "task", "metric", "classes", "check", "trace", "sizes", "notes")
    return {
        "rows": summary.rows,
        **(
            {}
            if saved.ids is None
            else {"ids": saved.ids.reindex(summary.rows).to_numpy(object, na_value=None).tolist()}
        ),
        "columns": summary.column_names,
        "contexts": len(summary.predictor.parts),
        **vars(summary.spend),
        "model": summary.model.name,
        "verdict": verdict(summary),
        **{name: getattr(summary, name) for name in shown},
        "run_dir": folder and str(folder),
    }
