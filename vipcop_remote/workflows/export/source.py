"""Copying our own source into an export, so that no rule of encoding is written twice.

The script imports a few definitions. Those are copied as they are, then whatever they use, and so on.
The rest of each module, such as the code that fits a calibration, stays behind with its imports.
Nothing of a user's table ever enters this text.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

PACKAGE = "support"
"""The folder that the copied modules go into."""

_OURS = r"vipcop_(?:remote|backends)"
_CARRIED = "threadpoolctl"  # one small file, which `builtin` needs and which is copied whole
_ONLY_FOR_TYPES = ("typing", "collections.abc")
# Annotations are then never evaluated, so what they name need not be copied.
_LAZY_ANNOTATIONS = "from __future__ import annotations\n"

Definition = tuple[str, str]
"""The name of a module, and a name in it."""


def exported_name(module: str) -> str:
    """What a module is called in an export.

    >>> exported_name("vipcop_remote.core.schema.dates")
    'core_schema_dates'
    """
    return module.partition(".")[2].replace(".", "_")


def source_of(module: str) -> str:
    spec = find_spec(module)
    assert spec and spec.origin
    return Path(spec.origin).read_text("utf-8")


def with_exported_imports(source: str) -> str:
    source = re.sub(rf"from ({_OURS}[\w.]+)", lambda found: f"from {PACKAGE}.{exported_name(found[1])}", source)
    return re.sub(_OURS, PACKAGE, source).replace(f"from {_CARRIED} ", f"from {PACKAGE}.{_CARRIED} ")


def imported_by(source: str) -> list[Definition]:
    """What this code imports from our packages."""
    return list(_our_imports(ast.parse(source)))


def support_files(wanted: Iterable[Definition]) -> dict[str, str]:
    """The text of each file, by its path, that these definitions need."""
    kept: dict[str, set[str]] = defaultdict(set)
    pending = list(wanted)
    while pending:
        module, name = pending.pop()
        if name not in kept[module]:
            kept[module].add(name)
            pending += _used_by(module, name)
    files = {f"{PACKAGE}/{exported_name(module)}.py": _excerpt(module, names) for module, names in kept.items()}
    if any(_CARRIED in text for text in files.values()):
        files[f"{PACKAGE}/{_CARRIED}.py"] = source_of(_CARRIED)
        licences = [file for file in distribution(_CARRIED).files or () if "LICENSE" in file.name]
        files[f"{PACKAGE}/{_CARRIED}-LICENSE.txt"] = "".join(file.read_text("utf-8") for file in licences)
    return {f"{PACKAGE}/__init__.py": '"""The code that predict.py uses."""\n', **files}


@cache
def _parsed(module: str) -> ast.Module:
    return ast.parse(source_of(module))


def _names_bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [_name_of(alias) for alias in statement.names]
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        return [node.id for node in names if isinstance(node.ctx, ast.Store)]
    return []


def _name_of(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _used_by(module: str, name: str) -> Iterator[Definition]:
    for statement in _parsed(module).body:
        if name not in _names_bound_by(statement):
            continue
        if isinstance(statement, ast.ImportFrom):
            originals = [alias.name for alias in statement.names if _name_of(alias) == name]
            yield from (each for each in _our_imports(statement) if each[1] in originals)
        else:
            yield from _our_imports(statement)
            yield from ((module, used) for used in _names_evaluated_in(statement))


def _our_imports(tree: ast.AST) -> Iterator[Definition]:
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module and re.match(_OURS, node.module):
            yield from ((node.module, alias.name) for alias in node.names)


def _names_evaluated_in(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    annotations = (getattr(node, "annotation", None), getattr(node, "returns", None))
    for child in ast.iter_child_nodes(node):
        if child not in annotations:
            yield from _names_evaluated_in(child)


def _excerpt(module: str, names: set[str]) -> str:
    """The statements that bind these names, with the comments and blank lines above each."""
    lines = source_of(module).splitlines(keepends=True)
    pieces = [_LAZY_ANNOTATIONS]
    start = 0
    for statement in _parsed(module).body:
        text = "".join(lines[start : statement.end_lineno])
        if start == 0 and isinstance(statement, ast.Expr):
            pieces.insert(0, f"{text}\n")  # the module's docstring
        elif isinstance(statement, ast.ImportFrom):
            is_for_types = statement.module in _ONLY_FOR_TYPES
            aliases = [alias for alias in statement.names if is_for_types or _name_of(alias) in names]
            if aliases:
                pieces.append(ast.unparse(ast.ImportFrom(statement.module, aliases, 0)) + "\n")
        elif names.intersection(_names_bound_by(statement)):
            pieces.append(text)
        start = statement.end_lineno or 0
    return with_exported_imports("".join(pieces))
