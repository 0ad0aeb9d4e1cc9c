"""A comparison's findings in words and as tables."""

from pathlib import Path

import pandas as pd

from vipcop_remote.report.cost_estimate import money
from vipcop_remote.report.subgroups import aligned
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
from vipcop_remote.runs.findings import LARGEST, Entry, Findings, Matchup, Transfer
from vipcop_remote.search.verdicts import Gain


def letter(model: int | None) -> str:
    return "-" if model is None else chr(ord("A") + model)


def gain_of(entry: Entry | Transfer, baseline: str) -> Gain | None:
    return next((gain for gain in entry.gains if gain.baseline == baseline), None)


def ranked(findings: Findings) -> list[Entry]:
    """The entries, best first."""
    descending = findings.greater_is_better
    return sorted(findings.entries, key=lambda entry: entry.value, reverse=descending)


def entry_name(entry: Entry) -> str:
    return entry.strategy if entry.model is None else f"{entry.strategy} on {letter(entry.model)}"


def conclusion(findings: Findings) -> list[str]:
    """Sentences on the best entry, those that are as good, and gradient boosting."""
    entries = [entry for entry in ranked(findings) if entry.model is not None]
    if not entries:
        return ["Nothing finished for every seed."]
    best, *others = entries
    model = findings.models[best.model or 0]
    value = score(best.value)
    sentences = [f"The best {findings.metric} is {value}, from {best.strategy} on {model.name}."]

    close = [entry_name(entry) for entry in others if _is_close_to_best(entry)]
    if close:
        sentences.append(f"Not measurably worse: {', '.join(close)}.")
    elif others:
        sentences.append("Every other choice is measurably worse.")
    sentences += _hosted_against_local(findings, best.strategy)

    for entry in findings.entries:
        gain = gain_of(entry, "best")
        if entry.model is not None or gain is None:
            continue
        outcome = f"does {gain.verdict}"
        if gain.verdict == "too little data to tell":
            outcome = "cannot be told apart on so few rows"
        sentences.append(f"Gradient boosting on the whole table, with no model calls, {outcome}: {score(entry.value)}.")
    return sentences


def _hosted_against_local(findings: Findings, strategy: str) -> list[str]:
    """A sentence for each such pair: under this strategy if both have it, or else their first."""
    by_pair: dict[tuple[int, int], Matchup] = {}
    for matchup in findings.matchups:
        pair = (matchup.model, matchup.rival)
        is_mixed = findings.models[matchup.model].host and not findings.models[matchup.rival].host
        if is_mixed and (pair not in by_pair or matchup.strategy == strategy):
            by_pair[pair] = matchup
    return [
        f"Hosted {letter(each.model)} against local {letter(each.rival)}, both with {each.strategy}: "
        f"{each.gain.verdict}, with a gain of {signed(each.gain.gain)} (95% interval {interval(each.gain)})."
        for each in by_pair.values()
    ]


def _is_close_to_best(entry: Entry) -> bool:
    gain = gain_of(entry, "best")
    return gain is not None and gain.verdict != "worse"


def model_lines(findings: Findings) -> list[tuple[str, str]]:
    """Each model's letter and description."""
    lines = []
    for at, model in enumerate(findings.models):
        card = model.card
        text = (
            f"{model.name}; version {card.version or 'unknown'}, "
            f"ensemble size {card.ensemble or 'unknown'}, licence: {card.licence or 'unknown'}"
        )
        lines.append((letter(at), text))
    return lines


def gain_text(gain: Gain | None) -> str:
    return f"{signed(gain.gain)} ({interval(gain)})" if gain else ""


def entry_cells(entry: Entry) -> dict[str, str]:
    shape = f"{entry.rows:,} x {entry.columns:,}"
    if entry.contexts > 1:
        shape += f" x {entry.contexts}"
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
        "Each month": money(entry.bill.monthly),
        "Search": money(entry.bill.search) if entry.searches else "",
        "The search pays back": entry.bill.payback,
    }


def matchup_cells(matchup: Matchup) -> dict[str, str]:
    return {
        "Model": letter(matchup.model),
        "Against": letter(matchup.rival),
        "Strategy": matchup.strategy,
        "Gain (95%)": gain_text(matchup.gain),
        "Verdict": matchup.gain.verdict,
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
    """The title, the headings and the rows of each table. Empty columns are left out."""
    entries = ranked(findings)
    scores = f"{findings.metric} on {findings.holdout_rows:,} rows that chose nothing"
    costs = f"Cost of {findings.monthly_rows or 0:,} predictions a month"
    transfers = "Transfer: a context found on one model, used on another"
    titled = {
        scores: [entry_cells(entry) for entry in entries],
        "Model against model, paired on the same rows": [matchup_cells(each) for each in findings.matchups],
        costs: [bill_cells(entry) for entry in entries if entry.bill],
        transfers: [transfer_cells(transfer) for transfer in findings.transfers],
    }
    found = []
    for title, rows in titled.items():
        if rows:
            names = [name for name in rows[0] if any(row[name] for row in rows)]
            found.append((title, names, [[row[name] for name in names] for row in rows]))
    return found


def comparison_facts(findings: Findings) -> list[tuple[str, str]]:
    """The headings and texts of the list that ends a report."""
    task = (
        f"{findings.task} of {findings.target!r}, {counted(len(findings.seeds), 'seed')}; "
        f"random is the mean of {counted(findings.draws, 'draw')}"
    )
    found = [("Task", task)]
    if any(entry.strategy == LARGEST for entry in findings.entries):
        meaning = "the largest random context that a model takes for the same price"
        found.append(("Largest", meaning))
    if any(entry.latency for entry in findings.entries):
        found.append(("Latency", "of one call with a context of that size, while no other was in flight"))

    spent = counted(findings.calls, "call")
    earlier = findings.calls - findings.new_calls
    if earlier:
        spent += f" ({earlier:,} paid earlier)"
    if findings.tokens:
        spent += f", {findings.tokens:,} tokens"
    found.append(("Spent", spent))
    if findings.stop_reason != "finished":
        found.append(("Stopped", f"{STOPS[findings.stop_reason]}."))
    return found + [("Note", note) for note in findings.notes]


def describe_findings(findings: Findings, folder: Path | None) -> str:
    """The report for a terminal."""
    lines = conclusion(findings)
    for title, names, rows in tables(findings):
        lines += ["", f"{title}:", *aligned([names, *rows])]
    facts = model_lines(findings) + comparison_facts(findings)
    return printable([*lines, "", *fact_lines(facts, folder)])


def entry_table(findings: Findings) -> pd.DataFrame:
    """A row for each entry, with its model's card, its gains and its costs as columns."""
    rows = []
    for entry in findings.entries:
        row = dict(vars(entry))
        del row["gains"], row["bill"]
        if entry.model is not None:
            model = findings.models[entry.model]
            row["model"] = model.name
            row |= vars(model.card)
        gains = {gain.baseline: gain for gain in entry.gains}
        for matchup in findings.matchups:
            if (matchup.model, matchup.strategy) == (entry.model, entry.strategy):
                gains[f"model_{letter(matchup.rival)}"] = matchup.gain
        for rival, gain in gains.items():
            for name in ("gain", "low", "high", "verdict"):
                row[f"{name}_on_{rival}"] = getattr(gain, name)
        if entry.bill:
            row["search_cost"] = entry.bill.search
            row["monthly_cost"] = entry.bill.monthly
            row["payback_months"] = entry.bill.payback_months
        rows.append(row)
    return pd.DataFrame(rows)
