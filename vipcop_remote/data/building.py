"""From what a user passes to one typed, checked `Problem`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints, Task
from vipcop_remote.core.metrics import MetricLike, choose_metric
from vipcop_remote.core.schema.categories import positions_among
from vipcop_remote.core.schema.columns import Column, encode
from vipcop_remote.core.schema.inference import infer_column, infer_columns, with_rare_categories
from vipcop_remote.core.schema.text import arrow_text, distinct_words
from vipcop_remote.data.column_notes import column_notes
from vipcop_remote.data.frames import as_frame, as_labels, find_name, matching, some
from vipcop_remote.data.limits import require_shape
from vipcop_remote.data.percentages import settle_percentages
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.roles import Roles
from vipcop_remote.data.screen import screen
from vipcop_remote.data.splitting import time_blocks
from vipcop_remote.data.target import read_target
from vipcop_remote.data.warning import warn_every_time
from vipcop_remote.errors import InputError


def build_problem(
    table: Any,
    labels: Any,
    validation: tuple[Any, Any] | None = None,
    metric: MetricLike = None,
    task: Task | None = None,
    *,
    test: tuple[Any, Any] | None = None,
    **given_roles: Any,
) -> Problem:
    """Type, encode and check a table. All its labelled rows are training rows until `split`.

    Args:
        table: X, as a frame or an array.
        labels: y, with a label for each row.
        validation: The user's own validation rows, as (X, y).
        metric: A name, a scorer or a function. By default it follows from the task.
        task: By default it follows from the metric, or else from the labels.
        test: The user's own holdout rows, as (X, y).
        given_roles: Any of the fields of `Roles`, such as `group="customer"`.

    Raises:
        InputError: The table cannot be learned from. The message says why.
    """
    frame = as_frame(table)
    require_shape("The table", *frame.shape)
    names = list(frame.columns)
    frames = [frame]
    label_series = [as_labels(labels, table)]
    roles = Roles.among(names, **given_roles)
    if not len(frame):
        raise InputError("The table has no rows.")

    columns = infer_columns(frame, roles.withheld, roles.categorical)
    unread = roles.withheld
    if validation is not None or test is not None:
        # They need not have a column that is empty in training.
        unread |= {column.name for column in columns if column.empty}
    needed = [name for name in names if name not in unread or name in (roles.time, roles.group)]
    first_rows = []  # of the validation table and the test table, among all rows
    for name, suffix, pair in (("validation", "val", validation), ("test", "test", test)):
        first_rows.append(sum(map(len, frames)))
        if pair is None:
            continue
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"{name} must be a pair: (X_{suffix}, y_{suffix}).")
        frames.append(matching(pair[0], names, needed, f"The {name} table"))
        label_series.append(as_labels(pair[1], pair[0], f"y_{suffix}"))

    x, huge = encode(columns, *frames, without=unread)
    rescaled = _settle_all_percentages(columns, frames, x)
    target = read_target(label_series, metric, task)
    original_x = x[: len(frame)]
    original_y = target.values[: len(frame)]
    usable, kept, notes = screen(frame, columns, original_x, original_y, target.classes, roles)
    notes += column_notes(frame, columns, original_x, original_y, usable, roles)
    notes += [*rescaled, *target.notes, *target.warnings]
    if huge:
        notes.append(f"Infinite values and those beyond 3.4e38 are treated as missing, in {some(huge)}.")

    times = _times(frames, roles.time)
    labelled, notes_on_rows = _complete_rows(target.values, times)
    y = np.nan_to_num(target.values).astype(float if target.classes is None else np.int64)
    train, validation_rows, test_rows = np.split(labelled, np.searchsorted(labelled, first_rows))
    if not len(train) or not np.ptp(y[train]):
        raise InputError(f"The target {target.name!r} has only one class or value in the training rows.")
    problem = Problem(
        x=x,
        y=y,
        classes=target.classes,
        columns=columns,
        target=target.name,
        target_column=target.column,
        metric=choose_metric(metric, y[labelled], target.classes),
        original_rows=len(frame),
        usable=usable,
        train=train,
        validation=validation_rows,
        holdout=test_rows,
        notes=(*notes, *notes_on_rows),
        validation_may_differ=validation is not None or times is not None,
        roles=roles,
        kept=kept,
        groups=_groups(frames, roles.group),
        times=times,
        all_categories=_all_categories(columns, usable, frames),
        ids=None if roles.id is None else _ids(frame[roles.id]),
    )
    if validation is not None:
        _require_measurable(problem, validation_rows, "validation")
    if test is not None:
        _require_measurable(problem, test_rows, "test")
    for message in (*rescaled, *target.warnings):
        warn_every_time(message)
    return problem


def groups_of(table: Any, roles: Roles) -> Ints | None:
    """Each new row's group, or its block of time, if the table has the column for that."""
    frame = as_frame(table)
    names = list(frame.columns)
    group = roles.group and find_name(roles.group, names)
    if group:
        return _groups([frame], group)
    time = roles.time and find_name(roles.time, names)
    times = _times([frame], time) if time and frame[time].notna().any() else None
    return None if times is None else time_blocks(times)


