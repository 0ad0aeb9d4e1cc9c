"""Timing each model alone.

A call that is one of many in flight also waits for the others: for a local device, a server's queue,
or this machine's cores. So a few baselines are run first, one at a time. They are needed anyway, so
the timing costs no call.
"""

from collections import defaultdict
from statistics import median_low

from vipcop_remote.workflows.compare.trial import Trial

TIMINGS = 3  # of each size; their median leaves out a first call that also warms the model up

Size = tuple[int, int | None]
"""A model's position, and the rows of a context, which is None for the comparison's own size."""


def size_of(trial: Trial) -> Size:
    return trial.model, trial.cost.rows


def to_time_alone(trials: list[Trial]) -> list[Trial]:
    """For each model and size, the first few trials that ask about a single context."""
    by_size = defaultdict(list)
    for trial in trials:
        if trial.cost.calls == 0 and trial.cost.contexts == 1 and not trial.source:
            by_size[size_of(trial)].append(trial)
    return [trial for group in by_size.values() for trial in group[:TIMINGS]]


def latencies(trials: list[Trial]) -> dict[Size, float]:
    """The seconds that one call takes alone, for each size that was timed."""
    seconds = defaultdict(list)
    for trial in to_time_alone(trials):
        if trial.latency is not None:
            seconds[size_of(trial)].append(trial.latency)
    return {size: median_low(timings) for size, timings in seconds.items()}
