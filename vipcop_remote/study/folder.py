"""A comparison's folder: how it was started, its journal and its findings."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vipcop_remote.context import digest
from vipcop_remote.errors import RunFolderError
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.runs.records import read_record, to_json, write_record
from vipcop_remote.runs.setup import SETUP, require_same
from vipcop_remote.runtime.journal import Journal
from vipcop_remote.study.findings import Findings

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
    if folder and (folder / SETUP).exists():
        raise RunFolderError(f"{folder} holds a search, not a comparison. Use another folder.")
    return read_record(folder / STARTED, Started) if folder and (folder / STARTED).exists() else None


def claim(folder: Path, journal: Journal, started: Started) -> None:
    """Record how this comparison starts, or check that it is the one already here."""
    if not journal.reset_if_unused() and (earlier := earlier_start(folder)):
        require_same(
            folder, earlier.settings, started.settings, earlier.data == started.data, earlier.models, started.models
        )
    write_record(folder / STARTED, started)


def keep(folder: Path, findings: Findings) -> Findings:
    """Save the findings, unless they are from a resume that stopped early and so has less than those already there."""
    if (folder / FINDINGS).exists():
        earlier = read_record(folder / FINDINGS, Findings)
        if findings.stop_reason != "finished" and len(findings.entries) < len(earlier.entries):
            ending = {name: getattr(findings, name) for name in ("calls", "new_calls", "tokens", "stop_reason")}
            findings = replace(earlier, **ending)
    write_record(folder / FINDINGS, findings)
    return findings
