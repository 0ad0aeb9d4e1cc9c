"""From what a user passes as `by` to the subgroups of a table."""

import difflib
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Ints
from vipcop_remote.core.schema.inference import infer_column
from vipcop_remote.core.schema.text import as_words, word_for
from vipcop_remote.data.frames import as_labels, find_name
from vipcop_remote.errors import InputError
from vipcop_remote.search.subgroups import Slice, slices_of

MOST_NUMBERS = 50  # a column with more distinct numbers or dates is cut at its quartiles
MOST_SUBGROUPS = 200  # the largest; each needs a bootstrap of its own
OTHERS_LABEL = "(all others)"


def slices_by(
    by: Any,
    table: Any,
    frame: pd.DataFrame,
    rows: Ints,
    categorical: Collection[str],
) -> list[list[Slice]]:
    """The slices of each column in `by`.

    Args:
        by: None, a column's name, a list of names, or a value for each row.
        table: The table as the user gave it.
        frame: The same, with its columns named as the run names them.
        rows: The rows that are scored. The slices hold positions among these.
        categorical: The columns whose numbers are codes.

    Raises:
        InputError: There is no such column, or not one value for each row.
    """
    if by is None:
        return []
    names = list(frame.columns)
    given = [by] if np.ndim(by) == 0 else by
    if isinstance(given, list | tuple) and len(given) != len(frame):
        columns = {name: frame[name] for name in (_column_name(each, names) for each in given)}
    else:
        values = as_labels(by, table, "by")
        columns = {"by" if values.name is None else str(values.name): values}
    return [_slices(name, values.iloc[rows], name in categorical) for name, values in columns.items()]


def _column_name(name: Any, names: list[str]) -> str:
    found = find_name(str(name), names)
    if found is not None:
        return found
    near = difflib.get_close_matches(str(name), names, 1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise InputError(f"There is no column {name!r} to divide the rows by, besides the target.{hint}")


def _slices(name: str, values: pd.Series, is_categorical: bool) -> list[Slice]:
    words = as_words(values)
    sizes = words.value_counts()
    if len(sizes) > MOST_NUMBERS and not is_categorical:
        column = infer_column(name, values)
        if column.kind != "category":
            numbers = column.encode(values)
            quartiles = np.nanquantile(numbers, [0.25, 0.5, 0.75], method="lower")
            codes = np.where(np.isnan(numbers), -1, np.unique(quartiles).searchsorted(numbers))
            labels = []
            for code in range(codes.max() + 1):
                ends = column.decode(np.quantile(numbers[codes == code], [0, 1], method="lower"))
                labels.append(" to ".join(dict.fromkeys(map(_text, ends))))
            return slices_of(name, codes, labels)

    largest = list(sizes.index[:MOST_SUBGROUPS])
    codes = pd.Index(largest, dtype=object).get_indexer(words)
    codes[(codes < 0) & words.notna().to_numpy()] = len(largest)
    return slices_of(name, codes, [*largest, OTHERS_LABEL])


def _text(value: Any) -> str:
    if isinstance(value, float) and not value.is_integer():
        return f"{value:.6g}"
    return word_for(value).removesuffix("+00:00").removesuffix(" 00:00:00")
