"""Scoring a saved context on newly labelled rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.metrics import METRICS, Labels, Metric, MetricLike, choose_metric, task_of
from vipcop_remote.core.schema.columns import FLOAT32_MAX, Column, as_words
from vipcop_remote.core.schema.text import MISSING
from vipcop_remote.data.building import groups_of
from vipcop_remote.data.frames import are_positions, as_frame, as_labels, some
from vipcop_remote.data.overlap import copies_in
from vipcop_remote.data.target import codes_among, parse_numeric_labels
from vipcop_remote.data.warning import warn_every_time
from vipcop_remote.errors import InputError
from vipcop_remote.report.subgroups import aligned, by_column, subgroup_table
from vipcop_remote.report.words import counted, printable, score
from vipcop_remote.runs.folder import SavedRun
from vipcop_remote.runs.summary import Summary
from vipcop_remote.search.calibration import as_delivered
from vipcop_remote.search.drift import Drift, drifted
from vipcop_remote.search.subgroups import FEWEST_GROUPS, QUICK_RESAMPLES, SubgroupScorer
from vipcop_remote.search.verdicts import RESAMPLES, Subgroup, interval_of, resampled
from vipcop_remote.workflows.seen_rows import rows_seen
from vipcop_remote.workflows.slicing import slices_by

# With fewer, a bootstrap has too little to draw from, and its interval comes out too narrow.
FEWEST_ROWS = 10
PRINTED_SUBGROUPS = 25  # of each column, the worst first
PRINTED_DRIFTS = 10


@dataclass(frozen=True)
class Evaluation:
    """What `Result.evaluate` returns. `print` gives it in words.

    Attributes:
        metric: The metric's name.
        value: The metric on the new rows.
        low, high: The ends of its 95% interval.
        rows: The rows that had a label.
        at_search: What the run's own final check measured, if the metric is the same.
        model: The model that answered.
        calls: What the evaluation cost.
        notes: Reasons to doubt the figure.
        subgroups: With `by`, a `Subgroup` for each of its values, the worst first.
        drift: A `Drift` for each column that has drifted since the search, the furthest first.
    """

    metric: str
    value: float
    low: float
    high: float
    rows: int
    at_search: float | None
    model: str
    calls: int
    notes: list[str]
    subgroups: list[Subgroup] = field(default_factory=list)
    drift: list[Drift] = field(default_factory=list)

    def table(self) -> pd.DataFrame:
        """A row for each of the `subgroups`."""
        names = ["column", "label", "rows", "value", "low", "high", "has_enough_rows", "is_weak"]
        return pd.DataFrame(map(vars, self.subgroups), columns=names)

    def __str__(self) -> str:
        lines = [
            f"{self.metric} on {counted(self.rows, 'row')}: {score(self.value)}"
            f"  (95% interval {score(self.low)} to {score(self.high)})"
        ]
        if self.at_search is not None:
            where = "inside" if self.low <= self.at_search <= self.high else "outside"
            measured = f"The search measured {score(self.at_search)}"
            lines.append(f"{measured}, which is {where} that interval.")
        for name, members in by_column(self.subgroups):
            shown = _worth_printing(members)
            lines += ["", f"By {name!r}, the worst first:", *aligned(subgroup_table(shown))]
            if len(shown) < len(members):
                lines.append(f"  And {len(members) - len(shown):,} more, in `table()` or with --json.")
        if self.drift:
            lines += ["", "Columns that have drifted since the search:"]
            lines += aligned([[repr(each.column), each.change] for each in self.drift[:PRINTED_DRIFTS]])
            if len(self.drift) > PRINTED_DRIFTS:
                lines.append(f"  Also {some([each.column for each in self.drift[PRINTED_DRIFTS:]])}.")
        lines += ["", f"Model:    {self.model}", f"Spent:    {counted(self.calls, 'call')}"]
        return printable(lines + [f"Note:     {note}" for note in self.notes])


def _worth_printing(subgroups: list[Subgroup]) -> list[Subgroup]:
    """The worst few, in their order. Tiny ones must not crowd out those that can be relied on."""
    ranked = sorted(subgroups, key=lambda each: (not each.is_weak, not each.has_enough_rows))
    return [each for each in subgroups if each in ranked[:PRINTED_SUBGROUPS]]


class Evaluator:
    """Construction checks the labels, so that nothing is paid for rows that cannot be scored."""

    def __init__(
        self,
        saved: SavedRun,
        table: Any,
        labels: Any,
        metric: MetricLike,
        by: Any = None,
    ) -> None:
        summary = saved.summary
        self._summary = summary
        self._notes: list[str] = []
        if metric is None or metric == summary.metric == "cost":
            metric = _own_metric(summary)
        if task_of(metric) not in (None, summary.task):
            problem = f"The metric {metric} is for {task_of(metric)}"
            raise InputError(f"{problem}, and the run is for {summary.task}.")

        labels = as_labels(labels, table)
        y, known, new_classes = _read_labels(saved, labels)
        self.rows = np.flatnonzero(known)
        self._y = y[known]
        if not len(self.rows) or (saved.classes is not None and not np.ptp(self._y)):
            problem = "These rows have no labels, or only one class"
            raise InputError(f"{problem}, so they cannot be scored.")
        self._metric = choose_metric(metric, self._y, saved.classes, _shares(summary))
        if new_classes and self._metric.custom:
            raise _not_among_classes(new_classes)
        if new_classes:
            note = "Rows of classes that the context lacks count as wrong"
            self._notes.append(f"{note}: {some(new_classes)}.")
        if not known.all():
            self._notes.append(f"Rows left out for a missing label: {(~known).sum():,}.")

        self._note_rows_seen(saved, table)
        frame = as_frame(table)
        # Copies of a row may well differ in their id, or in another column that no model gets.
        is_feature = ~frame.columns.isin(list(summary.roles.withheld))
        copied = copies_in(frame.iloc[self.rows, is_feature], self._y)
        self._groups = self._choose_groups(groups_of(table, summary.roles), copied)
        self._note_too_few(saved.classes, copied)

        if are_positions(frame.columns) and frame.shape[1] == len(summary.table_columns):
            frame.columns = summary.table_columns
        self._slices = slices_by(by, table, frame, self.rows, summary.roles.categorical)
        self._drift = self._find_drift(frame.iloc[self.rows], labels.iloc[self.rows])

    def judge(self, answer: Floats, model: str, calls: int) -> Evaluation:
        """The metric of what `predict` or `predict_proba` makes of this answer."""
        summary = self._summary
        metric = self._metric
        notes = list(self._notes)
        answer = as_delivered(metric, summary.predictor.calibrator, answer)
        if summary.classes:
            new_classes = max(0, self._y.max() + 1 - answer.shape[1])
            answer = np.pad(answer, ((0, 0), (0, new_classes)))
        if metric.in_range:
            raised = np.count_nonzero(metric.in_range(self._y, answer) != answer)
            if raised:
                note = f"Predictions too low for {metric.name}, which were raised to score them"
                notes.append(f"{note}: {raised:,}.")

        (values,) = resampled(metric, self._y, [answer], summary.seed, self._groups)
        if not np.isfinite(values[0]):
            raise InputError(f"The metric {metric.name} has no finite value on these rows.")
        value, low, high = interval_of(metric, values)
        at_search = summary.check.value if summary.check and _is_own(metric, summary) else None
        return Evaluation(
            metric.name,
            value,
            low,
            high,
            len(self.rows),
            at_search,
            model,
            calls,
            notes,
            self._score_subgroups(answer),
            self._drift,
        )

    def _score_subgroups(self, answer: Floats) -> list[Subgroup]:
        metric = self._metric
        resamples = QUICK_RESAMPLES if metric.custom else RESAMPLES
        scorer = SubgroupScorer(metric, self._y, answer, self._groups, self._summary.seed, resamples)
        looked_at = sum(scorer.has_enough_rows(each.rows) for slices in self._slices for each in slices)
        return [each for slices in self._slices for each in scorer.score(slices, looked_at)]

    def _find_drift(self, frame: pd.DataFrame, labels: pd.Series) -> list[Drift]:
        summary = self._summary
        if not summary.profiles:
            self._notes.append("Drift was not checked, since an earlier version made this run.")
            return []
        if summary.target not in summary.table_columns:
            frame = frame.assign(**{summary.target: labels.array if summary.classes else self._y})
        independent_rows = float(len(frame))
        if self._groups is not None and (summary.roles.group or not summary.roles.time):
            # The rows of a group are alike in some columns, and not in others.
            independent_rows = np.sqrt(len(frame) * len(np.unique(self._groups)))
        return drifted(summary.profiles, frame, independent_rows)

    def _note_rows_seen(self, saved: SavedRun, table: Any) -> None:
        count, finding = rows_seen(saved, table, self.rows, self._y)
        if count:
            self._notes.append(
                f"{finding}, with their labels, so the figure flatters the model. "
                "Evaluate on rows that the search never had."
            )

    def _choose_groups(self, declared: Ints | None, copied: Ints | None) -> Ints | None:
        """Each row's group. The bootstrap draws the rows of a group together."""
        if declared is not None:
            return declared[self.rows]
        if copied is not None:
            repeats = len(copied) - len(np.unique(copied))
            note = "Rows that repeat another, and count as one with it in the interval"
            self._notes.append(f"{note}: {repeats:,}.")
        return copied

    def _note_too_few(self, classes: Labels | None, copied: Ints | None) -> None:
        too_narrow = "so the interval may be far too narrow"
        if self._groups is not None and len(np.unique(self._groups)) < FEWEST_GROUPS:
            note = f"Fewer than {FEWEST_GROUPS} groups of these rows are independent"
            self._notes.append(f"{note}, {too_narrow}.")
        labels = self._y if copied is None else self._y[np.unique(copied, return_index=True)[1]]
        if classes is None:
            if len(labels) < FEWEST_ROWS:
                note = f"There are fewer than {FEWEST_ROWS} distinct rows"
                self._notes.append(f"{note}, {too_narrow}.")
            return
        sizes = np.bincount(labels, minlength=len(classes))[: len(classes)]
        rare = classes[(sizes > 0) & (sizes < FEWEST_ROWS)].tolist()
        if rare:
            note = f"Some classes have fewer than {FEWEST_ROWS} distinct rows"
            self._notes.append(f"{note}, {too_narrow}: {some(rare)}.")


