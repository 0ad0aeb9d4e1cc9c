"""The options of a search, whether they come from Python, a command or a file."""

from dataclasses import dataclass
from typing import Any, Literal

from vipcop_remote.runs.options import RunOptions
from vipcop_remote.runs.source import Source
from vipcop_remote.scoring.budget import DEFAULT_CALLS
from vipcop_remote.search.strategy import Strategy
from vipcop_remote.strategies.guided.sizing import AutoRows


@dataclass(frozen=True, kw_only=True)
class Options(RunOptions):
    """`aoptimize` describes them. Only the command line sets `source`."""

    backend: Any = "builtin"
    max_rows: int | Literal["auto"] | AutoRows = 1000
    strategy: str | Strategy = "guided"
    start_from: Any = None
    seed: int = 0
    search_backend: Any = None
    search_calls: int = DEFAULT_CALLS
    source: Source | None = None
