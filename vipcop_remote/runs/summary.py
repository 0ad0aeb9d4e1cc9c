"""Everything known about a finished run but its tables. Terminal and JSON output both come from this."""

from dataclasses import dataclass
from typing import Any

from vipcop_remote.context import Task
from vipcop_remote.errors import StopReason
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.schema import Column
from vipcop_remote.search.calibration import Calibration
from vipcop_remote.search.check import Check


@dataclass(frozen=True)
class Spend:
    calls: int
    """Attempts that may have been billed, over the whole run."""
    new_calls: int
    """Those of them made by the latest start or resume."""
    failed_calls: int
    lost_calls: int
    """In flight when the run was killed or cancelled."""
    tokens: int
    seconds: float


@dataclass(frozen=True)
class Summary:
    run_id: str
    model: ModelRecord
    model_version: str | None
    """What the service's replies said of the model, if anything."""
    strategy: str
    task: Task
    metric: str
    seed: int
    target: str
    classes: list[Any] | None
    table_rows: int
    table_columns: list[str]
    rows: list[int]
    columns: list[Column]
    calibration: Calibration | None
    check: Check | None
    spend: Spend
    stop_reason: StopReason
    stop_detail: str
    notes: list[str]