def _own_metric(summary: Summary) -> MetricLike:
    """The name of the run's metric. It refuses a user's function, which no folder holds."""
    is_named = not summary.metric_signature
    if summary.metric_signature is None:  # before format 3, only our own metrics could be named
        is_named = summary.metric in METRICS
    if not is_named:
        problem = f"The run's metric, {summary.metric}, is your own function."
        raise InputError(f"{problem} Pass it again, or name another.")
    return summary.named_metric


def _shares(summary: Summary) -> list[float]:
    """The class shares. Of two nearly equal classes, the search's positive one must stay so."""
    if summary.positive_class is None:
        return summary.highlights.shares_before
    return [0.0, 1.0] if summary.positive_class == 0 else [1.0, 0.0]


def _is_own(metric: Metric, summary: Summary) -> bool:
    """Whether the search measured this metric. Older folders hold only its name and direction."""
    if (metric.name, metric.greater_is_better) != (summary.metric, summary.greater_is_better):
        return False
    return summary.metric_signature in (None, metric.signature)


def _read_labels(saved: SavedRun, labels: pd.Series) -> tuple[Labels, np.ndarray, list[str]]:
    """The labels, which rows have one, and any new classes, which are coded after the run's."""
    classes = saved.classes
    if classes is None:
        column = saved.summary.target_column or Column(saved.summary.target, "number")
        numbers, rescaled = parse_numeric_labels(column, labels)
        for message in rescaled:
            warn_every_time(message)
        return numbers, np.abs(numbers) <= FLOAT32_MAX, []

    y = codes_among(labels, classes)
    words = as_words(labels)
    is_missing = words.fillna("").map(lambda word: bool(MISSING.fullmatch(word))).to_numpy(bool)
    is_new = (y < 0) & ~is_missing
    codes, new_classes = pd.factorize(words[is_new])
    if is_new.any() and not (y >= 0).any():
        raise _not_among_classes(list(new_classes))
    y[is_new] = len(classes) + codes
    return y, y >= 0, list(new_classes)


def _not_among_classes(labels: list[str]) -> InputError:
    return InputError(f"These labels are not among the run's classes: {some(labels)}.")
