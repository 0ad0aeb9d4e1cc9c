"""The target: which task it sets, and its labels as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Task
from vipcop_remote.core.metrics import Labels, MetricLike, task_of
from vipcop_remote.core.schema.categories import find_variants
from vipcop_remote.core.schema.columns import FLOAT32_MAX, Column
from vipcop_remote.core.schema.formats import unparsable
from vipcop_remote.core.schema.inference import infer_column
from vipcop_remote.data.column_notes import are_mostly_numbers
from vipcop_remote.data.frames import some
from vipcop_remote.data.labels import (
    classes_of,
    codes_among as codes_among,
    is_from_file,
    is_missing_word,
    with_new_classes,
)
from vipcop_remote.data.percentages import settle_percentages
from vipcop_remote.errors import InputError

FEW_CLASSES = 20  # up to this many distinct whole numbers are taken as classes
MOST_CLASSES = 1000


@dataclass(frozen=True)
class Target:
    """The labels of all tables, one after another."""

    name: str
    values: Floats
    """Class codes or numbers; NaN where the label is missing."""
    classes: Labels | None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Notes that the user must see before anything is paid for."""
    column: Column | None = None
    """For regression, how the labels were parsed, so that later ones are parsed alike."""


def read_target(tables: Sequence[pd.Series], metric: MetricLike, task: Task | None) -> Target:
    """Settle the task, and encode the labels. The first of the `tables` is the training table."""
    name = "target" if tables[0].name is None else str(tables[0].name)
    implied = task_of(metric)
    if task not in (None, "classification", "regression"):
        raise InputError(f"Unknown task {task!r}. Choose classification or regression.")
    if task and implied and task != implied:
        raise InputError(f"The metric {metric} is for {implied}, and the task is {task}.")
    task = task or implied
    if task == "classification":
        return _classification_target(name, tables)
    if task == "regression":
        return _regression_target(name, tables, infer_column(name, tables[0]))
    return _infer_target(name, tables)


def _infer_target(name: str, tables: Sequence[pd.Series]) -> Target:
    """The target, where only its labels can say what the task is."""
    training = tables[0]
    if pd.api.types.infer_dtype(training) == "string" and not is_from_file(training):
        return _text_target(name, tables)
    column = infer_column(name, training)
    if column.kind == "category":
        return _text_target(name, tables)
    if column.kind == "date" and training.nunique() <= FEW_CLASSES:
        return _classification_target(name, tables)
    quantity = _regression_target(name, tables, column)
    known = quantity.values[~np.isnan(quantity.values)]
    distinct = np.unique(known)
    whole = bool(np.all(distinct == np.round(distinct)))
    # Labels such as 1.1 and 1.10 are more as text than as numbers, so they must be classes.
    if len(distinct) <= FEW_CLASSES and (whole or len(classes_of(training)) > len(distinct)):
        target = _classification_target(name, tables)
        assert target.classes is not None
        return target if len(target.classes) == 2 else _taken_as_classes(target, "numbers")
    if whole and len(distinct) <= min(MOST_CLASSES, len(known) / 2):
        message = (
            f"The target {name!r} holds {len(distinct):,} distinct whole numbers, and is taken as a quantity "
            '(regression). If they are classes, give task="classification" or --task classification.'
        )
        return replace(quantity, warnings=[*quantity.warnings, message])
    return quantity


def _text_target(name: str, tables: Sequence[pd.Series]) -> Target:
    target = _classification_target(name, tables)
    assert target.classes is not None
    words = [label for label in target.classes.tolist() if isinstance(label, str)]
    if len(words) > FEW_CLASSES and are_mostly_numbers(words):
        return _taken_as_classes(target, "text labels that look like numbers")
    return target


def _taken_as_classes(target: Target, what: str) -> Target:
    assert target.classes is not None
    message = (
        f"The target {target.name!r} holds {len(target.classes):,} distinct {what}, which are taken as classes "
        '(classification). If they are a quantity, give task="regression" or --task regression.'
    )
    return replace(target, warnings=[*target.warnings, message])


