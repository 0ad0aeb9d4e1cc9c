"""Dividing one budget among the cells of a comparison, before any of them runs."""

from collections.abc import Sequence

from vipcop_remote.errors import InputError
from vipcop_remote.runtime.budget import Budget
from vipcop_remote.study.cell import Cell

SEARCH_CALLS = 32  # for each search, where calls are not capped
USEFUL_CALLS = 17


def is_open(cell: Cell) -> bool:
    """Whether it is a search that takes as many calls as it is given."""
    return cell.cost.calls is None and cell.source is None


def fixed_calls(cells: Sequence[Cell]) -> int:
    return sum(cell.cost.contexts + (0 if cell.source else cell.cost.calls or 0) for cell in cells if not is_open(cell))


def affordable_draws(cells: Sequence[Cell], budget: Budget, wanted: int) -> int:
    """Random draws give way to the searches, down to one."""
    searches = sum(map(is_open, cells))
    for draws in range(wanted, 0, -1):
        needed = fixed_calls([cell for cell in cells if cell.draw < draws])
        if budget.calls is None or needed + USEFUL_CALLS * searches <= budget.calls:
            return draws
    if budget.calls is not None and needed + searches > budget.calls:
        raise InputError(
            f"This comparison needs at least {needed + searches:,} calls, and about "
            f"{needed + SEARCH_CALLS * searches:,} for its searches to be useful. The budget is {budget.calls:,}."
        )
    return 1


def search_share(budget: Budget, searches: int, priced_searches: int, calls: int, tokens: int) -> Budget:
    """Equal parts of what is left after `calls` and `tokens`. `priced_searches` is 0 for a model without a tariff."""
    own_calls = SEARCH_CALLS if budget.calls is None else max(1, (budget.calls - calls) // searches)
    own_tokens = max(1, (budget.tokens - tokens) // priced_searches) if budget.tokens and priced_searches else None
    return Budget(calls=own_calls, tokens=own_tokens)
