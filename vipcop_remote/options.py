"""The options of a search, whether they come from Python, a command or a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from vipcop_remote.context import Task
from vipcop_remote.data.augment import Augment
from vipcop_remote.data.roles import Name
from vipcop_remote.metrics import MetricLike
from vipcop_remote.runs.source import Source
from vipcop_remote.runtime.budget import DEFAULT_CALLS, Budget
from vipcop_remote.runtime.progress import Progress
from vipcop_remote.search.base import Strategy
from vipcop_remote.search.sizing import AutoRows


@dataclass(frozen=True, kw_only=True)
class Options:
    """`aoptimize` describes them, but for the last two, which only the command line sets."""

    backend: Any = "builtin"
    max_rows: int | Literal["auto"] | AutoRows = 1000
    max_columns: int = 100
    strategy: str | Strategy = "guided"
    metric: MetricLike = None
    task: Task | None = None
    budget: Budget | None = None
    validation: tuple[Any, Any] | None = None
    time: Name | None = None
    group: Name | None = None
    id: Name | None = None
    ignore: Sequence[Name] | None = None
    keep: Sequence[Name] | None = None
    run_dir: str | Path | None = None
    start_from: Any = None
    seed: int = 0
    augment: str | Augment | None = None
    search_backend: Any = None
    search_calls: int = DEFAULT_CALLS
    on_progress: Callable[[Progress], None] | None = None
    source: Source | None = None
    runs_under: Path | None = None
    """Without `run_dir`, make a run folder in here."""
