"""Putting a result and its page in a run folder that may already hold a better one."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

from vipcop_remote.errors import RunFolderError
from vipcop_remote.report.page import comparison_page, run_page
from vipcop_remote.runs.findings import Findings
from vipcop_remote.runs.folder import SavedRun, read, read_summary, to_files
from vipcop_remote.runs.manifest import FINDINGS, REPORT, SUMMARY
from vipcop_remote.runs.records import read_record, record_bytes
from vipcop_remote.runs.summary import Summary
from vipcop_remote.runs.swapping import current, write_together
from vipcop_remote.scoring.journal import Journal

Saved = TypeVar("Saved")

_KEPT = "The result from before this resume is kept."


class ResultStore(ABC, Generic[Saved]):
    """The result in one run folder. A write replaces all its files, or none."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self) -> Saved | None:
        """The saved result. None if there is none or it is damaged: a replay gives it again."""
        try:
            return self.read()
        except RunFolderError:
            return None

    def keep_best(self, new: Saved) -> Saved:
        """Save a result, unless a resume was cut short and the one already there is worth more.

        That one then stays, with the new spend and the reason for the stop.
        """
        earlier = self.find()
        if earlier is None or self._supersedes(new, earlier):
            self.write(new)
            return new
        return self._update_spend(earlier, new)

    def has_lost_journal(self, journal: Journal) -> bool:
        """Whether the folder of a started run shows spending that this journal does not."""
        try:
            return self._has_more_calls_than(journal)
        except RunFolderError:  # there is no result to compare with
            return journal.is_blank()

    @abstractmethod
    def read(self) -> Saved: ...

    @abstractmethod
    def write(self, saved: Saved) -> None: ...

    @abstractmethod
    def _has_more_calls_than(self, journal: Journal) -> bool: ...

    @abstractmethod
    def _supersedes(self, new: Saved, earlier: Saved) -> bool: ...

    @abstractmethod
    def _update_spend(self, earlier: Saved, new: Saved) -> Saved:
        """Save and return the earlier result, with the new one's spend and stop reason."""


class SearchStore(ResultStore[SavedRun]):
    """A search's result.

    Args:
        folder: The run folder.
        is_checked: Whether the result to be saved has had the first round of its final check.
        has_new_answers: Whether it rests on any answer that was not replayed.
        skipped_search: Whether it comes from a new epoch whose budget allowed no round.
    """

    def __init__(
        self,
        folder: Path,
        *,
        is_checked: bool = False,
        has_new_answers: bool = False,
        skipped_search: bool = False,
    ) -> None:
        super().__init__(folder)
        self._is_checked = is_checked
        self._has_new_answers = has_new_answers
        self._skipped_search = skipped_search

    def read(self) -> SavedRun:
        return read(self.folder)

    def write(self, saved: SavedRun) -> None:
        page = run_page(saved.summary)
        write_together(self.folder, {**to_files(saved), REPORT: page.encode()})

    def reissue(self) -> SavedRun | None:
        """A finished run's result, with its calls marked as paid earlier. None if it is damaged."""
        saved = self.find()
        if saved is None:
            return None
        saved = paid_earlier(saved)
        with suppress(RunFolderError):  # on a full disk, the result is there all the same
            self._write_summary(saved.summary)
        return saved

    def _write_summary(self, summary: Summary) -> None:
        files = {REPORT: run_page(summary).encode(), SUMMARY: record_bytes(vars(summary))}
        write_together(self.folder, files)

    def _has_more_calls_than(self, journal: Journal) -> bool:
        return read_summary(self.folder).spend.calls > journal.attempts.count()

    def _supersedes(self, new: SavedRun, earlier: SavedRun) -> bool:
        if _has_verdict(earlier.summary):
            is_whole = not self._skipped_search and not _was_cut_off(new.summary)
            return is_whole and _has_verdict(new.summary)
        if self._is_checked or new.summary.stop_reason == "fits":
            return True
        if earlier.summary.check or earlier.summary.ran_its_course:
            return False
        # A replay that was cut short before any new answer has got less far than the earlier run.
        return self._has_new_answers

    def _update_spend(self, earlier: SavedRun, new: SavedRun) -> SavedRun:
        summary = replace(
            earlier.summary,
            spend=new.summary.spend,
            search_spend=new.summary.search_spend,
            stop_reason=new.summary.stop_reason,
            stop_detail=f"{new.summary.stop_detail} {_KEPT}".strip(),
        )
        self._write_summary(summary)
        return replace(earlier, summary=summary)


class ComparisonStore(ResultStore[Findings]):
    def read(self) -> Findings:
        return read_record(current(self.folder, FINDINGS), Findings)

    def write(self, saved: Findings) -> None:
        files = {REPORT: comparison_page(saved).encode(), FINDINGS: record_bytes(vars(saved))}
        write_together(self.folder, files)

    def _has_more_calls_than(self, journal: Journal) -> bool:
        return self.read().calls > journal.attempts.spent_in_all_parts().calls

    def _supersedes(self, new: Findings, earlier: Findings) -> bool:
        return new.stop_reason == "finished" or _rows_of(earlier) <= _rows_of(new)

    def _update_spend(self, earlier: Findings, new: Findings) -> Findings:
        findings = replace(
            earlier,
            calls=new.calls,
            new_calls=new.new_calls,
            tokens=new.tokens,
            stop_reason=new.stop_reason,
        )
        self.write(findings)
        return findings


def paid_earlier(saved: SavedRun) -> SavedRun:
    """The same result, with none of its calls counted as new."""
    summary = replace(saved.summary, spend=replace(saved.summary.spend, new_calls=0))
    if summary.search_spend:
        summary = replace(summary, search_spend=replace(summary.search_spend, new_calls=0))
    return replace(saved, summary=summary)


def _was_cut_off(summary: Summary) -> bool:
    """Whether it stopped before the last round of its final check."""
    if summary.stop_reason == "deadline":
        return bool(summary.stop_detail)  # a deadline that left time for the check has no detail
    return summary.stop_reason in ("interrupted", "quota", "backend_failed", "at_chance")


def _has_verdict(summary: Summary) -> bool:
    return bool(summary.check and summary.check.comparisons)


def _rows_of(findings: Findings) -> set[tuple[object, ...]]:
    """What the report of a comparison has a row for."""
    entries = [(entry.strategy, entry.model) for entry in findings.entries]
    transfers = [(each.strategy, each.source, each.target) for each in findings.transfers]
    return {*entries, *transfers}
