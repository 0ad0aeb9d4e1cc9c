"""Whether two of a user's functions or objects are certainly the same, so that recorded answers may be reused."""

from collections.abc import Iterator
from contextlib import contextmanager

from vipcop_remote.core.context import digest
from vipcop_remote.core.identity import changes
from vipcop_remote.core.identity.walk import UNKNOWN, Walk

__all__ = ["UNKNOWN", "fingerprint", "in_use", "visible_digest"]

_IN_USE: dict[int, tuple[object, str]] = {}


def fingerprint(value: object) -> str | None:
    """A digest that is the same in every process for the same function or object, or None if that cannot be shown.

    It covers the user's own code, and all that the code can reach: constants, defaults, closures, globals,
    attributes, arrays and the files that they name. A library's code counts by its name and version.
    Credentials, locks and connections are left out.
    """
    found = visible_digest(value)
    return None if found.startswith(UNKNOWN) else digest(found)


@contextmanager
def in_use(value: object) -> Iterator[None]:
    """A block in which `value` is called. What it does to itself there does not change its fingerprint.

    A model may count its calls, log them or refit a shared estimator, and is still the same model.
    A change made outside such a block is the user's, and counts.
    """
    walk = Walk()
    found = walk.over(value)
    entry = (value, _digest_in_use(value) or found)
    before = walk.variables
    with changes.held(before):
        _IN_USE[id(before)] = entry
        try:
            yield
        finally:
            Walk(since=before).over(value)
            del _IN_USE[id(before)]


def visible_digest(value: object) -> str:
    """A digest of as much of `value` as can be seen. It starts with `UNKNOWN` if that is not all of it."""
    return _digest_in_use(value) or Walk().over(value)


def _digest_in_use(value: object) -> str | None:
    return next((found for each, found in list(_IN_USE.values()) if each is value), None)
