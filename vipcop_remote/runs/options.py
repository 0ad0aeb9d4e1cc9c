"""The options that mean the same for a search and for a comparison."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vipcop_remote.core.context import Task
from vipcop_remote.core.metrics import MetricLike
from vipcop_remote.data.augment import Augment
from vipcop_remote.data.roles import Name
from vipcop_remote.scoring.budget import Budget
from vipcop_remote.scoring.progress import Progress


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """`aoptimize` describes them. Only the command line sets `runs_under`."""

    max_columns: int = 100
    metric: MetricLike = None
    task: Task | None = None
    budget: Budget | None = None
    validation: tuple[Any, Any] | None = None
    time: Name | None = None
    group: Name | None = None
    id: Name | None = None
    ignore: Sequence[Name] | None = None
    keep: Sequence[Name] | None = None
    categorical: Sequence[Name] | None = None
    run_dir: str | Path | None = None
    augment: str | Augment | None = None
    on_progress: Callable[[Progress], None] | None = None
    runs_under: Path | None = None
    """Without `run_dir`, make a run folder in here."""
