"""Options as the settings of a manifest, and back again.

A hash of the settings names a run's folder, so the same call must give the same JSON in every
version. The lists below therefore never change. Any other option is recorded after them, and only
if it is not at its default, so adding an option renames no folder.
"""

from collections.abc import Sequence
from typing import Any

from vipcop_remote.data.augment import Augment, choose_augment
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.roles import Roles
from vipcop_remote.options import CompareOptions, Options
from vipcop_remote.options.declaring import OptionSet
from vipcop_remote.runs.records import plain
from vipcop_remote.search.strategy import Strategy
from vipcop_remote.strategies.guided.sizing import AutoRows, choose_rows
from vipcop_remote.strategies.registry import choose_strategy, options_of

_OF_EVERY_SEARCH = (
    "max_columns",
    "seed",
    "search_calls",
    "max_rows",
    "strategy",
    "strategy_options",
    "metric",
    "task",
    "augment",
)
_OF_A_SEARCH_WITH_ROLES = ("time", "group", "id", "ignore", "keep")
_OF_EVERY_COMPARISON = (
    "max_rows",
    "max_columns",
    "noise",
    "seeds",
    "metric",
    "augment",
    "strategies",
)


def search_settings(options: Options, problem: Problem, start: str | None) -> dict[str, Any]:
    """`start` is the fingerprint of the context that the search starts from, if there is one."""
    strategy = choose_strategy(options.strategy)
    resolved = {
        "max_rows": None if options.max_rows is None else choose_rows(options.max_rows),
        "strategy": strategy.name,
        "strategy_options": options_of(strategy),
        "metric": problem.metric.recorded,
        "task": problem.task,
        "augment": choose_augment(options.augment).recorded,
        **vars(problem.roles),
        "categorical": problem.roles.categorical or None,
    }
    always: Sequence[str] = _OF_EVERY_SEARCH
    if problem.roles == Roles():
        resolved |= dict.fromkeys(_OF_A_SEARCH_WITH_ROLES)
    else:
        always = (*always, *_OF_A_SEARCH_WITH_ROLES)
    settings = _settings(options, always, resolved)
    if start:
        settings["earlier_context"] = start
    return settings


def comparison_settings(
    options: CompareOptions,
    problem: Problem,
    strategies: dict[str, Strategy],
) -> dict[str, Any]:
    resolved = {
        # The fingerprint of the data covers the task, and every role but `keep`.
        **dict.fromkeys(["task", *vars(problem.roles)]),
        "keep": problem.roles.keep or None,
        "seeds": list(dict.fromkeys(options.seeds)),
        "metric": problem.metric.recorded,
        "augment": choose_augment(options.augment).recorded,
        "strategies": {label: options_of(strategy) for label, strategy in strategies.items()},
    }
    return _settings(options, _OF_EVERY_COMPARISON, resolved)


def recorded_options(settings: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `search_settings`: arguments for `Options` that give the same settings."""
    # A role that is None would be filled in from the run that this one started from.
    options: dict[str, Any] = {"ignore": [], "keep": [], "categorical": [], **settings}
    options.pop("earlier_context", None)
    options["strategy"] = choose_strategy(options["strategy"], **options.pop("strategy_options"))
    options["augment"] = Augment(**options["augment"])
    if isinstance(options["max_rows"], dict):
        options["max_rows"] = AutoRows(**options["max_rows"])
    return options


def _settings(
    options: OptionSet,
    always: Sequence[str],
    resolved: dict[str, Any],
) -> dict[str, Any]:
    """`resolved` has the values that are not recorded in the form that the user gave."""
    values = vars(options) | resolved
    settings = {name: plain(values[name]) for name in always}
    for name, declared in options.declarations().items():
        if declared.is_setting and plain(values[name]) != plain(declared.default):
            settings[name] = plain(values[name])
    return settings
