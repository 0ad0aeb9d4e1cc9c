"""Serving a result: many callers' rows, merged into few calls on one kept fit.

caller -> LivePredictor   the public methods
       -> RowEncoder      each caller's rows become numbers, or fail, on their own
       -> Batcher         a bounded queue, which says when the waiting rows leave as one batch
       -> LiveModel       asks the model, finds a row that it refuses, and outlasts an outage
       -> Session         the budget, the rate limit and the retries, as for any other call
"""

from vipcop_remote.workflows.live.batcher import QueueFull
from vipcop_remote.workflows.live.predictor import DEFAULT_MAX_QUEUE, LivePredictor

__all__ = ["DEFAULT_MAX_QUEUE", "LivePredictor", "QueueFull"]
