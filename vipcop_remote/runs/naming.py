"""Run folders that the user did not name."""

from pathlib import Path

from vipcop_remote.context import digest
from vipcop_remote.runs.records import to_json
from vipcop_remote.runs.setup import SETUP, Setup, read_setup


def folder_for(setup: Setup, under: Path) -> tuple[Path, list[Path]]:
    """A folder named after the run, so that the same run finds it again, and those of the same run at other budgets.

    A larger budget carries a run on. A smaller one is another run, which can borrow the answers of the first.
    """
    models = [model.identity for model in (setup.model, setup.search_model) if model]
    stem = (setup.source and Path(setup.source.path).stem.lstrip("-")) or "run"
    name = f"{stem}-{digest(setup.data, to_json(setup.settings).decode(), *models)[:12]}"
    folder = under / name
    if (folder / SETUP).exists() and not setup.budget.covers(read_setup(folder).budget):
        folder = under / f"{name}-{digest(repr(setup.budget))[:4]}"
    related = under.iterdir() if under.is_dir() else ()
    return folder, [each for each in related if each.name.startswith(name) and each != folder]
