"""Frozen dataclasses to and from JSON files."""

import dataclasses
import types
import typing
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import orjson

from vipcop_remote.data.io.writing import replacing
from vipcop_remote.errors import RunFolderError

T = TypeVar("T")

FORMAT = 3


def to_json(value: object, indent: bool = False) -> bytes:
    options = orjson.OPT_SERIALIZE_NUMPY | (orjson.OPT_INDENT_2 if indent else 0)
    return orjson.dumps(value, option=options, default=lambda array: np.asarray(array).tolist())


def plain(value: object) -> Any:
    """The value as it would be read back from JSON."""
    return orjson.loads(to_json(value))


def record_bytes(record: Any) -> bytes:
    return to_json({"format": FORMAT, **vars(record)}, indent=True)


def write_record(path: Path, record: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(record_bytes(record))


def read_record(path: Path, kind: type[T]) -> T:
    try:
        fields = orjson.loads(path.read_bytes())
        if fields["format"] > FORMAT:
            raise RunFolderError(
                f"{path} has format {fields['format']}, from a newer vipcop-remote. Upgrade to open it."
            )
        return _build(kind, fields)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise RunFolderError(f"{path.parent} is not a run folder: it has no {path.name}.") from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunFolderError(f"{path} is damaged: {type(error).__name__}: {error}") from error


def _build(kind: Any, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(kind, types.UnionType):
        return _build(typing.get_args(kind)[0], value)
    if typing.get_origin(kind) is list:
        return [_build(typing.get_args(kind)[0], item) for item in value]
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        types_ = {field.name: field.type for field in dataclasses.fields(kind)}
        return kind(**{name: _build(each, value[name]) for name, each in types_.items() if name in value})
    return value
