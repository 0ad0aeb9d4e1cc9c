"""A comparison's findings in words and as tables."""

from pathlib import Path

import pandas as pd

from vipcop_remote.report.words import STOPS, counted, duration, interval, printable, score, signed, size
from vipcop_remote.runs.findings import LARGEST, Entry, Findings, Transfer
from vipcop_remote.search.verdicts import Gain


def letter(model: int | None) -> str:
    return "-" if model is None else chr(ord("A") + model)


def gain_of(entry: Entry | Transfer, baseline: str) -> Gain | None:
    return next((gain for gain in entry.gains if gain.baseline == baseline), None)


def ranked(findings: Findings) -> list[Entry]:
    return sorted(findings.entries, key=lambda entry: entry.value, reverse=findings.greater_is_better)


def entry_name(entry: Entry) -> str:
    return entry.strategy if entry.model is None else f"{entry.strategy} on {letter(entry.model)}"


def conclusion(findings: Findings) -> list[str]:
    """The best use of a model, what is as good, and how the reference did."""
    entries = [entry for entry in ranked(findings) if entry.model is not None]
    if not entries:
        return ["Nothing finished for every seed."]
    best, model = entries[0], findings.models[entries[0].model or 0]
    sentences = [f"The best {findings.metric} is {score(best.value)}, from {best.strategy} on {model.name}."]
    close = [entry_name(each) for each in entries[1:] if (gain := gain_of(each, "best")) and gain.verdict != "worse"]
    if len(entries) > 1:
        sentences.append(
            f"Not measurably worse: {', '.join(close)}." if close else "Every other choice is measurably worse."
        )
    for entry in findings.entries:
        if entry.model is None and (gain := gain_of(entry, "best")):
            outcome = (
                "cannot be told apart on so few rows" if gain.verdict.startswith("too") else f"does {gain.verdict}"
            )
            sentences.append(
                f"Gradient boosting on the whole table, with no model calls, {outcome}: {score(entry.value)}."
            )
    return sentences


def model_lines(findings: Findings) -> list[tuple[str, str]]:
    return [
        (
            letter(at),
            f"{model.name}; version {model.card.version or 'unknown'}, "
            f"ensemble size {model.card.ensemble or 'unknown'}, licence: {model.card.licence or 'unknown'}",
        )
        for at, model in enumerate(findings.models)
    ]


def gain_text(gain: Gain | None) -> str:
    return f"{signed(gain.gain)} ({interval(gain)})" if gain else ""


def entry_cells(entry: Entry) -> dict[str, str]:
    shape = f"{entry.rows:,} x {entry.columns:,}" + (f" x {entry.contexts}" if entry.contexts > 1 else "")
    junk = entry.junk_rows if entry.junk_rows is not None else entry.junk_columns
    return {
        "Model": letter(entry.model),
        "Strategy": entry.strategy,
        "Score": score(entry.value),
        "Gain on balanced (95%)": gain_text(gain_of(entry, "balanced")),
        "Context": shape,
        "Calls": f"{entry.calls:,}",
        "Tokens": f"{entry.tokens:,}" if entry.tokens else "",
        "Latency": duration(entry.latency) if entry.latency else "",
        "Sent": size(entry.bytes_sent) if entry.bytes_sent else "",
        "Junk": "" if junk is None else f"{junk:.0%}",
    }


def bill_cells(entry: Entry) -> dict[str, str]:
    assert entry.bill is not None
    return {
        "Model": letter(entry.model),
        "Strategy": entry.strategy,
        "Each month": f"{entry.bill.monthly:,.2f}",
        "Search": f"{entry.bill.search:,.2f}" if entry.searches else "",
        "The search pays back": entry.bill.payback,
    }


def transfer_cells(transfer: Transfer) -> dict[str, str]:
    agreement = {"Rows agree": transfer.row_agreement, "Columns agree": transfer.column_agreement}
    return {
        "Found on": letter(transfer.source),
        "Used on": letter(transfer.target),
        "Strategy": transfer.strategy,
        "Score": score(transfer.value),
        "Gain on its own search (95%)": gain_text(gain_of(transfer, "own search")),
        "Gain on balanced (95%)": gain_text(gain_of(transfer, "balanced")),
        "Shared rows": f"{transfer.shared_rows:.0%}",
        **{name: "" if value is None else f"{value:.2f}" for name, value in agreement.items()},
    }


def tables(findings: Findings) -> list[tuple[str, list[str], list[list[str]]]]:
    """The title, the headings and the rows of each table. A column that is empty throughout is left out."""
    titled = {
        f"{findings.metric} on {findings.holdout_rows:,} rows that chose nothing": [
            *map(entry_cells, ranked(findings))
        ],
        f"Cost of {findings.monthly_rows or 0:,} predictions a month": [
            bill_cells(each) for each in ranked(findings) if each.bill
        ],
        "Transfer: a context found on one model, used on another": [*map(transfer_cells, findings.transfers)],
    }
    found = []
    for title, rows in titled.items():
        if rows:
            names = [name for name in rows[0] if any(row[name] for row in rows)]
            found.append((title, names, [[row[name] for name in names] for row in rows]))
    return found


def comparison_facts(findings: Findings) -> list[tuple[str, str]]:
    earlier = findings.calls - findings.new_calls
    spent = counted(findings.calls, "call") + (f" ({earlier:,} paid earlier)" if earlier else "")
    return [
        (
            "Task",
            f"{findings.task} of {findings.target!r}, {counted(len(findings.seeds), 'seed')}; "
            f"random is the mean of {counted(findings.draws, 'draw')}",
        ),
        *[("Largest", "the largest random context that a model takes for the same price")]
        * any(entry.strategy == LARGEST for entry in findings.entries),
        ("Spent", spent + (f", {findings.tokens:,} tokens" if findings.tokens else "")),
        *([("Stopped", f"{STOPS[findings.stop_reason]}.")] if findings.stop_reason != "finished" else []),
        *(("Note", note) for note in findings.notes),
    ]


def describe_findings(findings: Findings, folder: Path | None) -> str:
    lines = conclusion(findings)
    for title, names, rows in tables(findings):
        widths = [max(map(len, column)) for column in zip(names, *rows, strict=True)]
        lines += ["", f"{title}:", *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in (names, *rows))]
    saved = [("Saved", f"{folder}, with a report.html")] if folder else []
    return printable(
        [
            *lines,
            "",
            *(f"{name + ':':<10}{text}" for name, text in model_lines(findings) + comparison_facts(findings) + saved),
        ]
    )


def entry_table(findings: Findings) -> pd.DataFrame:
    rows = []
    for entry in findings.entries:
        model = None if entry.model is None else findings.models[entry.model]
        row = {**vars(entry), "model": model and model.name, **(vars(model.card) if model else {})}
        for gain in row.pop("gains"):
            row |= {f"{name}_on_{gain.baseline}": getattr(gain, name) for name in ("gain", "low", "high", "verdict")}
        bill = row.pop("bill")
        rows.append(
            row
            | (
                {"search_cost": bill.search, "monthly_cost": bill.monthly, "payback_months": bill.payback_months}
                if bill
                else {}
            )
        )
    return pd.DataFrame(rows)
