"""Notes on the size of a context. A dry run and a finished run give the same ones."""

from vipcop_remote.scoring.session import Session
from vipcop_remote.search.size import DEFAULT_SIZE, prediction_price, table_size, takes
from vipcop_remote.search.state import Search
from vipcop_remote.search.verdicts import ContextSize

QUOTED_QUERIES = 1000  # prices are quoted for predicting this many rows


async def size_advice(search: Search, max_rows: int, largest: ContextSize | None) -> list[str]:
    """Say what the size costs, and whether the whole table or a larger context would do.

    Args:
        search: It is asked only for prices.
        max_rows: The size that was given or chosen. A table may have fewer rows.
        largest: The largest context at the same price, if that is larger.
    """
    session = search.scorer.session
    model = session.backend.name
    limits = session.backend.limits
    table = table_size(search.problem)
    size = ContextSize(max_rows, search.columns).within(table)

    advice = _what_needs_no_search(search, max_rows)
    if size != size.within(DEFAULT_SIZE):
        advice += await _price_of(session, size, against=size.within(DEFAULT_SIZE))
    if search.everything_fits or size == table or search.problem.has_learned_columns:
        return advice

    how = f"With {table.as_options()}, no search is needed."
    if search.problem.encodings:
        how += " It would have no target encodings, which can be worth more than the further rows."
    if largest == table:
        price = f"a context of all {table.rows:,} rows costs the same, or nearly"
        return [*advice, f"The whole table fits {model}, and {price}. {how}"]
    if largest:
        advice.append(f"A context of {largest} costs about the same as one of {size}.")
    if limits.rows and takes(limits, table):
        advice.append(f"The whole table fits {model}, with more work for each prediction. {how}")
        advice += await _price_of(session, table, against=size)
    return advice


def _what_needs_no_search(search: Search, max_rows: int) -> list[str]:
    rows = len(search.problem.labelled)
    if not search.all_rows_fit:
        return []
    if max_rows < rows:
        reason = "The table is barely larger than the context"
        return [f"{reason}, so its rows are sampled and not searched."]
    if search.everything_fits:
        return [f"All {rows:,} rows fit, so the whole table is sent and no search is paid for."]
    return [f"All {rows:,} rows fit the context, so no row search is paid for."]


async def _price_of(session: Session, size: ContextSize, against: ContextSize) -> list[str]:
    price = await prediction_price(session, size, QUOTED_QUERIES)
    if not price:
        return []
    other_price = await prediction_price(session, against, QUOTED_QUERIES)
    return [
        f"Predicting {QUOTED_QUERIES:,} rows costs {price:,} tokens with a context of {size}, "
        f"against {other_price:,} with one of {against}."
    ]
