"""`Batch`: requests of any size, as calls that the service takes.

Where the limits are known, a request is cut to fit them. Where they are not, a refusal starts a
descent: one call at a time, each with fewer queries, until one is answered. Its size is then
remembered as the limit, and the other calls go out together again.
"""

from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import CAUSE, ModelFailed, TimedOut, TooLarge, VipcopError
from vipcop_remote.scoring.capacity import LARGE_BATCH
from vipcop_remote.scoring.dispatch import RunState
from vipcop_remote.scoring.fitting import ABOUT_AS_LARGE, FEWEST_QUERIES, Fit, body_of, context_too_large
from vipcop_remote.scoring.pending import PendingRequest
from vipcop_remote.scoring.pieces import Pieces, Span

Outcome = Floats | VipcopError
"""An answer, or the failure that left a request without one."""

FINE_STEPS_FROM = 256  # queries; see `_fewer`


@dataclass(frozen=True)
class Trial:
    """A step of a descent: the request to try next, with how many queries, and why."""

    key: str
    queries: int
    refusal: TooLarge
    blames_queries: bool
    """Whether the limit is on the number of queries, and not on the body."""
    then: "Trial | None" = None
    """The next step, if this one only asks whether the service answers at all."""

    @property
    def follows_timeout(self) -> bool:
        return isinstance(self.refusal.__cause__, TimedOut)


