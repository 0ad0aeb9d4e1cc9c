"""Whose code something is, and which names it uses."""

import dis
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType

_OUR_PACKAGES = ("vipcop_remote", "vipcop_backends")
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


def library_of(module_name: str | None) -> str | None:
    """The name and version of the installed package that has this module, or None if it is the user's own."""
    package = (module_name or "__main__").partition(".")[0]
    if package in _OUR_PACKAGES:
        return package  # with no version, so that an upgrade does not orphan paid runs
    if package.startswith(("_cython_", "pybind11_")):  # the types of compiled functions
        return package
    module = sys.modules.get(package)
    if package == "__main__" or module is None:
        return None
    ranks = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    place = next(filter(None, ranks), None)
    if package in sys.builtin_module_names or (place and _is_installed(place)):
        return f"{package} {getattr(module, '__version__', '')}"
    return None


@cache
def _is_installed(place: str) -> bool:
    path = Path(place)
    return bool(_INSTALL_FOLDERS & set(path.parts)) or path.is_relative_to(sysconfig.get_path("stdlib"))


def with_nested(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of the functions and comprehensions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


def globals_read(code: CodeType) -> set[str]:
    steps = [step for part in with_nested(code) for step in dis.get_instructions(part)]
    return {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


def own_imports(code: CodeType, package: str | None) -> list[str]:
    """The user's own modules that this code imports as it runs."""
    found = []
    for part in with_nested(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                dots = "." * steps[at - 2].argval  # the level is loaded first, and then the names to import
                found.append(resolve_name(dots + step.argval, package))
    return [name for name in found if _is_own(name.partition(".")[0])]


def _is_own(package: str) -> bool:
    if package in sys.modules:
        return library_of(package) is None
    spec = find_spec(package)
    if spec is None or package in sys.stdlib_module_names or package in _OUR_PACKAGES:
        return False
    place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    return not _is_installed(place)
