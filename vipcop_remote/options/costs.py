"""The option `costs`, from any of the forms that it is typed in to the one that is recorded."""

import math
from typing import Any

from vipcop_remote.errors import InputError

EXAMPLE = 'costs={"fraud": 10}, or --cost fraud=10'


def checked_costs(costs: Any, metric: Any) -> dict[str, float] | None:
    """Each cost by the text of its class, in sorted order, or None if there are none.

    Args:
        costs: A mapping from classes to costs, or texts such as "fraud=10".
        metric: The option `metric`. A run folder records "cost" for it.
    """
    if costs is None:
        return None
    if hasattr(costs, "items"):
        pairs = list(costs.items())
    elif isinstance(costs, list | tuple) and all("=" in str(each) for each in costs):
        pairs = [str(each).rpartition("=")[::2] for each in costs]  # a label may hold a "=" too
    else:
        raise InputError(f"costs must give a cost for each class that it names: {EXAMPLE}.")

    checked = {str(label): _checked_cost(label, cost) for label, cost in pairs}
    if len(checked) < len(pairs):
        raise InputError("costs names a class twice.")
    if checked and metric not in (None, "cost"):
        reason = "With costs, the metric is the mean cost of a row"
        raise InputError(f"{reason}, so give either costs or a metric, and not both.")
    return dict(sorted(checked.items())) or None


def _checked_cost(label: object, cost: Any) -> float:
    try:
        number = float(cost)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"The cost of missing {label!r} must be a number above 0, not {cost!r}.")
    return number