def _all_categories(
    columns: list[Column],
    usable: Ints,
    frames: list[pd.DataFrame],
) -> dict[int, tuple[Column, Floats]]:
    found = {}
    for position in usable.tolist():
        column = columns[position]
        if column.distinct > len(column.categories):
            whole = with_rare_categories(column, frames[0][column.name])
            cells = [whole.encode(frame[column.name]) for frame in frames]
            found[position] = (whole, np.concatenate(cells))
    return found


def _settle_all_percentages(
    columns: list[Column],
    frames: list[pd.DataFrame],
    x: Floats,
) -> list[str]:
    # The training table can disagree with itself only in a column that has percent signs.
    check_training = any(column.percent for column in columns)
    messages = []
    start = 0
    for frame in frames:
        if start or check_training:
            messages += settle_percentages(columns, frame, x[start : start + len(frame)])
        start += len(frame)
    return messages


def _complete_rows(labels: Floats, times: Floats | None) -> tuple[Ints, list[str]]:
    """The rows that have a label and, if there is a time column, a time. Notes count the rest."""
    is_complete = np.ones(len(labels), bool)
    notes = []
    for what, values in (("label", labels), ("time", times)):
        if values is None:
            continue
        is_lacking = is_complete & np.isnan(values)
        if is_lacking.any():
            notes.append(f"Rows left out for a missing {what}: {is_lacking.sum():,}.")
            is_complete &= ~is_lacking
    return np.flatnonzero(is_complete), notes


def _require_measurable(problem: Problem, rows: Ints, name: str) -> None:
    if problem.classes is not None:
        labels = problem.y[rows]
        unknown = labels[~np.isin(labels, problem.y[problem.train])]
        if len(unknown) > len(rows) / 2:
            words = some([str(label) for label in problem.classes[np.unique(unknown)]])
            raise InputError(
                f"Most {name} rows have labels that no training row has: {words}. Write them as training does."
            )
    if not problem.can_measure(rows):
        found = "only one class" if len(rows) else "no labels"
        raise InputError(f"The {name} rows have {found}, so they cannot tell contexts apart.")


def _times(frames: list[pd.DataFrame], name: str | None) -> Floats | None:
    if name is None:
        return None
    values = frames[0][name]
    column = infer_column(name, values.astype(object) if values.dtype == "category" else values)
    if column.empty:
        raise InputError(f"The time column {name!r} is empty.")
    if column.kind == "category":
        raise InputError(f"The time column {name!r} must hold dates or numbers, and it holds other text.")
    column = replace(column, offset=0.0)  # times only order the rows, in double precision
    return np.concatenate([column.encode(frame[name]) for frame in frames])


def _groups(frames: list[pd.DataFrame], name: str | None) -> Ints | None:
    """A number for each row's group. A row whose group is missing is a group by itself."""
    if name is None:
        return None
    known: list[str] = []
    numbers = []
    for frame in frames:
        codes, words = distinct_words(frame[name])
        if known:  # a later table may write a group in another way
            matches = zip(words, positions_among(words, known), strict=True)
            words = [known[at] if at >= 0 else word for word, at in matches]
        known = list(dict.fromkeys([*known, *filter(None, words)]))
        numbers.append(np.append(pd.Index(known).get_indexer(words), -1)[codes])
    groups = np.concatenate(numbers)
    return np.where(groups < 0, len(groups) + np.arange(len(groups)), groups)


def _ids(values: pd.Series) -> pd.Series:
    """Integers as they are, and anything else as its exact text."""
    values = values.reset_index(drop=True)
    if values.dtype.kind in "iu":
        return values.convert_dtypes()
    if arrow_text(values) is not None:
        return values.astype("string[pyarrow]")
    return pd.Series(map(_id_text, values.to_numpy(object, na_value=None)), dtype="string[pyarrow]")


def _id_text(value: object) -> str | None:
    # pandas turns integers into floats where some are missing.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return None if value is None else str(value)
