"""Groups of flags that several commands take, and the flags that follow from `options`."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_origin

from typer import Option

from vipcop_remote.options.declaring import Declaration, Flag, OptionSet

Command = Callable[..., None]


def with_groups(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Replace each named parameter of a command with the flags of a group.

    A group is a function whose parameters are flags. The command gets what that function returns.
    """
    flags_by_group = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            results = {}
            for name, flags in flags_by_group.items():
                results[name] = groups[name](**{flag: arguments.pop(flag) for flag in flags})
            command(**results, **arguments)

        parameters: list[inspect.Parameter] = []
        for name, parameter in inspect.signature(command).parameters.items():
            parameters += flags_by_group[name].values() if name in groups else [parameter]
        _set_parameters(run, parameters)
        return run

    return decorate


def declared_flags(option_set: type[OptionSet]) -> Callable[..., dict[str, Any]]:
    """A group with each of these options that has a flag. It returns their values by option."""
    option_names = {}
    parameters = []
    for name, declared in option_set.declarations().items():
        if declared.flag:
            flag_name = declared.flag.name or name
            option_names[flag_name] = name
            parameters.append(_parameter(flag_name, declared, declared.flag))

    def group(**flags: Any) -> dict[str, Any]:
        return {option_names[flag]: value for flag, value in flags.items()}

    _set_parameters(group, parameters)
    return group


def _parameter(name: str, declared: Declaration, flag: Flag) -> inspect.Parameter:
    kind = flag.type or type(declared.default)
    default = declared.default
    text = flag.help or declared.description
    if get_origin(kind) is list:
        default = default and list(default)
        text += " Repeat it for more."
    option = Option(help=text, metavar=flag.metavar, rich_help_panel=flag.panel)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=default, annotation=annotation)


def _set_parameters(function: Callable[..., Any], parameters: list[inspect.Parameter]) -> None:
    """Typer reads a command's flags from these two attributes."""
    keywords = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in parameters]
    function.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    function.__annotations__ = {each.name: each.annotation for each in parameters}
