"""One pass over a value and all that it can reach, which gives its digest."""

import copyreg
import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from vipcop_remote.core.context import digest
from vipcop_remote.core.credentials import is_secret_name, without_credentials
from vipcop_remote.core.identity import changes, files
from vipcop_remote.core.identity.changes import ABSENT, Variables
from vipcop_remote.core.identity.code import (
    attributes_set_by_us,
    globals_read,
    library_of,
    own_imports,
    with_nested,
)

UNKNOWN = "?"
"""The start of the digest of a value that could not be inspected completely."""

_MAX_OBJECTS = 500_000  # some seconds of work
_SCALARS = (type(None), bool, int, float, complex, bytes, range, type(Ellipsis))

# Locks, queues, sockets and the like do not affect predictions. This matches their class names.
_INFRASTRUCTURE = re.compile(
    r"(_thread|threading|_?queue|_?asyncio|concurrent\.futures|multiprocessing|logging"
    r"|_?socket|ssl|_?contextvars|boto3|botocore)\..*"
    r"|_io\.(TextIOWrapper|BufferedWriter)"
)
# A user's HTTP client counts only by where it sends its requests.
_HTTP_CLIENT = re.compile(
    r"httpx2?\.(Async)?Client|requests\.sessions\.Session|aiohttp\.client\.ClientSession",
)
_CLIENT_SETTINGS = ("base_url", "_base_url", "params", "headers")

# Python fills these in by itself, some of them only on first use.
_CLASS_BOOKKEEPING = re.compile(
    r"__(dict|weakref|module|doc|slotnames|annotat\w+|firstlineno"
    r"|orig_bases|parameters|dataclass_\w+)__|_abc_impl"
)
_READS_ANY_NAME = {"eval", "exec", "globals", "__import__"}
_WRITES_FILES = {
    "dump",
    "to_csv",
    "touch",
    "write",
    "write_bytes",
    "write_text",
    "writelines",
    "writerow",
}
_WRITE_MODES = ("a", "ab", "w", "wb")


@dataclass(frozen=True, eq=False)
class SubclassAdditions:
    """Stands for the code and attributes that a user's subclass adds to one of our backends.

    The parent's own attributes are left out. Its identity says which of them matter.
    """

    instance: object


