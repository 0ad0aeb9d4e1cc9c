"""Options that several commands take together, declared once."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def with_options(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Give a command each group's parameters. The group's result goes to the command's parameter of that name."""

    def decorate(command: Command) -> Command:
        added = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            made = {name: groups[name](**{each: arguments.pop(each) for each in own}) for name, own in added.items()}
            command(**made, **arguments)

        own = [each for name, each in inspect.signature(command).parameters.items() if name not in groups]
        every = [*own, *(each for group in added.values() for each in group.values())]
        run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in every}
        return run

    return decorate
