"""Putting a result and its page in a run folder that may already hold one."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vipcop_remote.errors import RunFolderError
from vipcop_remote.report.page import run_page
from vipcop_remote.runs.folder import SavedRun, read, save, save_summary
from vipcop_remote.runs.summary import Summary

_KEPT = "The result from before this resume is kept."


def keep(folder: Path, saved: SavedRun, *, checked: bool, has_new_answers: bool) -> SavedRun:
    """Save a result, unless a resume was cut short and the one already there is worth more.

    That one then stays, with the new spend and the reason for the stop.
    """
    earlier = _earlier_result(folder)
    if earlier is None or _supersedes(saved.summary, earlier.summary, checked, has_new_answers):
        save(folder, saved, run_page(saved.summary))
        return saved
    summary = replace(
        earlier.summary,
        spend=saved.summary.spend,
        search_spend=saved.summary.search_spend,
        stop_reason=saved.summary.stop_reason,
        stop_detail=f"{saved.summary.stop_detail} {_KEPT}".strip(),
    )
    save_summary(folder, summary, run_page(summary))
    return replace(earlier, summary=summary)


def reissue(folder: Path) -> SavedRun | None:
    """A finished run's result, with its calls marked as paid earlier. None if it must be made again."""
    saved = _earlier_result(folder)
    if saved is None:
        return None
    saved = paid_earlier(saved)
    with suppress(RunFolderError):  # on a full disk, the result is there all the same
        save_summary(folder, saved.summary, run_page(saved.summary))
    return saved


def paid_earlier(saved: SavedRun) -> SavedRun:
    """The same result, with none of its calls counted as new."""
    spend = replace(saved.summary.spend, new_calls=0)
    search_spend = saved.summary.search_spend and replace(saved.summary.search_spend, new_calls=0)
    return replace(saved, summary=replace(saved.summary, spend=spend, search_spend=search_spend))


def _earlier_result(folder: Path) -> SavedRun | None:
    try:
        return read(folder)
    except RunFolderError:
        return None


def _supersedes(new: Summary, earlier: Summary, checked: bool, has_new_answers: bool) -> bool:
    if _has_verdict(earlier):
        return _has_verdict(new) and not _was_cut_off(new)
    if checked or new.stop_reason == "fits":
        return True
    if earlier.check or earlier.ran_its_course:
        return False
    # A replay that was cut short before any new answer has got less far than the earlier run.
    return has_new_answers


def _was_cut_off(summary: Summary) -> bool:
    """Whether it stopped before the last round of its check. A deadline that left time for that has no detail."""
    if summary.stop_reason == "deadline":
        return bool(summary.stop_detail)
    return summary.stop_reason in ("interrupted", "quota", "backend_failed", "at_chance")


def _has_verdict(summary: Summary) -> bool:
    return bool(summary.check and summary.check.comparisons)
