"""The options that say how a file is read, and what its columns are for."""

import functools
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from vipcop_remote.errors import InputError

if TYPE_CHECKING:
    from vipcop_remote.data.io.reading import Reading

_file = functools.partial(Option, rich_help_panel="Reading a file, where it is ambiguous")
_role = functools.partial(Option, metavar="COLUMN", rich_help_panel="Columns")


def reading_options(
    encoding: Annotated[str | None, _file(help="Such as cp1250, if it is not UTF-8, UTF-16 or cp1252.")] = None,
    sheet: Annotated[str | None, _file(help="The sheet of a workbook.")] = None,
    decimal: Annotated[str | None, _file(help="The decimal mark, ',' or '.'.")] = None,
    day_first: Annotated[
        bool | None, _file("--day-first/--month-first", help="How to read 01/02/2024.", show_default=False)
    ] = None,
    header: Annotated[
        bool | None,
        _file("--header/--no-header", help="Without one, columns are named 0, 1 and so on.", show_default=False),
    ] = None,
) -> "Reading":
    from vipcop_remote.data.io.reading import Reading

    if decimal not in (None, ",", "."):
        raise InputError(f"--decimal must be ',' or '.', not {decimal!r}.")
    return Reading(encoding, sheet, decimal, day_first, header)


def role_options(
    time: Annotated[str | None, _role(help="Judge on the latest rows.")] = None,
    group: Annotated[str | None, _role(help="Judge on groups, such as customers, that are not in the context.")] = None,
    id: Annotated[str | None, _role(help="Carry this id into the outputs.")] = None,
    ignore: Annotated[list[str] | None, _role(help="Never send it. Repeat it for more.")] = None,
    keep: Annotated[list[str] | None, _role(help="Have it in every context. Repeat it for more.")] = None,
    categorical: Annotated[
        list[str] | None, _role(help="It holds categories, though they look like numbers. Repeat it for more.")
    ] = None,
) -> dict[str, Any]:
    return {"time": time, "group": group, "id": id, "ignore": ignore, "keep": keep, "categorical": categorical}
