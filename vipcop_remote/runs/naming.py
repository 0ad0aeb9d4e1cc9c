"""Run folders that the user did not name."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from vipcop_remote.core.context import digest
from vipcop_remote.runs.manifest import MANIFEST, RunManifest, read_manifest
from vipcop_remote.runs.records import to_json
from vipcop_remote.scoring.journal import JOURNAL
from vipcop_remote.scoring.journal.answers import recorded_versions

Versions = dict[str, str | None]
"""The model version last announced, for each family of parts in a journal."""
Choice = tuple[Path, list[Path]]
"""A folder, and others that may lend it answers."""
Choose = Callable[[Path], Choice]


def folder_for(setup: RunManifest, versions: Versions, under: Path) -> Choice:
    """A folder named after the run, so that the same run finds it again, and those of the same run at other budgets.

    A larger budget carries a run on. A smaller one is another run, which can borrow the answers of the first.
    """
    models = [model.identity for model in (setup.model, setup.search_model) if model]
    stem = (setup.source and Path(setup.source.path).stem.lstrip("-")) or "run"
    name = f"{stem}-{digest(setup.data, to_json(setup.settings).decode(), *models)[:12]}"

    def for_budget(folder: Path) -> Path:
        if (folder / MANIFEST).exists() and not setup.budget.covers(read_manifest(folder).budget):
            return folder.with_name(f"{folder.name}-{digest(repr(setup.budget))[:4]}")
        return folder

    candidates = (for_budget(each) for each in _numbered(under, name) if _is_current(each, versions))
    folder = next(each for each in candidates if _is_current(each, versions))
    related = [each for each in under.iterdir() if each.name.startswith(name)] if under.is_dir() else []
    return folder, [each for each in related if each != folder and _is_current(each, versions)]


def comparison_folder(name: str, versions: Versions, under: Path) -> Choice:
    return next(each for each in _numbered(under, name) if _is_current(each, versions)), []


def _numbered(under: Path, name: str) -> Iterator[Path]:
    """The same work gets a further folder for each new version of its model."""
    yield under / name
    for number in itertools.count(2):
        yield under / f"{name}-v{number}"


def _is_current(folder: Path, versions: Versions) -> bool:
    """Whether none of its answers is known to come from a version that the service has left."""
    recorded = recorded_versions(folder / JOURNAL)
    return all(versions.get(family) in (None, version) for family, version in recorded.items())