class Walk:
    """One pass over a value. Each method gives the parts by which one kind of value is hashed.

    The digests are stored in run folders, so the parts and their order must not change.

    Args:
        since: The variables as they were before some calls. Changes since then are recorded as
            the model's own.
    """

    def __init__(self, since: Variables | None = None) -> None:
        self.variables = Variables()
        self._since = since
        self._seen: dict[int, tuple[object, str]] = {}
        self._name = ""
        self._writes_files = False
        self._read_a_file = False
        self._dict_keys: set[str] = set()
        self._left_out: set[str] = set()

    def over(self, value: object) -> str:
        """The digest of `value`. It starts with `UNKNOWN` if some part could not be looked into."""
        found = self._digest(value)
        may_have_read_its_log = self._writes_files and self._read_a_file
        left_out_a_setting = self._left_out & self._dict_keys
        if may_have_read_its_log or left_out_a_setting:  # look again, with what is known now
            self._seen.clear()
            found = self._digest(value)
        return found

    def _digest(self, value: Any) -> str:
        if type(value) in _SCALARS:
            return repr(value)
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        try:
            if type(value) is str or isinstance(value, PurePath):
                return self._text(str(value))
            if len(self._seen) > _MAX_OBJECTS:
                return UNKNOWN
            self._seen[id(value)] = (value, f"cycle to {type(value).__name__}")
            found = _joined(self._parts(value))
        except Exception:  # a foreign object may raise anything when it is taken apart
            found = UNKNOWN + type(value).__name__
        self._seen[id(value)] = (value, found)
        return found

    def _text(self, text: str) -> str:
        contents = files.contents(text, self._name, weights_only=self._writes_files)
        if contents:
            self._read_a_file = True
        return repr((without_credentials(text), contents))

    def _parts(self, value: Any) -> Iterator[str]:
        kind = type(value)
        if kind in (list, tuple):
            yield kind.__name__
            yield from map(self._digest, list(value))
        elif kind in (set, frozenset):
            yield "set"
            yield from sorted(map(self._digest, list(value)))
        elif kind in (dict, MappingProxyType):
            yield from self._items(value)
        elif kind in (np.ndarray, np.memmap):
            yield from self._array(value)
        elif kind is FunctionType:
            yield from self._function(value)
        elif kind is MethodType:
            yield self._digest((value.__func__, value.__self__))
        elif kind is CodeType:
            yield from self._code(value)
        elif kind is SubclassAdditions:
            yield from self._additions(value.instance)
        elif kind is property:
            yield self._digest((value.fget, value.fset))
        elif kind is cached_property:
            yield self._digest(value.func)
        elif kind in (staticmethod, classmethod):
            yield self._digest((kind, value.__func__))
        elif isinstance(value, ModuleType):
            yield self._module(value, None)
        elif isinstance(value, type):
            yield from self._class(value)
        else:
            yield from self._object(value)

    def _items(self, mapping: Mapping[Any, Any]) -> Iterator[str]:
        yield "dict"
        for key, value in list(mapping.items()):
            name = key if isinstance(key, str) else self._name
            if isinstance(key, str):
                self._dict_keys.add(key)
            if not self._is_secret(name, value):
                yield repr(key) if type(key) is str else self._digest(key)
                yield self._named(name, value)

    def _array(self, array: np.ndarray) -> Iterator[str]:
        yield f"array {array.dtype} {array.shape}"
        if array.dtype.names:  # field by field, because the padding between them is arbitrary
            yield from (self._digest(array[name]) for name in array.dtype.names)
        elif array.dtype.hasobject:
            for cell in array.flat:
                yield repr(cell) if type(cell) is str else self._digest(cell)
        else:
            yield digest(np.ascontiguousarray(array).reshape(-1).view(np.uint8))

    def _code(self, code: CodeType) -> Iterator[str]:
        """Without its file and line numbers, so that comments and moves change nothing."""
        arguments = (code.co_argcount, code.co_kwonlyargcount, code.co_varnames)
        yield repr((code.co_code, code.co_exceptiontable, code.co_names, arguments))
        yield self._named("", code.co_consts)

    def _function(self, function: FunctionType) -> Iterator[str]:
        code = function.__code__
        library = library_of(function.__globals__.get("__name__"))
        if library:
            yield f"{library} {function.__module__} {function.__qualname__} {code.co_qualname}"
            if "<" not in function.__qualname__ and library_of(function.__module__):
                return  # otherwise it was made at run time, perhaps around the user's own function
        else:
            self._note_writing(code)
            yield self._digest(code)
            yield from self._globals(function)
            yield self._attributes(function, vars(function))
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        for name, value in (defaults | (function.__kwdefaults__ or {})).items():
            yield self._variable(function, f"default_{name}", value)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if cell != CellType():  # it is empty until the variable is first assigned
                yield self._variable(cell, name, cell.cell_contents)

    def _note_writing(self, code: CodeType) -> None:
        for part in with_nested(code):
            has_write_mode = any(mode in part.co_consts for mode in _WRITE_MODES)
            opens_to_write = "open" in part.co_names and has_write_mode
            if opens_to_write or _WRITES_FILES & set(part.co_names):
                self._writes_files = True

    def _globals(self, function: FunctionType) -> Iterator[str]:
        code = function.__code__
        scope = function.__globals__
        read = globals_read(code)
        if (read - scope.keys()) & _READS_ANY_NAME:
            yield UNKNOWN
        attributes = {name for part in with_nested(code) for name in part.co_names}
        used = None if read & {"getattr", "vars"} else attributes
        for name in sorted(read & scope.keys()):
            if isinstance(scope[name], ModuleType):
                yield self._module(scope[name], used)
            else:
                yield self._variable(scope, name, scope[name])
        for name in own_imports(code, scope.get("__package__")):
            yield self._module(import_module(name), used)

    def _module(self, module: ModuleType, used: set[str] | None) -> str:
        """A library counts by its version. The user's module counts by its `used` names, or all."""
        library = library_of(module.__name__)
        if library:
            return f"{library} {module.__name__}"
        scope = vars(module)
        parts = []
        for name in sorted(scope):
            if name.startswith("__") or (used is not None and name not in used):
                continue
            if used is not None and isinstance(scope[name], ModuleType):
                parts.append(self._module(scope[name], used - {name}))
            else:
                parts.append(self._variable(scope, name, scope[name]))
        return _joined(parts)

    def _class(self, kind: type) -> Iterator[str]:
        library = library_of(kind.__module__)
        if library:
            yield f"{library} {kind.__module__} {kind.__qualname__}"
            return
        yield kind.__name__
        names = [name for name in vars(kind) if not _CLASS_BOOKKEEPING.fullmatch(name)]
        members = {name: vars(kind)[name] for name in names}
        for method in filter(inspect.isfunction, members.values()):
            self._note_writing(method.__code__)
        yield self._digest(kind.__bases__)
        yield self._attributes(kind, members)

    def _object(self, value: Any) -> Iterator[str]:
        kind = type(value)
        ancestors = [f"{each.__module__}.{each.__name__}" for each in kind.__mro__]
        is_own = library_of(kind.__module__) is None
        yield self._digest(kind)
        if not is_own and any(map(_INFRASTRUCTURE.fullmatch, ancestors)):
            return
        if any(map(_HTTP_CLIENT.fullmatch, ancestors)):
            for name in _CLIENT_SETTINGS:
                setting = getattr(value, name, None)
                yield self._digest(dict(setting) if isinstance(setting, Mapping) else str(setting))
        elif "torch.Tensor" in ancestors:  # its pickle holds a memory address
            flat = value.detach().cpu().contiguous().reshape(-1)
            cells = flat.view(import_module("torch").uint8)
            yield self._digest((str(value.dtype), tuple(value.shape), cells.numpy()))
        elif "itertools.count" in ancestors:
            yield repr(value)
        elif "os._Environ" in ancestors:
            return  # it holds the keys, and differs in every shell
        elif _is_plain(value):
            yield self._attributes(value, _attributes_of(value))
        else:
            yield from self._as_pickled(value)

    def _additions(self, instance: object) -> Iterator[str]:
        inherited = attributes_set_by_us(type(instance))
        attributes = _attributes_of(instance)
        added = {name: value for name, value in attributes.items() if name not in inherited}
        yield self._digest(type(instance))
        yield self._attributes(instance, added)

    def _as_pickled(self, value: Any) -> Iterator[str]:
        """What `pickle` would store. This raises for an object whose state is hidden."""
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # stored by name, like a compiled or cached function
            module = getattr(value, "__module__", None)
            yield f"{library_of(module)} {module} {reduced}"
            yield self._digest(getattr(value, "__wrapped__", None))
            return
        for part in reduced:
            yield self._digest(list(part) if isinstance(part, Iterator) else part)

    def _attributes(self, holder: object, attributes: Mapping[str, Any]) -> str:
        self.variables.complete.add(id(holder))
        self.variables.holders[id(holder)] = holder
        return _joined(
            [self._variable(holder, name, value) for name, value in sorted(attributes.items())],
        )

    def _variable(self, holder: object, name: str, value: Any) -> str:
        """A variable's name and digest, without what calls to the model have done to it."""
        holders = [holder, value] if _is_container(value) else [holder]
        found = None if self._since else changes.frozen_digest(holders, name)
        if found is None:
            found = self._without_own_changes(holders, name, value)
        self.variables.add(holders, name, found)
        return found

    def _without_own_changes(self, holders: list[object], name: str, value: Any) -> str:
        now = ABSENT
        if not self._is_secret(name, value):
            now = _joined([repr(name), self._named(name, value)])
        before = self._since.find(holders, name) if self._since else None
        if before is not None and before != now:
            changes.remember(holders, name, before, now)
        return changes.original_digest(holders, name, now)

    def _is_secret(self, name: str, value: Any) -> bool:
        is_login = type(value) is tuple and all(isinstance(each, str) for each in value)
        could_be_secret = is_login or isinstance(value, str | bytes | None)
        if not could_be_secret or not is_secret_name(name):
            return False
        if isinstance(value, str):
            if value in self._dict_keys:  # `key` in `MODELS[key]` is a setting
                return False
            self._left_out.add(value)
        return True

    def _named(self, name: str, value: Any) -> str:
        outer = self._name
        self._name = name
        try:
            return self._digest(value)
        finally:
            self._name = outer


def _joined(parts: Iterator[str] | list[str]) -> str:
    present = [part for part in parts if part != ABSENT]
    prefix = UNKNOWN if any(part.startswith(UNKNOWN) for part in present) else ""
    return prefix + digest(repr(present))


def _is_container(value: Any) -> bool:
    return isinstance(value, list | dict | set)


def _is_plain(value: object) -> bool:
    """Whether its attributes are all its state. A library's custom pickling says otherwise."""
    kind = type(value)
    if any("__new__" in vars(each) for each in kind.__mro__[:-1]):
        return False
    if library_of(kind.__module__) is None:
        return True
    hooks = ("__reduce__", "__reduce_ex__", "__getstate__")
    has_own_pickling = any(getattr(kind, hook) is not getattr(object, hook) for hook in hooks)
    if has_own_pickling or kind in copyreg.dispatch_table:
        return False
    value.__reduce_ex__(4)  # it raises for a compiled object, such as a generator
    return True


def _attributes_of(value: object) -> dict[str, Any]:
    """Those in its `__dict__` and its slots, whatever its own `__getstate__` would hide."""
    state: Any = object.__getstate__(value)
    if isinstance(state, tuple):
        return (state[0] or {}) | state[1]
    return dict(state or {})
