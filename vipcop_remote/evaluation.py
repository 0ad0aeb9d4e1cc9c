"""Scoring a saved context on newly labelled rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.context import Floats
from vipcop_remote.data.building import units_of
from vipcop_remote.data.frames import as_labels, some
from vipcop_remote.data.target import codes_among
from vipcop_remote.errors import InputError
from vipcop_remote.metrics import METRICS, Labels, MetricLike, choose_metric, task_of
from vipcop_remote.report.words import counted, printable, score
from vipcop_remote.runs.folder import Saved
from vipcop_remote.schema import FLOAT32_MAX, Column, as_words
from vipcop_remote.search.calibration import as_delivered
from vipcop_remote.search.verdicts import interval_of, resampled
from vipcop_remote.spelling import GAP


@dataclass(frozen=True)
class Evaluation:
    """The metric on new rows, with a 95% interval. `at_search` is what the run's own final check measured."""

    metric: str
    value: float
    low: float
    high: float
    rows: int
    at_search: float | None
    model: str
    calls: int
    notes: list[str]

    def __str__(self) -> str:
        lines = [
            f"{self.metric} on {counted(self.rows, 'row')}: {score(self.value)}"
            f"  (95% interval {score(self.low)} to {score(self.high)})"
        ]
        if self.at_search is not None:
            where = "inside" if self.low <= self.at_search <= self.high else "outside"
            lines.append(f"The search measured {score(self.at_search)}, which is {where} that interval.")
        lines += ["", f"Model:    {self.model}", f"Spent:    {counted(self.calls, 'call')}"]
        return printable(lines + [f"Note:     {note}" for note in self.notes])


class Marking:
    """Construction checks the labels, so that nothing is paid for rows that cannot be scored."""

    def __init__(self, saved: Saved, table: Any, labels: Any, metric: MetricLike) -> None:
        self._summary, self._notes = saved.summary, []
        summary, series, classes = saved.summary, as_labels(labels, table), saved.classes
        if metric is None and summary.metric not in METRICS:
            raise InputError(
                f"The run's metric, {summary.metric}, is your own function. Pass it again, or name another."
            )
        self._own_metric, metric = metric in (None, summary.metric), metric or summary.metric
        if task_of(metric) not in (None, summary.task):
            raise InputError(f"The metric {metric} is for {task_of(metric)}, and the run is for {summary.task}.")
        y: Labels
        if classes is None:
            y = Column(summary.target, "number").encode(series)
            known = np.abs(y) <= FLOAT32_MAX
        else:
            y, words = codes_among(series, classes), as_words(series)
            known = (y >= 0) | ~words.fillna("").map(lambda word: bool(GAP.fullmatch(word))).to_numpy(bool)
            if (new := known & (y < 0)).any():
                codes, extra = pd.factorize(words[new])
                if not (y >= 0).any() or callable(metric):
                    raise InputError(f"These labels are not among the run's classes: {some(list(extra))}.")
                y[new] = len(classes) + codes
                self._notes.append(f"Rows of classes that the context lacks count as wrong: {some(list(extra))}.")
        self.rows, self._y = np.flatnonzero(known), y[known]
        if not len(self.rows) or (classes is not None and not np.ptp(self._y)):
            raise InputError("These rows have no labels, or only one class, so they cannot be scored.")
        if not known.all():
            self._notes.append(f"Rows left out for a missing label: {(~known).sum():,}.")
        self._metric = choose_metric(metric, self._y, classes, summary.highlights.shares_before)
        self._units = None if (units := units_of(table, summary.roles)) is None else units[known]

    def judge(self, answer: Floats, model: str, calls: int) -> Evaluation:
        summary, metric = self._summary, self._metric
        if calibration := summary.predictor.calibration:
            if not self._own_metric:
                calibration = calibration.deciding(np.maximum(summary.highlights.shares_before, 1e-9), metric.balance)
            answer = as_delivered(metric, calibration, answer)
            answer = np.pad(answer, ((0, 0), (0, max(0, self._y.max() + 1 - answer.shape[1]))))
        (values,) = resampled(metric, self._y, [answer], summary.seed, self._units)
        before = summary.check.value if summary.check and self._own_metric else None
        return Evaluation(metric.name, *interval_of(metric, values), len(self.rows), before, model, calls, self._notes)
