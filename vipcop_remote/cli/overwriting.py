"""What `--out` must not overwrite."""

import os
from pathlib import Path

from vipcop_remote.data.io.reading import STANDARD_INPUT
from vipcop_remote.errors import InputError
from vipcop_remote.runs.manifest import COMPARISON, REPORT, SEARCH, TABLES, source_of
from vipcop_remote.scoring.journal import JOURNAL

_SIGNS_OF_A_RUN = (SEARCH.manifest, SEARCH.result, COMPARISON.manifest)
_RUN_FILES = (*_SIGNS_OF_A_RUN, COMPARISON.result, *TABLES, JOURNAL)


def require_harmless(
    out: Path,
    run: Path,
    table: Path | None = None,
    *,
    is_page: bool = False,
) -> None:
    """Refuse a file of this run or of another, and a table that the command or the run reads."""
    target = Path(os.path.realpath(out))
    is_linked = any(_is_same_file(target, run / name) for name in _RUN_FILES)
    if is_linked or _belongs_to_a_run(target, is_page):
        problem = f"--out would overwrite {out}, which is one of a run's own files."
        raise InputError(f"{problem} Choose another name.")

    source = source_of(run)
    tables = [table, source.path, source.validation] if source else [table]
    for each in filter(None, tables):
        path = Path("/dev/stdin" if str(each) == STANDARD_INPUT else each)
        if _is_same_file(target, path):
            raise InputError(f"--out would overwrite the table {each}.")
        if path.is_dir() and target.is_relative_to(path.resolve()):
            raise InputError(f"--out would write among the parts of the table {each}.")


def _belongs_to_a_run(path: Path, is_page: bool) -> bool:
    if not any((path.parent / name).exists() for name in _SIGNS_OF_A_RUN):
        return False
    name = path.name.lower()
    return name in _RUN_FILES or name.startswith(JOURNAL) or (name == REPORT and not is_page)


def _is_same_file(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and one.samefile(other)
