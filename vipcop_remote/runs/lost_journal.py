"""A folder whose journal was deleted, emptied or damaged. Carrying on would pay for everything again."""

import warnings
from pathlib import Path

from vipcop_remote.errors import RunFolderError, VipcopWarning
from vipcop_remote.runs.folder import SavedRun, read, read_summary
from vipcop_remote.runs.manifest import MANIFEST, SUMMARY, RunManifest, continuing, read_manifest
from vipcop_remote.scoring.journal import JOURNAL, Journal


class JournalLost(RunFolderError):
    def __init__(self, folder: Path, has_result: bool) -> None:
        result = f" Its saved result still opens: see `vipcop report {folder}`." if has_result else ""
        super().__init__(
            f"{folder / JOURNAL} is missing, emptied or damaged, so carrying on would pay for every call again. "
            f"Nothing was paid.{result} To start afresh, use another folder or delete this one."
        )


def has_lost_journal(folder: Path, journal: Journal) -> bool:
    """Whether a search's folder shows spending that its journal does not."""
    if not (folder / MANIFEST).exists():
        return False
    if not (folder / SUMMARY).exists():
        return journal.is_blank()
    try:
        return journal.attempts.count() < read_summary(folder).spend.calls
    except RunFolderError:  # the summary is made again from the journal, if there is one
        return journal.is_blank()


def result_without_journal(folder: Path, setup: RunManifest) -> SavedRun:
    """The saved result, if it is all that `setup` asks for."""
    if not (folder / SUMMARY).exists():
        raise JournalLost(folder, has_result=False)
    continuing(folder, setup)
    saved = read(folder)
    if not result_stands(saved, read_manifest(folder), setup):
        raise JournalLost(folder, has_result=True)
    warnings.warn(
        f"The journal in {folder} is missing, emptied or damaged. The finished result stands, but cannot be "
        "given more calls.",
        VipcopWarning,
        stacklevel=1,
    )
    return saved


def result_stands(saved: SavedRun, before: RunManifest, now: RunManifest) -> bool:
    """Whether a run that cannot be replayed has nothing left to do."""
    return saved.summary.ran_its_course and before.budget.covers(now.budget)
