"""How a run was started. It is written before the first call, and a later start must agree with it."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vipcop_remote.errors import RunFolderError
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.runs.records import read_record, write_record
from vipcop_remote.runtime.budget import Budget
from vipcop_remote.runtime.journal import Journal

SETUP = "run.json"


@dataclass(frozen=True)
class Source:
    """The file that the command line read, so that `vipcop resume` can read it again."""

    path: str
    target: str


@dataclass(frozen=True)
class Setup:
    run_id: str
    data: str
    """A fingerprint of the typed table, its labels and its split."""
    settings: dict[str, Any]
    model: ModelRecord
    budget: Budget
    source: Source | None


def read_setup(folder: Path) -> Setup:
    return read_record(folder / SETUP, Setup)


def require_free(folder: Path) -> None:
    """Refuse a folder where a run would overwrite something that is not its own."""
    if folder.is_file():
        raise RunFolderError(f"{folder} is a file, and a run needs a folder.")
    if not (folder / SETUP).exists():
        for name in ("summary.json", "context.parquet", "row_values.parquet", "column_values.parquet"):
            if (folder / name).exists():
                raise RunFolderError(f"{folder} is not a run folder, and holds a {name}. Choose another folder.")


def claim(folder: Path, journal: Journal, setup: Setup) -> Setup:
    """Record `setup`, or carry on the run that is already here if it is the same one."""
    if journal.attempts() or journal.uploads() or (folder / "summary.json").exists():
        earlier = read_setup(folder)
        changes = [
            f"a different {name}" + ("" if isinstance(was, dict) else f" ({was}, not {setup.settings.get(name)})")
            for name, was in earlier.settings.items()
            if was != setup.settings.get(name)
        ]
        if not changes and earlier.data != setup.data:
            changes.append("different data")
        if earlier.model.identity != setup.model.identity:
            same_name = earlier.model.name == setup.model.name
            changes.append(f"a different model ({earlier.model.name}{', with other settings' if same_name else ''})")
        if changes:
            raise RunFolderError(f"{folder} holds a run with {' and '.join(changes)}. Use another run folder.")
        setup = dataclasses.replace(setup, run_id=earlier.run_id, source=setup.source or earlier.source)
    else:
        journal.clear_facts()
    write_record(folder / SETUP, setup)
    return setup
