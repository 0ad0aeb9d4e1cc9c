"""Replacing several files at once, so that a full disk or a crash leaves all old or all new.

The files are written in `_WRITING`. Renaming that folder to `_WRITTEN` is the moment at which they
count. They are then moved into place one by one, and until each has arrived a reader finds it in
`_WRITTEN`.
"""

import shutil
from pathlib import Path

from vipcop_remote.errors import RunFolderError

_WRITING = ".writing"
_WRITTEN = ".written"


def write_together(folder: Path, files: dict[str, bytes]) -> None:
    """The caller holds the folder's journal, so nobody else is writing."""
    aside = folder / _WRITING
    try:
        _move_into_place(folder)  # what a crash left
        aside.mkdir(exist_ok=True)
        for leftover in aside.iterdir():
            leftover.unlink()
        for name, content in files.items():
            _write_like(folder / name, aside / name, content)
        aside.rename(folder / _WRITTEN)
        _move_into_place(folder)
    except OSError as error:
        shutil.rmtree(aside, ignore_errors=True)
        raise RunFolderError(
            f"Cannot save the result in {folder}: {error.strerror}. Its answers are kept, so run "
            "it again when the folder can be written."
        ) from error


def current(folder: Path, name: str) -> Path:
    """Where to read a file that `write_together` writes."""
    waiting = folder / _WRITTEN / name
    return waiting if waiting.exists() else folder / name


def _write_like(old: Path, new: Path, content: bytes) -> None:
    """It may hold private rows, so it gets the old file's permissions before any content."""
    if old.exists():
        new.touch(0o600)
    with new.open("wb") as file:
        if old.exists():
            shutil.copymode(old, new)
        file.write(content)


def _move_into_place(folder: Path) -> None:
    written = folder / _WRITTEN
    if written.exists():
        for path in sorted(written.iterdir()):
            path.replace(folder / path.name)
        written.rmdir()
