"""What models did to their own variables while they were called, so that a fingerprint can undo it."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

ABSENT = ""
"""The digest of a variable that does not exist, or does not count."""

# For each holder's id: from a variable's name and its digest after some calls, to its digest before them.
_UNDO: dict[int, dict[tuple[str, str], str]] = {}


@dataclass(eq=False)
class Variables:
    """The digests of variables at one moment.

    A variable is known by its name and its holders: the object, module or closure that has it, and also the
    list or dict that it is, since several objects may share one log.
    """

    digests: dict[tuple[int, str], str] = field(default_factory=dict)
    holders: dict[int, object] = field(default_factory=dict)
    """Kept alive, so that no other object gets their ids."""
    whole: set[int] = field(default_factory=set)
    """The ids of the objects whose every attribute is here."""

    def add(self, holders: list[object], name: str, digest: str) -> None:
        for holder in holders:
            self.holders[id(holder)] = holder
            self.digests[id(holder), name] = digest

    def find(self, holders: list[object], name: str) -> str | None:
        for holder in holders:
            if (id(holder), name) in self.digests:
                return self.digests[id(holder), name]
        return ABSENT if id(holders[0]) in self.whole else None


_HELD: list[Variables] = []


@contextmanager
def held(variables: Variables) -> Iterator[None]:
    """In this block, these variables count as they were, however the calls in flight change them."""
    _HELD.append(variables)
    try:
        yield
    finally:
        _HELD.remove(variables)


def held_digest(holders: list[object], name: str) -> str | None:
    """What a variable was when its model came into use, or None if it is not in use."""
    for variables in list(_HELD):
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


def undone(holders: list[object], name: str, digest: str) -> str:
    """What a variable was before any calls, if it is just as they left it. Otherwise, what it is."""
    for holder in holders:
        before = _UNDO.get(id(holder), {}).get((name, digest))
        if before is not None:
            return before
    return digest
