"""From what a user passes to one typed, checked `Problem`."""

from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.context import Floats, Ints, Task
from vipcop_remote.data.frames import as_frame, as_labels, find_name, matching, some
from vipcop_remote.data.limits import require_shape
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.roles import Roles
from vipcop_remote.data.screen import near_twins, screen
from vipcop_remote.data.splitting import stretches
from vipcop_remote.data.target import read_target
from vipcop_remote.errors import InputError
from vipcop_remote.metrics import MetricLike, choose_metric
from vipcop_remote.schema import Column, as_words, encode, infer_columns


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
    names, own_rows = list(frame.columns), len(frame)
    frames, series, roles = [frame], [as_labels(labels, table)], Roles.among(names, **given_roles)
    if not own_rows:
        raise InputError("The table has no rows.")
    withheld, ends = roles.withheld, [own_rows]
    needed = [name for name in names if name not in withheld or name in (roles.time, roles.group)]
    for name, suffix, pair in (("validation", "val", validation), ("test", "test", test)):
        if pair is not None:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InputError(f"{name} must be a pair: (X_{suffix}, y_{suffix}).")
            frames.append(matching(pair[0], names, needed, f"The {name} table"))
            series.append(as_labels(pair[1], pair[0], f"y_{suffix}"))
        ends.append(sum(map(len, frames)))
    columns = infer_columns(frame, withheld)
    x, huge = encode(columns, *frames, without=withheld)
    joined = pd.concat(series).rename(series[0].name)
    joined.attrs = series[0].attrs
    target = read_target(joined, metric, task)
    usable, kept, notes = screen(frame, columns, x[:own_rows], target.values[:own_rows], target.classes, roles)
    notes += near_twins([*(columns[at] for at in usable), target.column])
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
        metric=choose_metric(metric, y[labelled], target.classes),
        own_rows=own_rows,
        usable=usable,
        train=train,
        validation=given,
        holdout=held,
        notes=tuple(notes),
        validation_may_differ=validation is not None or times is not None,
        roles=roles,
        kept=kept,
        units=groups,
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
    return problem


def units_of(table: Any, roles: Roles) -> Ints | None:
    """Each new row's group, or its stretch of time, if the table has the column for that."""
    frame = as_frame(table)
    group, time = (name and find_name(name, list(frame.columns)) for name in (roles.group, roles.time))
    if group:
        return _groups([frame], group)
    times = _times([frame], time)
    return None if times is None else stretches(times)


def _times(frames: list[pd.DataFrame], name: str | None) -> Floats | None:
    if name is None:
        return None
    values = frames[0][name]
    column = Column.infer(name, values.astype(object) if values.dtype == "category" else values)
    if column.kind == "category":
        raise InputError(f"The time column {name!r} must hold dates or numbers, and it holds other text.")
    return np.concatenate([column.encode(frame[name]) for frame in frames])


def _groups(frames: list[pd.DataFrame], name: str | None) -> Ints | None:
    """A number for each row's group. A row without a group is one of its own."""
    if name is None:
        return None
    codes = pd.factorize(pd.concat([as_words(frame[name]) for frame in frames]))[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


def _ids(values: pd.Series) -> pd.Series:
    """Whole numbers as they are, and anything else as text."""
    return (values.convert_dtypes() if values.dtype.kind in "iu" else as_words(values)).reset_index(drop=True)
