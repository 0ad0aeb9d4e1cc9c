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
    time: str | None = None
    group: str | None = None
    id: str | None = None
    ignore: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)

    @classmethod
    def among(cls, columns: Sequence[str], **given: Any) -> "Roles":
        """The roles that a user gave, checked against a table's columns."""

        def find(role: str, name: Any) -> str:
            if not isinstance(name, str | Integral):
                raise InputError(f"{role} takes the name of a column, not a {type(name).__name__}.")
            if (found := find_name(str(name), columns)) is None:
                near = difflib.get_close_matches(str(name), columns, 1)
                hint = f" Did you mean {near[0]!r}?" if near else ""
                hint = " Name each column on its own." if "," in str(name) else hint
                raise InputError(f"There is no column {name!r} to use for {role}, besides the target.{hint}")
            return found

        found: dict[str, Any] = {}
        for role, names in given.items():
            if names is not None and role in ("ignore", "keep", "categorical"):
                several = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
                found[role] = sorted({find(role, name) for name in several})
            elif names is not None:
                found[role] = find(role, names)
        roles = cls(**found)
        if both := set(roles.keep) & set(roles.ignore):
            raise InputError(f"The column {both.pop()!r} cannot be both kept and ignored.")
        return roles

    @property
    def withheld(self) -> set[str]:
        """The columns that no model gets."""
        return {*self.ignore, *filter(None, (self.time, self.group, self.id))} - set(self.keep)


def roles_in(options: object) -> dict[str, Any]:
    """The options that name columns."""
    return {role.name: getattr(options, role.name) for role in fields(Roles)}
