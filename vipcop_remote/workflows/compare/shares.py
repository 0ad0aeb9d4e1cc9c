"""Dividing one budget among the cells of a comparison, before any of them runs."""

from collections.abc import Sequence

from vipcop_remote.errors import InputError
from vipcop_remote.runs.findings import LARGEST
from vipcop_remote.scoring.budget import DEFAULT_CALLS, Budget
from vipcop_remote.workflows.compare.trial import Trial

USEFUL_CALLS = 17
LARGEST_CALLS = 4  # it is an extra, so it may not go on shrinking at the searches' expense


def least_spend(cells: Sequence[Trial], search_calls: int) -> tuple[int, int]:
    """The calls and tokens of these cells, if each open-ended search makes `search_calls`."""
    calls = [
        search_calls if cell.is_open else cell.cost.contexts + (0 if cell.source else cell.cost.calls or 0)
        for cell in cells
    ]
    return sum(calls), sum(count * cell.price for count, cell in zip(calls, cells, strict=True))


def affordable_draws(cells: Sequence[Trial], budget: Budget, wanted: int) -> int:
    """Random draws give way to the searches, down to one."""

    def needs(draws: int, search_calls: int) -> tuple[int, int]:
        return least_spend([cell for cell in cells if cell.draw < draws], search_calls)

    caps = (budget.calls, budget.tokens)
    for unit, cap, least, useful in zip(("calls", "tokens"), caps, needs(1, 1), needs(1, DEFAULT_CALLS), strict=True):
        if cap and least > cap:
            raise InputError(
                f"This comparison needs at least {least:,} {unit}, and about {useful:,} for its searches to be "
                f"useful. The budget is {cap:,}."
            )
    fitting = (
        draws
        for draws in range(wanted, 0, -1)
        if all(need <= (cap or need) for need, cap in zip(needs(draws, USEFUL_CALLS), caps, strict=True))
    )
    return next(fitting, 1)


def share(cell: Trial, cells: Sequence[Trial], budget: Budget, spent: tuple[int, int]) -> Budget:
    """The open-ended searches get equal parts of what the others have `spent`, and the transfers need, leaves."""
    if not cell.is_open:
        return Budget(calls=LARGEST_CALLS if cell.label == LARGEST else None)
    searches, later = [each for each in cells if each.is_open], least_spend([each for each in cells if each.source], 0)
    calls = DEFAULT_CALLS if budget.calls is None else max(1, (budget.calls - spent[0] - later[0]) // len(searches))
    if not budget.tokens or not cell.price:
        return Budget(calls)
    return Budget(
        calls, tokens=max(1, (budget.tokens - spent[1] - later[1]) // sum(bool(each.price) for each in searches))
    )
