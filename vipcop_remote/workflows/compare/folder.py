"""A comparison's folder: how it was started, its journal and its findings."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vipcop_remote.core.context import digest
from vipcop_remote.errors import RunFolderError
from vipcop_remote.runs.findings import Findings
from vipcop_remote.runs.lost_journal import JournalLost
from vipcop_remote.runs.manifest import MANIFEST, REPORT, require_same
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.runs.records import read_record, record_bytes, to_json, write_record
from vipcop_remote.runs.swapping import current, write_together
from vipcop_remote.scoring.journal import Journal

STARTED = "compare.json"
FINDINGS = "findings.json"


@dataclass(frozen=True)
class Started:
    data: str
    settings: dict[str, Any]
    models: list[ModelRecord]

    @property
    def name(self) -> str:
        return (
            "compare-"
            + digest(self.data, to_json(self.settings).decode(), *(each.identity for each in self.models))[:12]
        )


def earlier_start(folder: Path | None) -> Started | None:
    if folder and (folder / MANIFEST).exists():
        raise RunFolderError(f"{folder} holds a search, not a comparison. Use another folder.")
    return read_record(folder / STARTED, Started) if folder and (folder / STARTED).exists() else None


def claim(folder: Path, journal: Journal, started: Started) -> None:
    """Record how this comparison starts, or check that it is the one already here."""
    earlier = earlier_start(folder)
    findings = _earlier_findings(folder)
    if earlier and (journal.is_blank() or (findings and journal.attempts.spent_in_all_parts()[0] < findings.calls)):
        raise JournalLost(folder, has_result=findings is not None)
    if journal.is_unused():
        journal.start_afresh()
    elif earlier:
        require_same(
            folder, earlier.settings, started.settings, earlier.data == started.data, earlier.models, started.models
        )
    write_record(folder / STARTED, started)


def worth_keeping(folder: Path, findings: Findings) -> Findings:
    """The new findings, unless a resume stopped early and lacks a result that the saved ones have."""
    earlier = _earlier_findings(folder)
    if earlier is None or findings.stop_reason == "finished" or _results(earlier) <= _results(findings):
        return findings
    return replace(
        earlier,
        calls=findings.calls,
        new_calls=findings.new_calls,
        tokens=findings.tokens,
        stop_reason=findings.stop_reason,
    )


def interrupted_findings(folder: Path, spent: tuple[int, int], new_calls: int) -> Findings | None:
    """Any saved findings, with the calls and tokens that have now been `spent`."""
    earlier = _earlier_findings(folder)
    if earlier is None or not new_calls:
        return None
    return replace(earlier, calls=spent[0], tokens=spent[1], new_calls=new_calls, stop_reason="interrupted")


def save(folder: Path, findings: Findings, page: str) -> None:
    write_together(folder, {REPORT: page.encode(), FINDINGS: record_bytes(findings)})


def _earlier_findings(folder: Path) -> Findings | None:
    try:
        return read_record(current(folder, FINDINGS), Findings)
    except RunFolderError:  # none yet, or damaged: the journal gives them again
        return None


def _results(findings: Findings) -> set[tuple[object, ...]]:
    entries = [(entry.strategy, entry.model) for entry in findings.entries]
    transfers = [(each.strategy, each.source, each.target) for each in findings.transfers]
    return {*entries, *transfers}
