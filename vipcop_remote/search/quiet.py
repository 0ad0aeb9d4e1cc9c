"""Hiding scikit-learn's convergence warnings about our own rough fits, and nobody else's.

`warnings.catch_warnings` swaps the filters of the whole process. Used from several threads, it can leave the
caller's warnings silenced for good. The filter here stays in place, and matches only inside a `rough_fit` block.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sklearn.exceptions import ConvergenceWarning

_is_rough = ContextVar("is_rough", default=False)


class _OnlyWhileRough(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_rough.get() and issubclass(category, ConvergenceWarning)


class _RoughFitWarning(Warning, metaclass=_OnlyWhileRough):
    """A filter for this category matches a `ConvergenceWarning` from inside a `rough_fit` block."""


@contextmanager
def rough_fit() -> Iterator[None]:
    if not warnings.filters or warnings.filters[0][2] is not _RoughFitWarning:
        warnings.simplefilter("ignore", _RoughFitWarning)
    token = _is_rough.set(True)
    try:
        yield
    finally:
        _is_rough.reset(token)
