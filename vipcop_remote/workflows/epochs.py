"""Going on with a run whose search can no longer be replayed, say after an upgrade.

The rounds so far are closed as an epoch, and a new search begins in the same folder. It has only
what is left of the budget. It starts from the best context so far, and is given the old answers
as `Search.history`. What it starts with is journalled, so it replays like any other search.
"""

from dataclasses import dataclass, replace

import numpy as np

from vipcop_remote.backend import Shape
from vipcop_remote.core.context import Context, Floats
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.problem import Problem
from vipcop_remote.runs.summary import Summary
from vipcop_remote.scoring.journal.contexts import Asked, pack_positions, unpack_positions
from vipcop_remote.scoring.pending import pending_requests
from vipcop_remote.scoring.rounds import Handover
from vipcop_remote.scoring.scorer import Score
from vipcop_remote.search.start import OPEN_ENDED_CALLS
from vipcop_remote.search.state import Search, WarmStart


@dataclass(frozen=True)
class Epoch:
    """Journalled state: what the present epoch began with. A run's first has the number 0."""

    epoch: int = 0
    epoch_calls: int = 0
    """The calls that its search plans for."""
    epoch_rows: bytes = b""
    epoch_columns: bytes = b""
    """The context that was saved, as packed positions. They are empty if there was none."""


async def begin_epoch(search: Search, saved: Summary | None) -> None:
    """Close the rounds that `search` failed to replay. `saved` is the folder's result, if any."""
    journal = search.scorer.session.journal
    epoch = Epoch(journal.load(Epoch).epoch + 1, await _calls_left(search))
    if saved:
        columns_of_result = search.problem.columns[: search.problem.width]
        names = {column.name: position for position, column in enumerate(columns_of_result)}
        columns = np.array([names[name] for name in saved.column_names])
        epoch = replace(epoch, epoch_rows=pack_positions(np.array(saved.rows)))
        epoch = replace(epoch, epoch_columns=pack_positions(columns))
    proxy = search.scorer.proxy_session
    if proxy:
        proxy.journal.close_epoch()
    journal.close_epoch(epoch, Handover())


async def in_present_epoch(search: Search) -> Search:
    """The search, with what earlier epochs have left it. In the first epoch it is unchanged."""
    problem = search.problem
    journal = search.scorer.session.journal
    epoch = journal.load(Epoch)
    if not epoch.epoch:
        return search

    recorded = [(asked, journal.answers.get(asked.key)) for asked in journal.contexts.history()]
    answered = [(asked, reply) for asked, reply in recorded if isinstance(reply, np.ndarray)]
    history = await off_loop(_as_scores, problem, answered)
    start = _best_context(problem, history)
    if epoch.epoch_rows:
        start = Context(unpack_positions(epoch.epoch_rows), unpack_positions(epoch.epoch_columns))
    warm_start = search.earlier  # a `start_from` that the user gave stays
    if start and not warm_start:
        rows = np.intersect1d(start.rows, problem.train)
        warm_start = WarmStart(rows, problem.sources(start.columns), calls=0, answer=None, is_whole=False)
    search.notes.append(
        "This run was begun by another version of the search. It went on from what that had "
        "found, with what was left of the budget."
    )
    return replace(search, calls=epoch.epoch_calls, earlier=warm_start, history=history)


async def _calls_left(search: Search) -> int:
    session = search.scorer.session
    budget = session.tracker.budget
    spent = session.tracker.spend()
    caps = []
    if budget.calls:
        caps.append(budget.calls - spent.calls)
    if budget.tokens:
        price = await session.price(Shape(search.rows, search.queries, search.columns))
        caps.append((budget.tokens - spent.tokens) // price)
    calls = max(0, min(caps, default=OPEN_ENDED_CALLS) - search.check_calls)
    proxy = search.scorer.proxy_session
    if proxy and proxy.tracker.budget.calls:
        calls += proxy.tracker.budget.calls - proxy.tracker.calls
    return calls


def _as_scores(problem: Problem, answered: list[tuple[Asked, Floats]]) -> list[Score]:
    """An earlier final check asked about holdout rows too. No search may see those answers."""
    scores = []
    for (_, context, queries), reply in answered:
        (request,) = pending_requests(problem, "", [context], [queries])
        is_allowed = ~np.isin(queries, problem.holdout)
        answer = request.decode(reply)[is_allowed]
        allowed = queries[is_allowed]
        is_validation = np.isin(allowed, problem.validation)
        value = problem.measure(allowed[is_validation], answer[is_validation])
        scores.append(Score(context, value, answer, queries=allowed))
    return scores


def _best_context(problem: Problem, history: list[Score]) -> Context | None:
    """By the metric on validation rows. Of equals, the latest has had the most searching."""
    values = {score.context: problem.metric.sign * score.value for score in history if score.value is not None}
    return max(reversed(values), key=values.__getitem__, default=None)
