"""Columns that are not ordinary features."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any

from vipcop_remote.data.frames import find_name
from vipcop_remote.errors import InputError

Name = str | int
"""A column's name. An array's columns are named by position."""


@dataclass(frozen=True)
class Roles:
    """The columns that the user named in the options of the same names."""

    time: str | None = None
    group: str | None = None
    id: str | None = None
    ignore: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)

    @classmethod
    def among(cls, columns: Sequence[str], **given: Any) -> "Roles":
        """The roles that a user gave, checked against a table's columns."""
        found: dict[str, Any] = {}
        for role, names in given.items():
            if names is None:
                continue
            if role in ("ignore", "keep", "categorical"):
                is_list = isinstance(names, Iterable) and not isinstance(names, str)
                several = names if is_list else [names]
                found[role] = sorted({_find_column(name, columns, role) for name in several})
            else:
                found[role] = _find_column(names, columns, role)
        roles = cls(**found)
        both = set(roles.keep) & set(roles.ignore)
        if both:
            raise InputError(f"The column {both.pop()!r} cannot be both kept and ignored.")
        return roles

    @property
    def withheld(self) -> set[str]:
        """The columns that no model gets."""
        return {*self.ignore, *filter(None, (self.time, self.group, self.id))} - set(self.keep)


def _find_column(name: Any, columns: Sequence[str], role: str) -> str:
    if not isinstance(name, str | Integral):
        raise InputError(f"{role} takes the name of a column, not a {type(name).__name__}.")
    found = find_name(str(name), columns)
    if found is not None:
        return found
    near = difflib.get_close_matches(str(name), columns, 1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    if "," in str(name):
        hint = " Name each column on its own."
    raise InputError(f"There is no column {name!r} to use for {role}, besides the target.{hint}")


def roles_in(options: object) -> dict[str, Any]:
    """The options that name columns."""
    return {role.name: getattr(options, role.name) for role in fields(Roles)}
