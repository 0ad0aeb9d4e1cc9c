"""How a run was started. It is written before the first call, and a resume must agree with it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vipcop_remote.data.io.writing import replacing
from vipcop_remote.errors import RunFolderError
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.runs.records import build_record, read_fields, record_bytes
from vipcop_remote.runs.source import Source
from vipcop_remote.scoring.budget import Budget
from vipcop_remote.scoring.journal import Journal

SUMMARY = "summary.json"
FINDINGS = "findings.json"
REPORT = "report.html"
CONTEXT = "context.parquet"
ROW_VALUES = "row_values.parquet"
COLUMN_VALUES = "column_values.parquet"
ENCODED = "encoded.parquet"
TABLES = (CONTEXT, ENCODED, ROW_VALUES, COLUMN_VALUES)


@dataclass(frozen=True)
class RunKind:
    """A search or a comparison, and the names of its two records."""

    noun: str
    manifest: str
    result: str


SEARCH = RunKind("search", "run.json", SUMMARY)
COMPARISON = RunKind("comparison", "compare.json", FINDINGS)


@dataclass(frozen=True)
class RunManifest:
    """A comparison records only the first three fields."""

    data: str
    """A fingerprint of the typed table, its labels and its split."""
    settings: dict[str, Any]
    models: list[ModelRecord]
    """For a search, the main model and then any proxy."""
    run_id: str = ""
    budget: Budget = field(default_factory=Budget)
    source: Source | None = None
    sized: list[str] | None = None
    """Those of max_rows and max_columns that the user left to the model's limits and prices."""
    has_default_budget: bool = False
    """Whether the user gave no cap. The journal then knows if `budget` has grown."""

    @property
    def model(self) -> ModelRecord:
        return self.models[0]

    @property
    def search_model(self) -> ModelRecord | None:
        return self.models[1] if len(self.models) > 1 else None

    def changes_in(self, settings: dict[str, Any], models: list[ModelRecord]) -> list[str]:
        """How these settings and models differ from the recorded ones, in words."""
        return _changed_settings(self.settings, settings) + _changed_models(self.models, models)


def read_manifest(folder: Path, kind: RunKind = SEARCH) -> RunManifest:
    path = folder / kind.manifest
    fields = read_fields(path)
    if "model" in fields:
        proxy = fields.get("search_model")
        fields["models"] = [fields["model"], proxy] if proxy else [fields["model"]]
    return build_record(fields, RunManifest, path)


def find_manifest(folder: Path | None, kind: RunKind = SEARCH) -> RunManifest | None:
    """The folder's manifest, or None if no run of this kind was started there."""
    if folder and (folder / kind.manifest).exists():
        return read_manifest(folder, kind)
    return None


def write_manifest(folder: Path, kind: RunKind, manifest: RunManifest) -> None:
    fields: dict[str, Any] = {"data": manifest.data, "settings": manifest.settings}
    if kind == COMPARISON:
        fields["models"] = manifest.models
    else:
        fields = {
            "run_id": manifest.run_id,
            **fields,
            "model": manifest.model,
            "search_model": manifest.search_model,
            "budget": manifest.budget,
            "source": manifest.source,
            "sized": manifest.sized,
            "has_default_budget": manifest.has_default_budget,
        }
    with replacing(folder / kind.manifest) as scratch:
        scratch.write_bytes(record_bytes(fields))


def source_of(folder: Path | None) -> Source | None:
    """The files that a search read, unless it was started from Python."""
    manifest = find_manifest(folder)
    return manifest.source if manifest else None


def require_free(folder: Path, kind: RunKind) -> None:
    """Refuse a folder where a run would overwrite something that is not its own."""
    if folder.is_file():
        raise RunFolderError(f"{folder} is a file, and a run needs a folder.")
    if (folder / kind.manifest).exists():
        return
    other = COMPARISON if kind == SEARCH else SEARCH
    if (folder / other.manifest).exists():
        problem = f"{folder} holds a {other.noun}, not a {kind.noun}."
        raise RunFolderError(f"{problem} Use another folder.")
    for name in (SUMMARY, REPORT, *TABLES):
        if (folder / name).exists():
            problem = f"{folder} holds a {name} that is not from this kind of run."
            raise RunFolderError(f"{problem} Choose another folder.")


def claim(folder: Path, kind: RunKind, journal: Journal, manifest: RunManifest) -> RunManifest:
    """Record the manifest. If the folder holds paid work, it must be that of the same run."""
    if (folder / kind.result).exists() or not journal.is_unused():
        manifest = as_resumed(folder, kind, manifest)
    else:
        journal.start_afresh()
    write_manifest(folder, kind, manifest)
    return manifest


def as_resumed(folder: Path, kind: RunKind, manifest: RunManifest) -> RunManifest:
    """The manifest, with the id of the run in this folder. It raises if that is another run."""
    recorded = read_manifest(folder, kind)
    changes = recorded.changes_in(manifest.settings, manifest.models)
    if recorded.data != manifest.data and not _changed_settings(recorded.settings, manifest.settings):
        changes.insert(0, "different data")
    if changes:
        problem = f"{folder} holds a run with {' and '.join(changes)}."
        raise RunFolderError(f"{problem} Use another run folder.")
    source = manifest.source or recorded.source
    return replace(manifest, run_id=recorded.run_id, source=source, sized=recorded.sized)


def _changed_settings(recorded: dict[str, Any], given: dict[str, Any]) -> list[str]:
    changes = []
    for name in given | recorded:
        old = recorded.get(name)
        new = given.get(name)
        is_unused_role = old is None and new == []  # the folder's version did not have this role
        if old == new or is_unused_role:
            continue
        if isinstance(old, dict | list):
            changes.append(f"different {name}")
        else:
            changes.append(f"a different {name} ({old}, not {new})")
    return changes


def _changed_models(recorded: list[ModelRecord], given: list[ModelRecord]) -> list[str]:
    if [model.identity for model in recorded] == [model.identity for model in given]:
        return []
    names = [model.name for model in recorded]
    detail = ", with other settings" if names == [model.name for model in given] else ""
    return [f"a different model ({', '.join(names)}{detail})"]
