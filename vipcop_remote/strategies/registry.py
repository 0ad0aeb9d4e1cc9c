"""Strategies by name."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from inspect import signature
from typing import Any

from vipcop_remote.errors import InputError
from vipcop_remote.search.strategy import Strategy
from vipcop_remote.strategies.baselines.drawn import Balanced, Random
from vipcop_remote.strategies.baselines.ensemble import Ensemble
from vipcop_remote.strategies.baselines.full import Full
from vipcop_remote.strategies.baselines.kmeans import Kmeans
from vipcop_remote.strategies.baselines.tree import Tree
from vipcop_remote.strategies.guided.routed import Routed
from vipcop_remote.strategies.guided.search import Guided
from vipcop_remote.strategies.vipcop.strategy import Vipcop

STRATEGIES: dict[str, Callable[..., Strategy]] = {
    "guided": Guided,
    "vipcop": Vipcop,
    "routed": Routed,
    "random": Random,
    "balanced": Balanced,
    "ensemble": Ensemble,
    "full": Full,
    "kmeans": Kmeans,
    "tree": Tree,
}


def choose_strategy(strategy: str | Strategy, /, **options: Any) -> Strategy:
    """The strategy of this name, made with these options. A strategy object is returned as it is.

    Raises:
        InputError: The name or an option is unknown.
    """
    if isinstance(strategy, str) and strategy in STRATEGIES:
        make = STRATEGIES[strategy]
        unknown = set(options) - set(signature(make).parameters)
        if unknown:
            raise InputError(f"The {strategy} strategy has no option {min(unknown)!r}.")
        return make(**options)
    if isinstance(strategy, Strategy) and not isinstance(strategy, type):
        return strategy
    choices = f"Choose from {', '.join(STRATEGIES)}, or pass a strategy object."
    raise InputError(f"Unknown strategy {strategy!r}. {choices}")


def options_of(strategy: Strategy) -> dict[str, Any]:
    """The options that a run folder records.

    A field marked `recorded_if_set` is left out at its default, so that older folders still match.
    """
    if not is_dataclass(strategy):
        return {}
    optional = [each for each in fields(strategy) if each.metadata.get("recorded_if_set")]
    unset = {each.name for each in optional if getattr(strategy, each.name) == each.default}
    return {name: value for name, value in vars(strategy).items() if name not in unset}
