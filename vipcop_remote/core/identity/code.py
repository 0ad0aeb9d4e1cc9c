"""Whose code something is, and which names it uses."""

import dis
import inspect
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
    """The name and version of this module's installed package, or None for the user's own code."""
    package = (module_name or "__main__").partition(".")[0]
    if package in _OUR_PACKAGES:
        return package  # with no version, so that an upgrade does not orphan paid runs
    if package.startswith(("_cython_", "pybind11_")):  # the types of compiled functions
        return package
    module = sys.modules.get(package)
    if package == "__main__" or module is None:
        return None
    paths = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    path_name = next(filter(None, paths), None)
    if package in sys.builtin_module_names or (path_name and _is_installed(package, path_name)):
        return f"{package} {getattr(module, '__version__', '')}"
    return None


@cache
def _is_installed(package: str, path_name: str) -> bool:
    path = Path(path_name)
    if _INSTALL_FOLDERS & set(path.parts):
        return True
    # `pip install --target` uses a folder of any name, and leaves its record beside the package.
    if any(path.parent.parent.glob(f"{package}-*.dist-info")):
        return True
    return path.is_relative_to(sysconfig.get_path("stdlib"))


def with_nested(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of the functions and comprehensions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


def attributes_set_by_us(kind: type) -> set[str]:
    """The attribute names that the methods of our own base classes of `kind` assign to."""
    names = set()
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] not in _OUR_PACKAGES:
            continue
        for method in filter(inspect.isfunction, vars(base).values()):
            steps = dis.get_instructions(inspect.unwrap(method))
            names |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
    return names


def globals_read(code: CodeType) -> set[str]:
    """The global names that this code reads."""
    steps = [step for part in with_nested(code) for step in dis.get_instructions(part)]
    return {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


def own_imports(code: CodeType, package: str | None) -> list[str]:
    """The user's own modules that this code imports as it runs."""
    found = []
    for part in with_nested(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                # The level of a relative import is loaded two steps earlier.
                dots = "." * steps[index - 2].argval
                found.append(resolve_name(dots + step.argval, package))
    return [name for name in found if _is_own(name.partition(".")[0])]


def _is_own(package: str) -> bool:
    if package in sys.modules:
        return library_of(package) is None
    spec = find_spec(package)
    if spec is None or package in sys.stdlib_module_names or package in _OUR_PACKAGES:
        return False
    path_name = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    return not _is_installed(package, path_name)
