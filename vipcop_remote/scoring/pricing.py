"""How many query rows to put in a call. It follows from the backend's prices and limits, never from timings."""

import math

from vipcop_remote.backend import Shape
from vipcop_remote.scoring.session import Session

FEWEST_QUERIES = 250
SURCHARGE = 1.25
BATCH_ROWS = 10_000
BATCH_CELLS = 1_000_000
MOST_BATCH_CELLS = 20_000_000


async def search_queries(session: Session, rows: int, columns: int) -> int:
    """The most queries that make a call at most a quarter dearer than asking very few."""
    queries = session.backend.limits.most_queries(session.backend.query_rows, rows, columns)
    floor = await session.price(Shape(rows, min(queries, FEWEST_QUERIES), columns))
    while queries > FEWEST_QUERIES and await session.price(Shape(rows, queries, columns)) > SURCHARGE * floor:
        queries = max(FEWEST_QUERIES, queries * 2 // 3)
    return queries


async def batch_size(session: Session, rows: int, queries: int, columns: int) -> int:
    """The batch size that predicts `queries` rows for the fewest tokens, then in the fewest calls."""
    limits = session.backend.limits

    def even(size: int) -> int:
        return math.ceil(queries / math.ceil(queries / size))

    if not await session.price(Shape(rows, limits.most_queries(min(queries, FEWEST_QUERIES), rows, columns), columns)):
        return even(limits.most_queries(max(1, min(BATCH_ROWS, BATCH_CELLS // columns)), rows, columns))
    size = even(limits.most_queries(max(1, MOST_BATCH_CELLS // columns), rows, columns))
    best, lowest = size, math.inf
    while True:  # the total falls and then rises as batches shrink
        total = math.ceil(queries / size) * await session.price(Shape(rows, size, columns))
        if total < lowest:
            best, lowest = size, total
        if total > 1.2 * lowest or size <= FEWEST_QUERIES:
            return best
        size = even(size * 4 // 5)


async def same_price_rows(session: Session, rows: int, available: int, columns: int) -> int | None:
    """The largest context, to within 2%, that costs no more than one of `rows`. None where there is no tariff."""
    if not (price := await session.price(Shape(rows, FEWEST_QUERIES, columns))):
        return None
    trial = dearer = max(rows, session.backend.limits.most_rows(available, columns))
    while True:
        if await session.price(Shape(trial, FEWEST_QUERIES, columns)) <= price:
            rows = trial
        else:
            dearer = trial
        if dearer <= 1.02 * rows + 1:
            return rows
        trial = math.ceil(math.sqrt(rows * dearer))
