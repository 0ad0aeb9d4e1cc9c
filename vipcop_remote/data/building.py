"""From what a user passes to one typed, checked `Problem`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints, Task
from vipcop_remote.core.metrics import MetricLike, choose_metric
from vipcop_remote.core.schema.categories import positions_among
from vipcop_remote.core.schema.columns import Column, encode, infer_columns
from vipcop_remote.core.schema.text import arrow_text, distinct_words
from vipcop_remote.data.doubts import doubts
from vipcop_remote.data.frames import as_frame, as_labels, find_name, matching, some
from vipcop_remote.data.limits import require_shape
from vipcop_remote.data.percentages import settle_percentages
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.roles import Roles
from vipcop_remote.data.screen import screen
from vipcop_remote.data.splitting import stretches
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
    """Every labelled row of `table` is a training row until `split`."""
    frame = as_frame(table)
    require_shape("The table", *frame.shape)
    names, original_rows = list(frame.columns), len(frame)
    frames, series, roles = [frame], [as_labels(labels, table)], Roles.among(names, **given_roles)
    if not original_rows:
        raise InputError("The table has no rows.")
    ends = [original_rows]
    columns = infer_columns(frame, roles.withheld, roles.categorical)
    unread = roles.withheld
    if validation is not None or test is not None:  # they need not have a column that is empty in training
        unread |= {column.name for column in columns if column.empty}
    needed = [name for name in names if name not in unread or name in (roles.time, roles.group)]
    for name, suffix, pair in (("validation", "val", validation), ("test", "test", test)):
        if pair is not None:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InputError(f"{name} must be a pair: (X_{suffix}, y_{suffix}).")
            frames.append(matching(pair[0], names, needed, f"The {name} table"))
            series.append(as_labels(pair[1], pair[0], f"y_{suffix}"))
        ends.append(sum(map(len, frames)))
    x, huge = encode(columns, *frames, without=unread)
    rescaled = []
    for part, end in zip(frames, np.cumsum([len(part) for part in frames]), strict=True):
        rescaled += settle_percentages(columns, part, x[end - len(part) : end])
    target = read_target(series, metric, task)
    usable, kept, notes = screen(
        frame, columns, x[:original_rows], target.values[:original_rows], target.classes, roles
    )
    notes += doubts(frame, columns, x[:original_rows], target.values[:original_rows], usable, roles)
    notes += [*rescaled, *target.notes, *target.warnings]
    if huge:
        notes.append(f"Infinite values and those beyond 3.4e38 are treated as missing, in {some(huge)}.")
    times, groups = _times(frames, roles.time), _groups(frames, roles.group)
    known = ~np.isnan(target.values)
    for lacking, what in ((~known, "label"), (times is not None and known & np.isnan(times), "time")):
        if count := np.sum(lacking):
            notes.append(f"Rows left out for a missing {what}: {count:,}.")
            known &= ~lacking
    labelled = np.flatnonzero(known)
    y = np.nan_to_num(target.values).astype(float if target.classes is None else np.int64)
    train, given, held = np.split(labelled, np.searchsorted(labelled, ends[:2]))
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
        original_rows=original_rows,
        usable=usable,
        train=train,
        validation=given,
        holdout=held,
        notes=tuple(notes),
        validation_may_differ=validation is not None or times is not None,
        roles=roles,
        kept=kept,
        groups=groups,
        times=times,
        ids=None if roles.id is None else _ids(frame[roles.id]),
    )
    for name, pair, rows in (("validation", validation, given), ("test", test, held)):
        if target.classes is not None and 2 * len(odd := y[rows][~np.isin(y[rows], y[train])]) > len(rows):
            words = some([str(label) for label in target.classes[np.unique(odd)]])
            raise InputError(f"Most {name} rows have labels that no training row has: {words}. Spell them alike.")
        if pair is not None and not problem.can_measure(rows):
            found = "only one class" if len(rows) else "no labels"
            raise InputError(f"The {name} rows have {found}, so they cannot tell contexts apart.")
    for message in (*rescaled, *target.warnings):
        warn_every_time(message)
    return problem


def groups_of(table: Any, roles: Roles) -> Ints | None:
    """Each new row's group, or its stretch of time, if the table has the column for that."""
    frame = as_frame(table)
    group, time = (name and find_name(name, list(frame.columns)) for name in (roles.group, roles.time))
    if group:
        return _groups([frame], group)
    times = _times([frame], time) if time and frame[time].notna().any() else None
    return None if times is None else stretches(times)


def _times(frames: list[pd.DataFrame], name: str | None) -> Floats | None:
    if name is None:
        return None
    values = frames[0][name]
    column = Column.infer(name, values.astype(object) if values.dtype == "category" else values)
    if column.empty:
        raise InputError(f"The time column {name!r} is empty.")
    if column.kind == "category":
        raise InputError(f"The time column {name!r} must hold dates or numbers, and it holds other text.")
    column = replace(column, offset=0.0)  # times only order the rows, and never meet single precision
    return np.concatenate([column.encode(frame[name]) for frame in frames])


def _groups(frames: list[pd.DataFrame], name: str | None) -> Ints | None:
    """A number for each row's group. A row without a group is one of its own."""
    if name is None:
        return None
    known: list[str] = []
    numbers = []
    for frame in frames:
        codes, words = distinct_words(frame[name])
        if known:  # a later table may spell a group in another way
            positions = positions_among(words, known)
            words = [known[at] if at >= 0 else word for word, at in zip(words, positions, strict=True)]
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
    if isinstance(value, float) and value.is_integer():  # pandas turns integers with gaps into floats
        return str(int(value))
    return None if value is None else str(value)
