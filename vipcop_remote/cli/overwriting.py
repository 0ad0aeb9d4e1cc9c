"""What `--out` must not overwrite."""

import os
from pathlib import Path

from vipcop_remote.data.io.reading import STANDARD_INPUT
from vipcop_remote.errors import InputError
from vipcop_remote.runs.manifest import MANIFEST, REPORT, SUMMARY, TABLES
from vipcop_remote.scoring.journal import JOURNAL
from vipcop_remote.workflows.compare.folder import FINDINGS, STARTED
from vipcop_remote.workflows.new_files import source_of

_RUN_FILES = (MANIFEST, SUMMARY, *TABLES, STARTED, FINDINGS)


def require_harmless(out: Path, run: Path, table: Path | None = None, *, is_page: bool = False) -> None:
    """Refuse a file of this run or of another, and a table that the command or the run reads."""
    target = Path(os.path.realpath(out))
    in_run_folder = any((target.parent / name).exists() for name in (MANIFEST, SUMMARY, STARTED))
    name = target.name.lower()
    is_own = name in _RUN_FILES or name.startswith(JOURNAL) or (name == REPORT and not is_page)
    if (in_run_folder and is_own) or any(_is_same_file(target, run / each) for each in (*_RUN_FILES, JOURNAL)):
        raise InputError(f"--out would overwrite {out}, which is one of a run's own files. Choose another name.")
    source = source_of(run)
    tables = [table, *((source.path, source.validation) if source else ())]
    for each in filter(None, tables):
        path = Path("/dev/stdin" if str(each) == STANDARD_INPUT else each)
        if _is_same_file(target, path):
            raise InputError(f"--out would overwrite the table {each}.")
        if path.is_dir() and target.is_relative_to(path.resolve()):
            raise InputError(f"--out would write among the parts of the table {each}.")


def _is_same_file(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and one.samefile(other)
