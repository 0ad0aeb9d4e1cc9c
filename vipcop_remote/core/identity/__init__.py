"""Whether two of a user's models are certainly the same, so that recorded answers may be reused.

A name or a pickle would not do. An edited function keeps its name, and pickle stores a function
by name. So `walk` takes a model apart, down to its bytecode and arrays, and hashes the parts.
If some part cannot be seen, the model is treated as new: paying twice is better than reusing
another model's answers.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from vipcop_remote.core.context import digest
from vipcop_remote.core.identity import changes
from vipcop_remote.core.identity.walk import UNKNOWN, SubclassAdditions, Walk

__all__ = ["UNKNOWN", "SubclassAdditions", "fingerprint", "in_use", "visible_digest"]

# Each model that is being called, with its digest from before the calls.
_IN_USE: dict[int, tuple[object, str]] = {}


def fingerprint(value: object) -> str | None:
    """A digest that is the same in every process for the same function or object.

    It covers the user's own code, and all that the code can reach: constants, defaults, closures,
    globals, attributes, arrays, and the files that they name. A library's code counts by its name
    and version. Credentials, locks and connections are left out.

    Returns:
        The digest, or None if some part of `value` cannot be inspected.

    Example:
        >>> model = {"depth": 3, "api_key": "old"}
        >>> fingerprint(model) == fingerprint(model | {"api_key": "new"})
        True
        >>> fingerprint(model) == fingerprint(model | {"depth": 4})
        False
    """
    found = visible_digest(value)
    return None if found.startswith(UNKNOWN) else digest(found)


@contextmanager
def in_use(value: object) -> Iterator[None]:
    """A block in which `value` is called, and may change itself without changing its fingerprint.

    A model may count its calls, log them or refit a shared estimator, and is still the same model.
    A change made outside such a block is the user's, and counts.
    """
    walk = Walk()
    found = walk.over(value)
    entry = (value, _digest_in_use(value) or found)
    before = walk.variables
    with changes.frozen(before):
        _IN_USE[id(before)] = entry
        try:
            yield
        finally:
            Walk(since=before).over(value)
            del _IN_USE[id(before)]


def visible_digest(value: object) -> str:
    """A digest of what can be seen of `value`. It starts with `UNKNOWN` if that is not all."""
    return _digest_in_use(value) or Walk().over(value)


def _digest_in_use(value: object) -> str | None:
    return next((found for each, found in list(_IN_USE.values()) if each is value), None)
