"""Run folders that the user did not name."""

import itertools
from pathlib import Path

from vipcop_remote.core.context import digest
from vipcop_remote.runs.manifest import COMPARISON, RunKind, RunManifest, find_manifest
from vipcop_remote.runs.records import to_json
from vipcop_remote.scoring.journal import JOURNAL
from vipcop_remote.scoring.journal.answers import recorded_versions

Versions = dict[str, str | None]
"""The model version that the service last announced, for each family of parts in a journal."""


def choose_folder(under: Path, kind: RunKind, manifest: RunManifest, versions: Versions) -> Path:
    """A folder named after the run, so that the same run finds it again.

    A larger budget carries a run on, while a smaller one is another run. The same work also gets a
    further folder for each new version of its model.
    """
    name = _name(kind, manifest)
    number = itertools.count(2)
    folder = under / name
    while True:
        if _is_current(folder, versions):
            recorded = find_manifest(folder, kind)
            if recorded and not manifest.budget.covers(recorded.budget):
                folder = under / f"{folder.name}-{digest(repr(manifest.budget))[:4]}"
            if _is_current(folder, versions):
                return folder
        folder = under / f"{name}-v{next(number)}"


def same_run_folders(
    under: Path,
    kind: RunKind,
    manifest: RunManifest,
    versions: Versions,
) -> list[Path]:
    """The folders of this run at any budget. It can borrow their answers."""
    if not under.is_dir():
        return []
    name = _name(kind, manifest)
    related = [folder for folder in under.iterdir() if folder.name.startswith(name)]
    return [folder for folder in related if _is_current(folder, versions)]


def _name(kind: RunKind, manifest: RunManifest) -> str:
    stem = "compare" if kind == COMPARISON else "run"
    if manifest.source:
        stem = Path(manifest.source.path).stem.lstrip("-") or stem
    models = [model.identity for model in manifest.models]
    return f"{stem}-{digest(manifest.data, to_json(manifest.settings).decode(), *models)[:12]}"


def _is_current(folder: Path, versions: Versions) -> bool:
    """Whether none of its answers is known to come from a version that the service has left."""
    recorded = recorded_versions(folder / JOURNAL)
    return all(versions.get(family) in (None, version) for family, version in recorded.items())
