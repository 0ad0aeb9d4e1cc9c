"""Find the rows and columns worth sending to a tabular foundation model, in few calls.

Names are imported on first use, so that the command line starts at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vipcop_remote.api import adry_run, aoptimize, dry_run, load, optimize
    from vipcop_remote.backend import Backend, Limits, Request
    from vipcop_remote.context import Context
    from vipcop_remote.errors import VipcopError
    from vipcop_remote.result import Result
    from vipcop_remote.runtime.budget import Budget
    from vipcop_remote.runtime.connection import connect
    from vipcop_remote.runtime.scorer import Score, Scorer
    from vipcop_remote.search.guided import Guided
    from vipcop_remote.search.vipcop import Vipcop

_HOMES = {
    "api": ("adry_run", "aoptimize", "dry_run", "load", "optimize"),
    "backend": ("Backend", "Limits", "Request"),
    "context": ("Context",),
    "errors": ("VipcopError",),
    "result": ("Result",),
    "runtime.budget": ("Budget",),
    "runtime.connection": ("connect",),
    "runtime.scorer": ("Score", "Scorer"),
    "search.guided": ("Guided",),
    "search.vipcop": ("Vipcop",),
}
__all__ = [
    "Backend",
    "Budget",
    "Context",
    "Guided",
    "Limits",
    "Request",
    "Result",
    "Score",
    "Scorer",
    "Vipcop",
    "VipcopError",
    "adry_run",
    "aoptimize",
    "connect",
    "dry_run",
    "load",
    "optimize",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
