"""Writing a file whole or not at all."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from vipcop_remote.errors import InputError

_STANDARD_OUTPUT = 1  # its file descriptor


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch file, whose contents go to `path` only if the block succeeds.

    A link is followed, a pipe or a device is written into, and a file keeps its permissions.
    A write that fails, as on a full disk, raises an `InputError` and leaves what was at `path`.
    """
    try:
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder.")
        deliver = _copied_into if _is_stream(path) else _renamed_to
        with deliver(path) as scratch:
            yield scratch
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def standard_output() -> Iterator[TextIO]:
    """Standard output, where a write that fails raises an `InputError`."""
    try:
        yield sys.stdout
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # a reader such as `head` has had enough, and the command ends quietly
    except OSError as error:
        with suppress(OSError):
            sys.stdout.close()  # or else Python tries the same write again as it exits
        raise InputError(f"Cannot write to standard output: {error.strerror or error}.") from error


def _is_stream(path: Path) -> bool:
    if not path.exists():
        return False
    if not path.is_file():
        return True
    # /dev/stdout is a link to whatever file the shell opened, perhaps in order to append to it.
    return path.is_symlink() and os.path.samestat(path.stat(), os.fstat(_STANDARD_OUTPUT))


@contextmanager
def _copied_into(path: Path) -> Iterator[Path]:
    with path.open("ab") as stream, tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, path.name)
        scratch.touch()
        yield scratch
        with scratch.open("rb") as written:
            shutil.copyfileobj(written, stream)


@contextmanager
def _renamed_to(path: Path) -> Iterator[Path]:
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".partial-{os.getpid()}-{target.name}")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        # The old file may be private, so the new one is too until it has those permissions.
        scratch.touch(mode=0o600 if target.exists() else 0o666)
        yield scratch
        if target.exists():
            _copy_permissions(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    if hasattr(os, "chown"):
        about = old.stat()
        with suppress(OSError):  # anyone may change the group, but only root the owner
            os.chown(new, -1, about.st_gid)
            os.chown(new, about.st_uid, -1)
    shutil.copymode(old, new)
