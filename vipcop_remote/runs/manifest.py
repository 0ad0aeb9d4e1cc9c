"""How a run was started. It is written before the first call, and a later start must agree with it."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vipcop_remote.errors import RunFolderError
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.runs.records import read_record, write_record
from vipcop_remote.runs.source import Source
from vipcop_remote.scoring.budget import Budget
from vipcop_remote.scoring.journal import Journal

MANIFEST, SUMMARY, REPORT = "run.json", "summary.json", "report.html"
TABLES = ("context.parquet", "row_values.parquet", "column_values.parquet")


@dataclass(frozen=True)
class RunManifest:
    run_id: str
    data: str
    """A fingerprint of the typed table, its labels and its split."""
    settings: dict[str, Any]
    model: ModelRecord
    search_model: ModelRecord | None
    budget: Budget
    source: Source | None


def read_manifest(folder: Path) -> RunManifest:
    return read_record(folder / MANIFEST, RunManifest)


def require_free(folder: Path, marker: str) -> None:
    """Refuse a folder where a run would overwrite something that is not its own. `marker` is in its own folders."""
    if folder.is_file():
        raise RunFolderError(f"{folder} is a file, and a run needs a folder.")
    if not (folder / marker).exists():
        for name in (SUMMARY, REPORT, *TABLES):
            if (folder / name).exists():
                raise RunFolderError(
                    f"{folder} holds a {name} that is not from this kind of run. Choose another folder."
                )


def claim(folder: Path, journal: Journal, setup: RunManifest) -> RunManifest:
    """Record `setup`, or carry on the run that is already here if it is the same one."""
    if (folder / SUMMARY).exists() or not journal.is_unused():
        setup = continuing(folder, setup)
    else:
        journal.start_afresh()
    write_record(folder / MANIFEST, setup)
    return setup


def continuing(folder: Path, setup: RunManifest) -> RunManifest:
    """`setup` as a further start of the run in this folder. It raises if that is another run."""
    earlier = read_manifest(folder)
    models = [[each.model, *filter(None, [each.search_model])] for each in (earlier, setup)]
    require_same(folder, earlier.settings, setup.settings, earlier.data == setup.data, *models)
    return dataclasses.replace(setup, run_id=earlier.run_id, source=setup.source or earlier.source)


def require_same(
    folder: Path,
    was: dict[str, Any],
    now: dict[str, Any],
    same_data: bool,
    models: list[ModelRecord],
    models_now: list[ModelRecord],
) -> None:
    changes = [
        f"different {name}" if isinstance(value, dict | list) else f"a different {name} ({value}, not {now.get(name)})"
        for name, value in (dict.fromkeys(now) | was).items()
        if value != now.get(name) and (value, now.get(name)) != (None, [])  # an earlier version lacked the option
    ]
    if not changes and not same_data:
        changes.append("different data")
    if [model.identity for model in models] != [model.identity for model in models_now]:
        names = [model.name for model in models]
        detail = ", with other settings" if names == [model.name for model in models_now] else ""
        changes.append(f"a different model ({', '.join(names)}{detail})")
    if changes:
        raise RunFolderError(f"{folder} holds a run with {' and '.join(changes)}. Use another run folder.")
