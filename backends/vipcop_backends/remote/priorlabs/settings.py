"""What the service says of itself: its models' limits, and the shortcuts that it offers."""

from dataclasses import dataclass
from typing import Any

from vipcop_backends.remote.wire import get_path
from vipcop_remote.backend import Limits

# The vendor client's defaults.
POLL_TIMEOUT = 7200
LARGEST_DIRECT_FIT = 50 * 2**20

_BYTES_PER_CELL = 8
_UNLIMITED_BYTES = 1 << 62


@dataclass
class Settings:
    """How to talk to the service. A shortcut that it refuses after all is switched off here.

    Attributes:
        poll_timeout: The seconds that a job may take.
        largest_direct_fit: In bytes. A larger context is fitted as a job.
        largest_inline_file: The bytes of queries that may travel in the request to predict.
        has_prediction_jobs: Whether it names a prediction at once, and lets it be fetched later.
        has_prices: Whether it quotes the tokens for a call.
    """

    poll_timeout: float
    largest_direct_fit: int
    largest_inline_file: int
    has_prediction_jobs: bool
    has_prices: bool = True

    @classmethod
    def from_reply(cls, reply: dict[str, Any]) -> "Settings":
        """Read the reply to `get_settings`."""
        direct_fit = get_path(reply, "async_settings.use_above_trainset_size_bytes")
        return cls(
            poll_timeout=get_path(reply, "async_settings.poll_timeout_secs") or POLL_TIMEOUT,
            largest_direct_fit=direct_fit or LARGEST_DIRECT_FIT,
            largest_inline_file=reply.get("inline_test_set_max_parquet_bytes") or 0,
            # The vendor's client knows such a service by the same field.
            has_prediction_jobs=get_path(reply, "async_settings.predict_use_above") is not None,
        )


def model_limits(reply: dict[str, Any], version: str) -> Limits:
    """A model's own limits, and the cells that fit in one uploaded file."""
    limits = reply["model_limits"][version]
    file_cells = reply.get("dataset_max_size_bytes", _UNLIMITED_BYTES) // _BYTES_PER_CELL
    return Limits(
        rows=limits.get("train_set_max_rows"),
        columns=limits.get("max_cols"),
        classes=limits.get("max_classes"),
        cells=min(limits.get("train_set_max_cells", file_cells), file_cells),
        queries=limits.get("test_set_max_rows"),
        query_cells=min(limits.get("test_set_max_cells", file_cells), file_cells),
        row_pairs=limits.get("predict_row_pairs_budget"),
    )
