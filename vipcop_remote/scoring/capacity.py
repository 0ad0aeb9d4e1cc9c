"""What a service has shown of the calls that it takes, where its limits were not stated."""

import logging
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import orjson

from vipcop_remote.backend import Backend, Limits, Shape
from vipcop_remote.core.context import digest
from vipcop_remote.scoring.cache import HOUR, cache_folder
from vipcop_remote.scoring.journal import Journal

log = logging.getLogger("vipcop_remote")

# A gateway's limit is seldom changed, while a timeout may only have been a busy hour.
REFUSALS_BELIEVED_FOR = 7 * 24 * HOUR
TIMEOUTS_BELIEVED_FOR = 24 * HOUR
LARGE_BATCH = 256  # queries; fewer than these are not what makes a call slow
TIMEOUTS_BEFORE_SPLITTING = 2  # one may be chance


@dataclass(frozen=True)
class Learned:
    """Limits that were found by trial. The names of the fields are keys on disk.

    Attributes:
        queries: The queries that were answered, after more had been too many.
        bytes: A body that was answered, after a larger one had been refused.
        answered_context: The bytes of that body's context.
        answered_queries: The number of its queries.
        refused_context: The bytes of a context that was refused with hardly any queries.
        from_timeout: Whether the larger calls timed out, and were not refused.
        until: When to find out again.
    """

    queries: int | None = None
    bytes: int | None = None
    answered_context: int | None = None
    answered_queries: int | None = None
    refused_context: int | None = None
    from_timeout: bool = False
    until: float = 0.0


@dataclass(frozen=True)
class PlannedLimits:
    """Journalled state: the `Learned` that a search was sized for, as JSON."""

    planned_limits: bytes = b""


def has_unknown_limits(backend: Backend) -> bool:
    """Whether it is a service that has not said how many queries or bytes a call may have."""
    limits = backend.limits
    is_stated = limits.queries or limits.query_cells or limits.row_pairs or limits.bytes
    return bool(backend.host) and not is_stated


class Capacity:
    """One connection's knowledge. A remote model's is kept in the cache folder for later work.

    Args:
        stated: The limits that the user gave. Where they cover queries or bytes, what earlier
            work has found is not used.
    """

    def __init__(self, stated: Limits) -> None:
        self._reads_cache = not (stated.queries or stated.bytes)
        self._path: Path | None = None
        self._learned = Learned()
        self._most_cells_answered = 0
        self._timeouts_in_a_row = 0

    @property
    def learned(self) -> Learned:
        return self._learned if time.time() < self._learned.until else Learned()

    def recall(self, backend: Backend) -> None:
        """Take over what earlier work has found out about this opened backend."""
        if not backend.host:
            return
        self._path = cache_folder("limits", digest(backend.identity))
        if self._reads_cache:
            with suppress(OSError, ValueError, TypeError):
                found = Learned(**orjson.loads(self._path.read_bytes()))
                if all((size or 1) > 0 for size in vars(found).values()):
                    self._learned = found

    def keep_with(self, journal: Journal) -> None:
        """Record what is known in a search's journal, or take it from there.

        A resume may come when the cache has forgotten. It must still ask what it asked before.
        """
        learned = self.learned
        recorded = journal.load(PlannedLimits).planned_limits
        if learned.queries or learned.bytes:
            journal.save(PlannedLimits(orjson.dumps(asdict(learned))))
        elif recorded and self._reads_cache:
            until = time.time() + TIMEOUTS_BELIEVED_FOR
            self._learned = replace(Learned(**orjson.loads(recorded)), until=until)

    def learn(self, *, from_timeout: bool = False, **sizes: int | None) -> None:
        """Replace these fields of `learned`."""
        until = time.time() + (TIMEOUTS_BELIEVED_FOR if from_timeout else REFUSALS_BELIEVED_FOR)
        self._learned = replace(self.learned, from_timeout=from_timeout, until=until, **sizes)
        for unit in ("queries", "bytes"):
            if sizes.get(unit):
                log.info(f"Larger calls failed, so calls now keep to about {sizes[unit]:,} {unit}.")
        # Only what an answer has confirmed is kept. A broken gateway may refuse everything.
        confirmed = replace(self._learned, refused_context=None)
        if self._path and (confirmed.queries or confirmed.bytes):
            with suppress(OSError):  # it would only be found out again
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.write_bytes(orjson.dumps(asdict(confirmed)))

    def note_answer(self, shape: Shape) -> None:
        self._most_cells_answered = max(self._most_cells_answered, _cells(shape))
        if shape.queries > LARGE_BATCH:
            self._timeouts_in_a_row = 0

    def has_answered(self, shape: Shape) -> bool:
        """Whether a call at least this large has been answered."""
        return _cells(shape) <= self._most_cells_answered

    def blames_size(self, timed_out: Shape) -> bool:
        """Count a timeout, and say whether fewer queries should now be tried."""
        if timed_out.queries <= LARGE_BATCH or self.has_answered(timed_out):
            return False
        self._timeouts_in_a_row += 1
        return self._timeouts_in_a_row >= TIMEOUTS_BEFORE_SPLITTING


def _cells(shape: Shape) -> int:
    return (shape.rows + shape.queries) * shape.columns
