"""The changes that models make to their own variables while they are called.

A model that counts its calls is still the same model. So its variables are recorded before and
after a run, and a variable that is just as the run left it counts as it was before.
"""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

ABSENT = ""
"""The digest of a variable that does not exist, or does not count."""

# By a holder's id: (a variable's name, its digest after the calls) -> its digest before them.
_UNDO: dict[int, dict[tuple[str, str], str]] = {}


@dataclass(eq=False)
class Variables:
    """The digests of variables at one moment.

    A variable is known by its name and its holders. One holder is the object, module or closure
    that has it. A list or a dict is also its own holder, since several objects may share one log.
    """

    digests: dict[tuple[int, str], str] = field(default_factory=dict)
    holders: dict[int, object] = field(default_factory=dict)
    """Kept alive, so that no other object gets their ids."""
    complete: set[int] = field(default_factory=set)
    """The ids of the objects whose every attribute is here."""

    def add(self, holders: list[object], name: str, digest: str) -> None:
        for holder in holders:
            self.holders[id(holder)] = holder
            self.digests[id(holder), name] = digest

    def find(self, holders: list[object], name: str) -> str | None:
        """A variable's digest: `ABSENT` if it did not exist, and None if that is not known."""
        for holder in holders:
            if (id(holder), name) in self.digests:
                return self.digests[id(holder), name]
        return ABSENT if id(holders[0]) in self.complete else None


_FROZEN: list[Variables] = []


@contextmanager
def frozen(variables: Variables) -> Iterator[None]:
    """In this block, these variables keep their digests, whatever the calls in flight do."""
    _FROZEN.append(variables)
    try:
        yield
    finally:
        _FROZEN.remove(variables)


def frozen_digest(holders: list[object], name: str) -> str | None:
    """What a variable was when its model came into use, or None if it is not in use."""
    for variables in list(_FROZEN):
        digest = variables.find(holders, name)
        if digest is not None:
            return digest
    return None


def remember(holders: list[object], name: str, before: str, after: str) -> None:
    """Record that calls changed a variable."""
    for holder in holders:
        if id(holder) not in _UNDO:
            with suppress(TypeError):  # lists, dicts and closures take no weak reference
                weakref.finalize(holder, _UNDO.pop, id(holder), None)
        _UNDO.setdefault(id(holder), {})[name, after] = before


def original_digest(holders: list[object], name: str, digest: str) -> str:
    """A variable's digest before the calls, if it is just as they left it. Otherwise `digest`."""
    for holder in holders:
        before = _UNDO.get(id(holder), {}).get((name, digest))
        if before is not None:
            return before
    return digest
