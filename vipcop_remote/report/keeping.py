"""Putting a result and its page in a run folder that may already hold one."""

from dataclasses import replace
from pathlib import Path

from vipcop_remote.errors import RunFolderError
from vipcop_remote.report.page import run_page, write_page
from vipcop_remote.runs.folder import Saved, read, save
from vipcop_remote.runs.records import write_record
from vipcop_remote.runs.setup import REPORT, SUMMARY


def keep(folder: Path, saved: Saved, progressed: bool) -> Saved:
    """Save a result, unless it is from a replay that was cut short and so is worse than the one already there."""
    if not progressed and (folder / SUMMARY).exists():
        ending = {name: getattr(saved.summary, name) for name in ("spend", "stop_reason", "stop_detail")}
        saved = read(folder)
        saved = replace(saved, summary=replace(saved.summary, **ending))
    save(folder, saved)
    write_page(folder / REPORT, run_page(saved.summary))
    return saved


def reissue(folder: Path) -> Saved | None:
    """A finished run's result, with its calls marked as paid earlier. None if it must be made again."""
    try:
        saved = read(folder)
    except RunFolderError:
        return None
    spend, scouted = saved.summary.spend, saved.summary.search_spend
    spend, scouted = replace(spend, new_calls=0), scouted and replace(scouted, new_calls=0)
    summary = replace(saved.summary, spend=spend, search_spend=scouted)
    write_record(folder / SUMMARY, summary)
    write_page(folder / REPORT, run_page(summary))
    return replace(saved, summary=summary)
