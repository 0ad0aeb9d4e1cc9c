"""Whether a column of whole numbers holds codes, such as those of shops, and not a quantity.

In a quantity, neighbouring numbers are alike: about as common, and with about the same labels.
Among codes, 17 has no more to do with 18 than with 500.
"""

import re

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.columns import Column

_CODE_NAME = re.compile(
    r"(?i:(^|[\W_])(id|code|key|zip|zipcode|postcode|sku"
    r"|type|category|dept|department|region|store)$)"
    r"|[a-z](I[Dd]|Code|Type)$"
)
# Such columns have uneven counts, as codes do, and yet are ordered.
_CALENDAR_NAME = re.compile(r"(?i)(^|[\W_])(hour|day|week|month|year)s?($|[\W_])")
_FEWEST_ROWS = 5  # of one value, for its labels to say anything
_FIRST_ROWS = 20  # so many rows clear nearly every column of measurements
_SAMPLE = 25_000
_FEWEST_CODES = 8  # a model tells fewer apart, whatever their order
_MANY_CODES = 50  # fewer may be days of a month or hours, whose counts are uneven too
_LEAST_DENSITY = 0.25  # codes are handed out one after another, or all have one length
_UNLIKE = 0.7  # as a share of how much any two values differ, how much neighbours must
_SURE = 6  # standard errors


def is_named_like_codes(name: str) -> bool:
    return bool(_CODE_NAME.search(name))


def code_columns(columns: list[Column], x: Floats, y: Floats, usable: Ints) -> list[str]:
    """The names of those `usable` columns that look like codes."""
    step = max(1, len(x) // _SAMPLE)
    sample = x[::step]
    high = _upper_half(y[::step])
    whole = np.nansum(x[:_FIRST_ROWS] % 1, axis=0) == 0
    candidates = usable[whole[usable]]
    found = [at for at in candidates if _looks_like_codes(columns[at], sample[:, at], high)]
    return [columns[at].name for at in found]


def _upper_half(y: Floats) -> np.ndarray:
    """The labels of any task, as two classes."""
    known = y[~np.isnan(y)]
    if not len(known):
        return np.zeros(len(y), bool)
    middle = np.median(known)
    return y > middle if middle < known.max() else y == middle


def _looks_like_codes(column: Column, values: Floats, high: np.ndarray) -> bool:
    if column.kind != "number" or column.magnitudes is None or column.percent:
        return False
    named = is_named_like_codes(column.name)
    if not named and (column.magnitudes[1] < _FEWEST_CODES or _CALENDAR_NAME.search(column.name)):
        return False
    known = ~np.isnan(values)
    value_codes, distinct = pd.factorize(values[known], sort=True)
    counts = np.bincount(value_codes)
    if len(distinct) < 3 or np.any(distinct % 1):
        return False
    if named:
        return True
    if len(distinct) < _FEWEST_CODES or 2 * len(distinct) > len(value_codes):
        return False
    if counts.max() > len(value_codes) / 2:
        return False  # a count that is mostly 0
    dense = len(distinct) >= _LEAST_DENSITY * np.ptp(distinct)
    lowest, highest = (distinct[[0, -1]] + column.offset).tolist()
    same_length = len(str(int(lowest))) == len(str(int(highest)))
    if not dense and not same_length:
        return False
    return _counts_jump(distinct, counts) or _labels_jump(value_codes, counts, high[known])


def _counts_jump(distinct: Floats, counts: Ints) -> bool:
    """Whether some values are far commoner than others, with no regard to their neighbours."""
    if len(distinct) < _MANY_CODES:
        return False
    if counts[distinct % 5 == 0].sum() > 0.3 * counts.sum():
        return False  # people round quantities
    roots = 2 * np.sqrt(counts)  # by chance alone, these have a variance of 1
    roots = np.minimum(roots, np.quantile(roots, 0.95))  # one common value proves nothing
    return _jumps(np.diff(roots) ** 2 / 2, roots.var())


def _labels_jump(value_codes: Ints, counts: Ints, high: np.ndarray) -> bool:
    """Whether the values have different labels, with no regard to their neighbours."""
    common = counts >= _FEWEST_ROWS
    if not 0 < high.mean() < 1 or common.sum() < _FEWEST_CODES:
        return False
    shares = (np.bincount(value_codes, high) / counts)[common]
    noise = high.mean() * (1 - high.mean()) / counts[common]
    between_neighbours = np.diff(shares) ** 2 / (noise[1:] + noise[:-1])
    return _jumps(between_neighbours, np.mean((shares - high.mean()) ** 2 / noise))


def _jumps(between_neighbours: Floats, overall: float) -> bool:
    """Whether neighbours differ beyond chance, and nearly as much as any two values do.

    Both arguments are squared differences, scaled so that chance alone gives 1.
    """
    typical = float(np.mean(between_neighbours))
    beyond_chance = typical > 1.5 + _SURE * np.sqrt(3 / len(between_neighbours))
    return beyond_chance and typical - 1 > _UNLIKE * (overall - 1)
