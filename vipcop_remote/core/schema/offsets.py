"""What to subtract from a column so that single precision keeps its differences.

Models compute in float32, which has seven digits. There, 1,700,000,000 and 1,700,000,050 are one
number. Subtracting a typical value changes neither the order of the values nor their distances.
"""

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats
from vipcop_remote.core.schema.text import word_for

SAMPLE = 1000
"""About this many rows show where a column's values lie."""
FLOAT32_MAX = float(np.finfo(np.float32).max)  # anything larger is infinite in float32
FLOAT64_WHOLE = 2**53  # beyond this, even float64 skips whole numbers
_TOLERATED_BLUR = 1e-3  # of the typical spread: no model needs more than a thousand steps
_FEW_VALUES = 8  # a sample with fewer may have met little but a sentinel
_GLANCE = 16  # so many well-spread values clear a column


def sample_step(rows: int) -> int:
    return max(1, rows // SAMPLE)


def offset_for(numbers: Floats) -> float:
    """A typical value if float32 would blur these numbers, and otherwise 0.

    It looks at distinct values and medians, so that neither an outlier nor a common sentinel,
    such as 0 or -999, hides the rest.
    """
    distinct = _distinct(numbers[:: sample_step(len(numbers))])
    if len(distinct) < _FEW_VALUES:
        distinct = _distinct(pd.unique(numbers))
    if len(distinct) < 2:
        return 0.0
    centre = distinct[len(distinct) // 2]
    distances = np.abs(distinct - centre)
    spread = np.sort(distances)[len(distinct) // 2]
    typical = distinct[distances <= spread]
    blur = np.abs(typical - typical.astype(np.float32)).max()
    if blur <= _TOLERATED_BLUR * spread:
        return 0.0
    unit = 2.0 ** np.floor(np.log2(spread))  # a round offset is added back without error
    return float(np.round(centre / unit) * unit)


def surely_need_no_offset(sample: Floats) -> np.ndarray:
    """A quick test for each column of a sample: its values lie far apart, or float32 is exact."""
    with np.errstate(over="ignore", invalid="ignore"):
        first = np.sort(sample[:_GLANCE], axis=0)
        apart = np.diff(first, axis=0) > _TOLERATED_BLUR * np.abs(first[1:])
        needs_none = apart.sum(0) >= 0.75 * _GLANCE
        rest = sample[:, ~needs_none]
        varied = np.fmax.reduce(rest, initial=-np.inf) > np.fmin.reduce(rest, initial=np.inf)
        blurred = np.abs(rest - rest.astype(np.float32)) > 0
    needs_none[~needs_none] = varied & ~blurred.any(0)
    return needs_none


def offset_for_long_integers(values: pd.Series) -> float:
    """The offset for integers so long and so close that even float64 takes them for one number."""
    integers = long_integers(values)
    if integers is None or integers.nunique() < 2:
        return 0.0
    lowest = float(integers.min())
    return lowest if float(integers.max()) - lowest <= np.spacing(abs(lowest)) else 0.0


def long_integers(values: pd.Series) -> pd.Series | None:
    """The column as 64-bit integers, if it holds only those, typed or as text."""
    if values.dtype.kind == "f":
        return None
    try:
        if values.dtype.kind in "iu":
            return values.astype("UInt64" if values.dtype.kind == "u" else "Int64")
        if isinstance(values.array, pd.arrays.ArrowExtensionArray):
            return values.astype("int64[pyarrow]")
        # An export runs this without pyarrow.
        words = map(word_for, values.to_numpy(object, na_value=""))
        return pd.Series([int(word) if word else None for word in words], dtype="Int64")
    except (ValueError, TypeError, OverflowError, NotImplementedError):
        return None


def exact_difference(integers: pd.Series, offset: float) -> Floats:
    """`integers - offset`, for integers too long for float64, such as nanoseconds."""
    whole = integers.to_numpy(integers.dtype.numpy_dtype, na_value=0)
    high, low = np.divmod(whole, 2**32)
    difference = (high * 2.0**32 - offset) + low
    return np.where(integers.isna(), np.nan, difference)


def _distinct(numbers: Floats) -> Floats:
    return np.unique(numbers[np.abs(numbers) <= FLOAT32_MAX])
