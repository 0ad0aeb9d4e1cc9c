"""A run keeps the size that it began with, though the model's prices or limits have changed."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vipcop_remote.errors import RunFolderError
from vipcop_remote.runs.manifest import RunManifest, find_manifest

# What a folder holds for a size that the user left out, if it is older than `RunManifest.sized`.
_OLD_DEFAULTS = {"max_rows": 1000, "max_columns": 100}


def earlier_starts(folders: list[Path], manifest: RunManifest) -> Iterator[RunManifest]:
    """The manifests in these folders that differ from this one at most in its unset sizes.

    Their data may differ too, since a table's split depends on the size.
    """
    for folder in folders:
        with suppress(RunFolderError):  # another run's damaged folder is no concern of this one
            recorded = find_manifest(folder)
            if recorded and _is_same_call(recorded, manifest):
                yield recorded


def _is_same_call(recorded: RunManifest, manifest: RunManifest) -> bool:
    unset = manifest.sized or []
    was_unset = recorded.sized
    if was_unset is None:
        was_unset = [name for name, size in _OLD_DEFAULTS.items() if recorded.settings.get(name) == size]
    if not set(unset) <= set(was_unset):
        return False
    settings = manifest.settings | {name: recorded.settings[name] for name in unset}
    return not recorded.changes_in(settings, manifest.models)
