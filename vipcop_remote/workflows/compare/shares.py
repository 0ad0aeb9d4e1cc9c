"""Dividing one budget among the trials of a comparison."""

from collections.abc import Sequence

from vipcop_remote.errors import InputError
from vipcop_remote.runs.findings import LARGEST
from vipcop_remote.scoring.budget import DEFAULT_CALLS, Amount, Budget
from vipcop_remote.workflows.compare.trial import Trial

USEFUL_CALLS = 17  # a search with fewer says little about its strategy
LARGEST_CALLS = 4  # the largest context is an extra, and must not take the searches' calls


def least_spend(trials: Sequence[Trial], search_calls: int) -> Amount:
    """What these trials spend if nothing fails, and each open-ended search makes `search_calls`."""
    total_calls = 0
    total_tokens = 0
    for trial in trials:
        if trial.is_open_ended:
            calls = max(search_calls, trial.calls_in_check)
        elif trial.source:
            calls = trial.cost.contexts * trial.calls_in_check
        else:
            calls = trial.cost.contexts * trial.calls_in_check
            calls += (trial.cost.calls or 0) * trial.calls_in_round
        total_calls += calls
        total_tokens += calls * trial.price
    return Amount(total_calls, total_tokens)


def most_spend(some: Sequence[Trial], trials: Sequence[Trial], budget: Budget) -> Amount:
    """What `some` of a comparison's trials spend if nothing fails, and each uses its whole share."""
    of_known_cost = [trial for trial in trials if not trial.source and not trial.is_open_ended]
    fixed = least_spend(of_known_cost, search_calls=0)
    spends = [least_spend([trial], share(trial, trials, budget, fixed).calls or 0) for trial in some]
    tokens = sum(spend.tokens for spend in spends)
    return Amount(sum(spend.calls for spend in spends), min(tokens, budget.tokens or tokens))


def affordable_draws(trials: Sequence[Trial], budget: Budget, wanted: int) -> int:
    """The most random draws that leave the searches a useful budget, and at least one.

    Raises:
        InputError: The budget does not even cover one draw, and one call for each search.
    """

    def needed(draws: int, search_calls: int) -> Amount:
        return least_spend([trial for trial in trials if trial.draw < draws], search_calls)

    for unit, cap in (("calls", budget.calls), ("tokens", budget.tokens)):
        least = getattr(needed(1, 1), unit)
        if cap and least > cap:
            useful = getattr(needed(1, DEFAULT_CALLS), unit)
            raise InputError(
                f"This comparison needs at least {least:,} {unit}, and about {useful:,} for its "
                f"searches to be useful. The budget is {cap:,}."
            )
    for draws in range(wanted, 1, -1):
        calls, tokens = needed(draws, USEFUL_CALLS)
        if calls <= (budget.calls or calls) and tokens <= (budget.tokens or tokens):
            return draws
    return 1


def share(trial: Trial, trials: Sequence[Trial], budget: Budget, spent: Amount) -> Budget:
    """This trial's own caps.

    What is left of the budget, less what the transfers will need, is split equally among the
    searches that have no fixed cost.
    """
    if not trial.is_open_ended:
        most = LARGEST_CALLS - 1 + trial.calls_in_check
        return Budget(calls=most if trial.label == LARGEST else None)
    searches = [each for each in trials if each.is_open_ended]
    transfers = least_spend([each for each in trials if each.source], search_calls=0)

    calls = (DEFAULT_CALLS - 1) * trial.calls_in_round + trial.calls_in_check
    if budget.calls is not None:
        calls = max(1, (budget.calls - spent.calls - transfers.calls) // len(searches))
    if not budget.tokens or not trial.price:
        return Budget(calls)
    priced = [each for each in searches if each.price]
    tokens = max(1, (budget.tokens - spent.tokens - transfers.tokens) // len(priced))
    return Budget(calls, tokens=tokens)
