"""The target: which task it sets, and its labels as numbers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from vipcop_remote.context import Floats, Ints, Task
from vipcop_remote.errors import InputError
from vipcop_remote.metrics import Labels, MetricLike, task_of
from vipcop_remote.schema import FLOAT32_MAX, Column, as_words
from vipcop_remote.spelling import STYLE, Style, read_numbers

FEW_CLASSES = 20
MOST_CLASSES = 1000


@dataclass(frozen=True)
class Target:
    column: Column
    values: Floats
    """Class codes or numbers; NaN where the label is missing."""
    classes: Labels | None

    @property
    def name(self) -> str:
        return self.column.name


def read_target(labels: pd.Series, metric: MetricLike, task: Task | None) -> Target:
    from_file = STYLE in labels.attrs  # in a file of text, "7" means the number
    name = "target" if labels.name is None else str(labels.name)
    implied = task_of(metric)
    if task not in (None, "classification", "regression"):
        raise InputError(f"Unknown task {task!r}. Choose classification or regression.")
    if task and implied and task != implied:
        raise InputError(f"The metric {metric} is for {implied}, and the task is {task}.")
    task = task or implied
    column = Column.infer(name, labels)
    numbers = column.encode(labels)
    if np.isnan(numbers).all():
        raise InputError(f"The target {name!r} has no labels.")
    if column.kind == "number" and (np.abs(numbers) > FLOAT32_MAX).any():
        raise InputError(f"The target {name!r} holds infinite or huge values. Remove those rows.")
    distinct, first = np.unique(numbers, return_index=True)
    distinct, first = distinct[~np.isnan(distinct)], first[~np.isnan(distinct)]
    if len(distinct) == 1:
        only = labels.iloc[first].tolist()[0]
        raise InputError(f"The target {name!r} is constant: it has only one class or value, {only!r}.")
    whole = bool(np.all(distinct == np.round(distinct)))
    if task is None:
        task = "classification" if column.kind == "category" or (whole and len(distinct) <= FEW_CLASSES) else task
    if task != "classification":
        if column.kind != "number":
            raise InputError(f"Regression needs numbers, and the target {name!r} holds {column.kind} values.")
        return Target(column, numbers, None)
    if (count := max(len(distinct), column.distinct)) > MOST_CLASSES or (not whole and len(distinct) > FEW_CLASSES):
        raise InputError(
            f"The target {name!r} has {count:,} distinct values, too many to be classes (at most {MOST_CLASSES:,}). "
            "For a quantity, make every label a number and use the metric rmse or mae."
        )
    classes = _classes(labels.iloc[first].tolist())
    if from_file and column.kind == "number":
        classes = distinct.astype(np.int64) if whole else distinct
    elif from_file and column.kind == "category":  # without the spaces that a file may have around them
        classes = np.array([label.strip() for label in classes], object)
    order = np.argsort(classes, kind="stable")
    codes = np.append(np.argsort(order), np.nan)[np.searchsorted(distinct, numbers)]
    return Target(column, codes, classes[order])


def _classes(labels: list[object]) -> Labels:
    """Booleans and numbers keep their type, and everything else is text."""
    classes = np.array(labels)
    return classes if classes.dtype.kind in "biuf" else np.array([str(label) for label in labels], object)


def codes_among(labels: pd.Series, classes: Labels) -> Ints:
    """Each label's position in `classes`, however it is typed or cased. It is -1 for any other label, or none."""
    words = as_words(labels)
    known = as_words(pd.Series(classes))
    if classes.dtype.kind in "biuf" or set(known) == {"False", "True"}:
        codes, distinct = pd.factorize(words.replace({"False": "0", "True": "1"}))
        numbers = np.append(read_numbers(list(distinct), Style.of(labels).numbers), np.nan)[codes]
        return pd.Index(known.replace({"False": "0", "True": "1"}).astype(float)).get_indexer(numbers)
    return np.nan_to_num(Column("", "category", list(known)).encode(words), nan=-1).astype(np.int64)
