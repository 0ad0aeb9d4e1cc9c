"""The budget of a search that was given none, where a context takes several calls.

Both its size and its ceiling follow from the table and the stated limits alone. So a dry run
knows them, whatever the service shows later.
"""

import math

from vipcop_remote.backend import Backend
from vipcop_remote.scoring.capacity import Learned, has_unknown_limits
from vipcop_remote.scoring.fitting import ABOUT_AS_LARGE, Fit
from vipcop_remote.scoring.output_codes import codebook
from vipcop_remote.scoring.pending import PendingRequest
from vipcop_remote.scoring.session import Session

MOST_DEFAULT_CALLS = 320  # enough for a search and a whole holdout at 128 queries a call
SMALL_CALL = 128  # queries; the ceiling allows for an unstated cap as low as this
ROUND_QUERIES = 500  # the validation rows are as many, and fewer would calibrate poorly
MOST_CALLS_IN_ROUND = 4  # for one context's queries; that many small calls hold a round's
USEFUL_CONTEXTS = 16  # four rounds, which is what a default budget leaves the search
SPARE_DRAWS = 2  # one more of each baseline, without which few leads become a verdict


async def size_default_budget(
    session: Session,
    in_check: PendingRequest,
    holdout_rows: int,
    check_contexts: int,
) -> None:
    """Make a default budget cover a useful search and its check, and set its ceiling.

    Args:
        session: The main model's.
        in_check: A typical context, with the most queries that the final check could ask.
        holdout_rows: How many of those are from the holdout.
        check_contexts: Those of the check's first round.
    """
    backend = session.backend
    codes = _output_codes(backend, in_check)
    validation_rows = in_check.shape.queries - holdout_rows

    def calls_needed(room: int) -> int:
        is_capped = room < in_check.shape.queries
        in_round = calls_in_round(room) if is_capped else 1
        check = codes * math.ceil((min(validation_rows, in_round * room) + holdout_rows) / room)
        if check == 1:
            return 0
        calls = USEFUL_CONTEXTS * codes * in_round + (check_contexts + SPARE_DRAWS) * check
        return min(calls, MOST_DEFAULT_CALLS)

    room = (await Fit.of(backend, Learned(), in_check, share_of_body=ABOUT_AS_LARGE)).queries
    if room:  # otherwise the first request says that the context is too large
        least_room = min(room, SMALL_CALL) if has_unknown_limits(backend) else room
        session.tracker.size_default(calls_needed(room), ceiling=calls_needed(least_room))


def calls_in_round(room: int) -> int:
    """The calls that a default budget gives one context's queries, where each holds `room`.

    Example:
        >>> [calls_in_round(room) for room in (2000, 256, 128, 16)]
        [1, 2, 4, 4]
    """
    return min(max(1, round(ROUND_QUERIES / room)), MOST_CALLS_IN_ROUND)


def _output_codes(backend: Backend, request: PendingRequest) -> int:
    most = backend.limits.classes
    return len(codebook(request.classes, most)) if most and request.classes > most else 1
