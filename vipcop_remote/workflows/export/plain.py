"""Records as JSON and arrays, and back. An export reads its files with this code.

Every JSON object is one of these, so no text of a table is ever taken for anything but text:

    {"record": "MODULE.CLASS", FIELD: ...}    a dataclass of the export's own code
    {"pairs": [[KEY, VALUE], ...]}            a dict
    {"tuple": [...]}
    {"float": "nan"}                          a number that JSON lacks
    {"array": NAME}                           an array in the .npz file
"""

import importlib
import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vipcop_remote.workflows.export.source import exported_name

ARRAYS = "arrays.npz"


class PlainWriter:
    """Turns records into JSON.

    Attributes:
        arrays: What the JSON refers to, for the file `ARRAYS`.
        classes: The dataclasses that reading it back will need.
    """

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self.classes: set[type] = set()

    def to_json(self, value: object) -> bytes:
        return json.dumps(self._plain(value), indent=1, allow_nan=False).encode()

    def _plain(self, value: object) -> object:
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, list):
            return [self._plain(each) for each in value]
        if isinstance(value, tuple):
            return {"tuple": self._plain(list(value))}
        if isinstance(value, dict):
            return {"pairs": [self._plain(list(pair)) for pair in value.items()]}
        if isinstance(value, np.generic):
            return self._plain(value.item())
        if isinstance(value, np.ndarray):
            name = str(len(self.arrays))
            self.arrays[name] = value
            return {"array": name}
        assert is_dataclass(value)
        kind = type(value)
        self.classes.add(kind)
        content = {each.name: self._plain(getattr(value, each.name)) for each in fields(value)}
        return {"record": f"{exported_name(kind.__module__)}.{kind.__name__}", **content}


def read_plain(path: Path) -> Any:
    """The reverse of `PlainWriter.to_json`. It runs in an export, where the records are this module's neighbours."""
    with np.load(path.with_name(ARRAYS), allow_pickle=False) as arrays:
        return json.loads(path.read_bytes(), object_hook=lambda found: _restored(found, arrays))


def _restored(found: dict[str, Any], arrays: Mapping[str, Any]) -> Any:
    if "record" in found:
        module, name = found.pop("record").split(".")
        return getattr(importlib.import_module(f"{__package__}.{module}"), name)(**found)
    ((tag, content),) = found.items()
    if tag == "array":
        return arrays[content]
    return {"pairs": dict, "tuple": tuple, "float": float}[tag](content)
