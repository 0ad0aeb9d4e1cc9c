"""A dry run's estimate as the user gets it: in their currency, and held against their allowance."""

import warnings
from dataclasses import dataclass, replace

from vipcop_remote.errors import InputError, VipcopWarning, positive_number
from vipcop_remote.report.cost_estimate import CostEstimate


@dataclass(frozen=True)
class Price:
    """What a model charges, in any one currency. Pass it to `compare` or a dry run as `prices`.

    Args:
        per_call: The charge for each call.
        per_million_tokens: The charge for a million of the vendor's tokens.

    Raises:
        VipcopError: A charge is negative, or not a number.

    Example:
        >>> Price(per_call=0.5, per_million_tokens=2).of(calls=10, tokens=3_000_000)
        11.0
    """

    per_call: float = 0
    per_million_tokens: float = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value != 0:
                positive_number(name, value)

    def of(self, calls: float, tokens: float) -> float:
        return calls * self.per_call + tokens * self.per_million_tokens / 1e6


def quoted(estimate: CostEstimate, price: Price | None) -> CostEstimate:
    """The finished estimate with its cost in money. It warns if the allowance would not cover it.

    The price is that of the estimate's own model, and of a search backend only if that is remote.
    """
    if price is not None and not isinstance(price, Price):
        raise InputError(f"prices must be a Price, such as Price(per_call=0.01), not {price!r}.")
    first = estimate.search_backend
    if first:
        first = quoted(first, price if first.host else None)
        estimate = replace(estimate, search_backend=first)
    if estimate.shortfall:
        warnings.warn(estimate.shortfall, VipcopWarning, stacklevel=1)
    if price is None:
        return estimate

    if price.per_million_tokens and estimate.calls and not estimate.tokens:
        note = f"{estimate.model} counts no tokens, so only a price for each call applies to it."
        estimate = replace(estimate, notes=[*estimate.notes, note])
        if not price.per_call:
            return estimate
    return replace(estimate, cost=price.of(estimate.calls, estimate.tokens or 0))
