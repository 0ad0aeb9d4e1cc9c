"""The largest tables that are taken. A table is held in memory, at eight bytes a cell."""

from vipcop_remote.errors import InputError

MOST = {
    "rows": 100_000_000,
    "columns": 200_000,
    "cells": 2_000_000_000,
    "bytes": 20_000_000_000,
    "bytes of Excel": 250_000_000,
    "characters in a line": 20_000_000,
}
MOST_EXPANSION = 200  # real tables expand 10 to 50 times, and only endless repetition more
HARMLESS_BYTES = 250_000_000  # any file may unpack to this much


def require_within(what: str, unit: str, count: int) -> None:
    if count > MOST[unit]:
        raise InputError(f"{what} has over {MOST[unit]:,} {unit}, which is the limit. Pass a part of it.")


def require_shape(what: str, rows: int, columns: int) -> None:
    for unit, count in (("rows", rows), ("columns", columns), ("cells", rows * columns)):
        require_within(what, unit, count)


def require_modest_expansion(packed: int, unpacked: int) -> None:
    """Refuse a small file that would fill the memory. Both sizes are in bytes."""
    if unpacked > max(HARMLESS_BYTES, MOST_EXPANSION * packed):
        raise InputError(
            f"The file expands to over {MOST_EXPANSION} times its size, which is the limit. "
            "If it really is that large, save it as plain CSV."
        )
