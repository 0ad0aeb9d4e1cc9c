"""Frozen dataclasses to and from JSON files."""

import math
from pathlib import Path
from typing import Any, TypeVar

import cattrs
import numpy as np
import orjson

from vipcop_remote.backend import Card
from vipcop_remote.errors import RunFolderError

T = TypeVar("T")

FORMAT = 3

_converter = cattrs.Converter()


@_converter.register_structure_hook
def _read_number(value: Any, _: type) -> float:
    """JSON has neither NaN nor infinities, so they were written as null."""
    return math.nan if value is None else float(value)


@_converter.register_structure_hook
def _read_card(fields: Any, _: type) -> Card:
    """A card holds what a service said of itself, which may be of any type."""
    return Card(**fields)


def to_json(value: object, indent: bool = False) -> bytes:
    options = orjson.OPT_SERIALIZE_NUMPY | (orjson.OPT_INDENT_2 if indent else 0)
    return orjson.dumps(value, option=options, default=lambda array: np.asarray(array).tolist())


def plain(value: object) -> Any:
    """The value as it would be read back from JSON."""
    return orjson.loads(to_json(value))


def record_bytes(fields: dict[str, Any]) -> bytes:
    """A record's fields as the content of a file, which begins with the format."""
    return to_json({"format": FORMAT, **fields}, indent=True)


def read_record(path: Path, kind: type[T]) -> T:
    """The dataclass in a JSON file. Fields that the file lacks get their defaults."""
    return build_record(read_fields(path), kind, path)


def read_fields(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError) as error:
        problem = f"{path.parent} is not a run folder"
        raise RunFolderError(f"{problem}: it has no {path.name}.") from error
    except OSError as error:
        raise RunFolderError(f"{path} is damaged: {error}") from error
    return parse_fields(content, path)


def parse_fields(content: bytes, origin: Path | str) -> dict[str, Any]:
    """The reverse of `record_bytes`. `origin` names the content in errors."""
    try:
        fields = orjson.loads(content)
        is_newer = fields["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise RunFolderError(f"{origin} is damaged: {type(error).__name__}: {error}") from error
    if is_newer:
        problem = f"{origin} has format {fields['format']}, from a newer vipcop-remote."
        raise RunFolderError(f"{problem} Upgrade to open it.")
    return fields


def build_record(fields: dict[str, Any], kind: type[T], origin: Path | str) -> T:
    try:
        return _converter.structure(fields, kind)
    except cattrs.BaseValidationError as error:
        first_fault = cattrs.transform_error(error)[0]
        raise RunFolderError(f"{origin} is damaged: {first_fault}") from error