class Batch:
    """Call `plan`, ask what it returns, and hand the outcomes to `take`, until nothing is left.

    Args:
        state: The session's.
        requests: By key. None of them is in the journal as a whole.

    Attributes:
        outcomes: Those of the requests that are settled, by key.
        has_learned: Whether it has found a limit that was not known.
    """

    def __init__(self, state: RunState, requests: dict[str, PendingRequest]) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.has_learned = False
        self._backend = state.backend
        self._answers = state.journal.answers
        self._capacity = state.connection.capacity
        self._open = {key: Pieces(each, self._backend.limits.classes) for key, each in requests.items()}
        for pieces in self._open.values():
            pieces.add(self._answers.with_prefix(pieces.prefix))
        self._joined: dict[str, Floats] = {}
        self._trial: Trial | None = None
        # These two are by the key of a planned call.
        self._planned: dict[str, tuple[PendingRequest, str]] = {}
        self._failures: dict[str, ModelFailed] = {}
        # Calls go out in order, so each request's cells are gathered about once.
        self._tables = lru_cache(maxsize=2)(lambda request: request.tables())

    @property
    def is_descending(self) -> bool:
        return self._trial is not None

    @property
    def follows_refusal(self) -> bool:
        """Whether it is descending, and not just for timeouts."""
        return self._trial is not None and not self._trial.follows_timeout

    @property
    def is_settled(self) -> bool:
        return not self._open

    async def plan(self) -> dict[str, PendingRequest]:
        """The calls to make next, by key. In a descent there is just one."""
        self._planned = {}
        self._failures = {}
        trial = self._trial
        for key in [trial.key] if trial else list(self._open):
            calls = await self._calls_for(key, trial)
            if trial and calls:
                calls = [max(calls, key=lambda call: call.shape.queries)]
            for call in calls:
                self._planned[call.key] = (call, key)
        return {key: call for key, (call, _) in self._planned.items()}

    def record(self, round_number: int | None) -> None:
        """Journal the answers that were put together, so that a replay need not cut them again."""
        for key, answer in self._joined.items():
            self._answers.add(key, round_number, answer)
        self._joined = {}

    def note_failure(self, call: PendingRequest, failure: ModelFailed) -> None:
        """Hear of a failure at once, while other calls still wait for their turn."""
        self._failures[call.key] = failure

    def wants(self, call: PendingRequest) -> bool:
        """Whether a planned call is still worth making."""
        for key, failure in self._failures.items():
            is_same_request = self._planned[key][1] == self._planned[call.key][1]
            if is_same_request or _may_be_split(failure):
                return False
        return True

    async def take(self, outcomes: dict[str, Outcome]) -> None:
        """Take the outcomes of those planned calls that were made."""
        trial = self._trial
        self._trial = None
        for call_key, outcome in outcomes.items():
            call, key = self._planned[call_key]
            if key not in self._open:
                continue
            if isinstance(outcome, np.ndarray):
                if trial and trial.then:
                    self._trial = trial.then
                elif trial:
                    await self._learn(trial, call)
                if call_key == key:
                    self._settle(key, outcome)
                else:
                    self._open[key].add({call_key: outcome})
            elif not isinstance(outcome, TooLarge) or not _may_be_split(outcome):
                self._settle(key, outcome)
            elif not self._trial:  # any other refused call is planned again after the descent
                await self._descend(key, call, outcome)
        if self._trial and self._trial.key not in self._open:
            self._trial = None

    async def _calls_for(self, key: str, trial: Trial | None) -> list[PendingRequest]:
        pieces = self._open[key]
        gaps = pieces.gaps()
        if not gaps:
            self._joined[key] = await off_loop(pieces.whole_answer)
            self._settle(key, self._joined[key])
            return []
        fit = await Fit.of(self._backend, self._capacity.learned, pieces.request)
        if not fit.queries:
            self._settle(key, fit.refusal())
            return []
        tables = partial(self._tables, pieces.request)
        return [
            pieces.piece(Span(gap.code, run.start, run.stop), tables)
            for gap in gaps
            for run in await fit.cut(gap.start, gap.stop, trial.queries if trial else None)
        ]

    def _settle(self, key: str, outcome: Outcome) -> None:
        self.outcomes[key] = outcome
        del self._open[key]

    async def _descend(self, key: str, call: PendingRequest, refusal: TooLarge) -> None:
        """Choose the next size to try, or give the request up."""
        if isinstance(refusal.__cause__, TimedOut) and self._capacity.has_answered(call.shape):
            return  # another call of this size has come back meanwhile
        queries = call.shape.queries
        blames_queries = refusal.part == "queries"
        if refusal.most_queries and refusal.most_queries < queries:
            self._trial = Trial(key, refusal.most_queries, refusal, blames_queries=True)
            return
        if refusal.part == "body":
            learned = self._capacity.learned
            body = await body_of(self._backend, call)
            size = await off_loop(body.measure, 0, queries)
            # Some services say "too large" of too many queries, whatever their size.
            blames_queries = size <= (learned.bytes or 0)
            is_known_too_large = body.least >= ABOUT_AS_LARGE * (learned.refused_context or np.inf)
            if queries <= FEWEST_QUERIES and not is_known_too_large:
                self._capacity.learn(refused_context=body.least)
                self.has_learned = True
            if queries <= FEWEST_QUERIES or (is_known_too_large and queries <= FINE_STEPS_FROM):
                self._settle(key, context_too_large(call, body.least, refusal))
                return
        if queries <= FEWEST_QUERIES:
            problem = f"Even {queries} rows to predict were too many for one call."
            self._settle(key, TooLarge(f"{problem}{CAUSE}{refusal}", billed=refusal.billed))
            return
        self._trial = Trial(key, _fewer(queries, refusal.billed), refusal, blames_queries)
        has_far_to_go = self._trial.queries > 2 * LARGE_BATCH
        if self._trial.follows_timeout and has_far_to_go and not self._answers.has_any():
            # Each step is billed, and a service that is down would time out on them all.
            self._trial = replace(self._trial, queries=LARGE_BATCH // 2, then=self._trial)

    async def _learn(self, trial: Trial, answered: PendingRequest) -> None:
        self.has_learned = True
        capacity = self._capacity
        if trial.blames_queries:
            sizes: dict[str, int | None] = {"queries": trial.queries}
            if trial.refusal.part == "body":
                sizes["bytes"] = None
            capacity.learn(from_timeout=trial.follows_timeout, **sizes)
            return
        body = await body_of(self._backend, answered)
        size = await off_loop(body.measure, 0, answered.shape.queries)
        capacity.learn(
            bytes=max(size, capacity.learned.bytes or 0),
            answered_context=body.least,
            answered_queries=answered.shape.queries,
        )


def _may_be_split(failure: ModelFailed) -> bool:
    return isinstance(failure, TooLarge) and failure.part in ("queries", "body")


def _fewer(queries: int, is_billed: bool) -> int:
    """The size to try after this one was refused. Caps are often powers of two.

    The first size that is answered is kept, so small steps save calls later. They are taken where
    refusals are free.

    Example:
        >>> [_fewer(queries, is_billed=False) for queries in (4500, 4096, 3072, 256)]
        [4096, 3072, 2048, 128]
        >>> _fewer(4500, is_billed=True)
        2048
    """
    below = queries * 2 // 3 if is_billed else queries - 1
    power = 1 << (below.bit_length() - 1)
    between = power * 3 // 2
    if not is_billed and FINE_STEPS_FROM <= between <= below:
        return between
    return max(power, FEWEST_QUERIES)
