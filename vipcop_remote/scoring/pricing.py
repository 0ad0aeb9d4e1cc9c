"""How large to make a call. It follows from the backend's prices and limits, never from timings."""

import math

from vipcop_remote.backend import Shape
from vipcop_remote.scoring.session import Session

FEWEST_QUERIES = 250  # fewer rows than this cannot tell two contexts apart
SURCHARGE = 1.25  # what a search pays for more queries, relative to the fewest
# Where there are no prices, a batch is kept to a size that any server takes in one request.
BATCH_ROWS = 10_000
BATCH_CELLS = 1_000_000
# Under a limit on bytes the session cuts each batch, and its last call is seldom full.
MODEST_BODY = 10_000_000
BATCHES_AT_ONCE = 10
MOST_BATCH_CELLS = 20_000_000  # where larger batches are cheaper, memory sets the limit
PAST_THE_MINIMUM = 1.2  # rounding makes the total price ragged, so a smaller rise proves nothing
ROWS_TOLERANCE = 1.02  # each further halving of the gap would cost one more price request


async def search_queries(session: Session, rows: int, columns: int) -> int:
    """The most queries that make a call at most a quarter dearer than one with very few."""
    backend = session.backend
    queries = backend.limits.most_queries(backend.query_rows, rows, columns)
    lowest_price = await session.price(Shape(rows, min(queries, FEWEST_QUERIES), columns))
    while queries > FEWEST_QUERIES:
        if await session.price(Shape(rows, queries, columns)) <= SURCHARGE * lowest_price:
            break
        queries = max(FEWEST_QUERIES, queries * 2 // 3)
    return queries


async def batch_size(session: Session, rows: int, queries: int, columns: int) -> int:
    """The batch size that predicts `queries` rows for the fewest tokens, then calls."""
    limits = session.backend.limits
    learned = session.connection.capacity.learned

    def within_limits(size: int) -> int:
        return limits.most_queries(max(1, min(size, learned.queries or size)), rows, columns)

    def evened_out(size: int) -> int:
        """The smallest size that needs no more batches than this one."""
        return math.ceil(queries / math.ceil(queries / size))

    small_call = Shape(rows, within_limits(min(queries, FEWEST_QUERIES)), columns)
    if not await session.price(small_call):
        size = min(BATCH_ROWS, BATCH_CELLS // columns)
        if (learned.bytes or limits.bytes or math.inf) <= MODEST_BODY:
            size *= BATCHES_AT_ONCE
        return evened_out(within_limits(size))

    size = evened_out(within_limits(MOST_BATCH_CELLS // columns))
    best_size = size
    lowest_total = math.inf
    while True:  # the total falls and then rises as batches shrink
        total = math.ceil(queries / size) * await session.price(Shape(rows, size, columns))
        if total < lowest_total:
            best_size = size
            lowest_total = total
        if total > PAST_THE_MINIMUM * lowest_total or size <= FEWEST_QUERIES:
            return best_size
        size = evened_out(size * 4 // 5)


async def same_price_rows(session: Session, rows: int, available: int, columns: int) -> int | None:
    """The largest context, to within 2%, that costs no more than one of `rows` rows.

    None where the backend states no prices.
    """
    price = await session.price(Shape(rows, FEWEST_QUERIES, columns))
    if not price:
        return None
    # Bisect on a log scale, after trying the largest context first.
    low = rows
    high = max(rows, session.backend.limits.most_rows(available, columns))
    candidate = high
    while True:
        if await session.price(Shape(candidate, FEWEST_QUERIES, columns)) <= price:
            low = candidate
        else:
            high = candidate
        if high <= ROWS_TOLERANCE * low + 1:
            return low
        candidate = math.ceil(math.sqrt(low * high))