def _regression_target(name: str, tables: Sequence[pd.Series], column: Column) -> Target:
    if column.empty:
        raise _no_labels_error(name)
    if column.kind != "number":
        raise InputError(f"Regression needs numbers, and the target {name!r} holds {column.kind} values.")
    column = replace(column, offset=0.0)  # metrics and predictions are on the original scale
    parts = []
    rescaled = []
    for labels in tables:
        part, messages = parse_numeric_labels(column, labels)
        parts.append(part)
        rescaled += messages
    numbers = np.concatenate(parts)
    if (np.abs(numbers) > FLOAT32_MAX).any():
        raise _infinite_error(name)
    if np.nanmin(numbers) == np.nanmax(numbers):
        raise _constant_error(name, tables[0].iloc[[np.nanargmin(numbers)]].tolist()[0])
    return Target(name, numbers, None, warnings=rescaled, column=column)


def parse_numeric_labels(column: Column, labels: pd.Series) -> tuple[Floats, list[str]]:
    """Regression labels on the training scale, and a warning if any had to be rescaled."""
    numbers = column.encode(labels)[:, None].copy()
    messages = settle_percentages([column], labels.to_frame(column.name), numbers)
    return numbers.ravel(), messages


def _classification_target(name: str, tables: Sequence[pd.Series]) -> Target:
    classes = classes_of(tables[0])
    if not len(classes):
        raise _no_labels_error(name)
    _require_few_classes(name, classes, tables[0])
    for labels in tables[1:]:
        classes = with_new_classes(classes, labels)
        _require_few_classes(name, classes, tables[0])
    if len(classes) == 1:
        raise _constant_error(name, classes.tolist()[0])
    codes = np.concatenate([codes_among(labels, classes) for labels in tables])
    target = Target(name, np.where(codes < 0, np.nan, codes), classes)
    words = [label for label in classes.tolist() if isinstance(label, str)]
    missing_words = list(filter(is_missing_word, words))
    if missing_words:
        target.notes.append(
            f"Taken as a class of {name!r}, and not as a missing label: {some(missing_words)}. "
            "To leave those rows out, empty the cells."
        )
    variants = find_variants(words)
    if variants:
        target.warnings.append(
            f"The labels {variants[0][:40]!r} and {variants[1][:40]!r} of {name!r} are kept apart as two classes. "
            "If they are one, write them alike."
        )
    return target


def _require_few_classes(name: str, classes: Labels, training: pd.Series) -> None:
    """Refuse labels that are plainly measurements."""
    if classes.dtype.kind == "f" and (np.abs(classes) > FLOAT32_MAX).any():
        raise _infinite_error(name)
    too_many = len(classes) > MOST_CLASSES
    # As text, 1.1 may be a code. Then only labels that hardly ever repeat are measurements.
    is_float = training.dtype.kind == "f"
    most_fractions = FEW_CLASSES if is_float else max(FEW_CLASSES, len(training) / 2)
    if not too_many and len(classes) > most_fractions:
        words = [str(label) for label in classes]
        has_fractions = any(word.partition(".")[2].strip("0") for word in words)
        too_many = has_fractions and not unparsable(words, "number")
    if too_many:
        raise InputError(
            f"The target {name!r} has {len(classes):,} distinct values, too many to be classes "
            f'(at most {MOST_CLASSES:,}). For a quantity, make every label a number, and give task="regression" '
            "or the metric rmse or mae."
        )


def _no_labels_error(name: str) -> InputError:
    return InputError(f"The target {name!r} has no labels.")


def _infinite_error(name: str) -> InputError:
    return InputError(f"The target {name!r} holds infinite or huge values. Remove those rows.")


def _constant_error(name: str, only: object) -> InputError:
    return InputError(f"The target {name!r} is constant: it has only one class or value, {only!r}.")
