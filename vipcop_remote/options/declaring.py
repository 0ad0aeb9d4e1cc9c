"""How an option is declared, and the signatures and docstrings that follow from that."""

import difflib
import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ParamSpec, Protocol, Self, TypeVar, cast

from vipcop_remote.errors import InputError, whole_number

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

OPTIONS_GO_HERE = "**options"  # a line of a docstring that `with_option_docs` replaces
DOC_WIDTH = 96


class UnknownOption(InputError, TypeError):
    """A keyword that is no option. It is a TypeError too, as Python's own would be."""


@dataclass(frozen=True)
class Flag:
    """How an option is typed on the command line.

    Args:
        type: Such as `int` or `list[str]`. By default, the type of the option's default.
        help: By default, the option's own description.
        name: By default, the option's own name.
        metavar: What stands for the value in `--help`.
        panel: The heading that it is listed under in `--help`.
    """

    type: Any = None
    help: str | None = None
    name: str | None = None
    metavar: str | None = None
    panel: str | None = None


@dataclass(frozen=True)
class Declaration:
    """All that is known about one option. See `option`."""

    default: Any
    description: str
    least: int | None
    flag: Flag | None
    in_file: bool
    in_estimators: bool
    is_setting: bool


def option(
    default: Any,
    description: str,
    *,
    least: int | None = None,
    flag: Flag | None = Flag(),
    in_file: bool = True,
    in_estimators: bool = True,
    is_setting: bool = True,
) -> Any:
    """Declare an option, as a field of an `OptionSet`.

    Args:
        default: Its value where the user gives none.
        description: For docstrings and `--help`.
        least: If given, the value must be a whole number of at least this.
        flag: Its form on the command line. None if the commands have none, or build it themselves.
        in_file: Whether a TOML file may set it.
        in_estimators: Whether it is a parameter of `ContextClassifier` and `ContextRegressor`.
        is_setting: Whether another value makes another run. Unless it is at its default, it is
            then recorded in the run folder as JSON, and `vipcop resume` reads it back.
    """
    declaration = Declaration(default, description, least, flag, in_file, in_estimators, is_setting)
    return field(default=default, metadata={"declaration": declaration})


@dataclass(frozen=True, kw_only=True)
class OptionSet:
    """A frozen dataclass whose fields are all declared with `option`."""

    def __post_init__(self) -> None:
        for name, declared in self.declarations().items():
            value = getattr(self, name)
            is_unset = value is None and declared.default is None
            if declared.least is not None and not is_unset:
                whole_number(name, value, declared.least)

    @classmethod
    def declarations(cls) -> dict[str, Declaration]:
        return {each.name: each.metadata["declaration"] for each in fields(cls)}

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Like the constructor, with a helpful error for a misspelled name."""
        require_known(keywords, list(cls.declarations()))
        return cls(**keywords)

    @classmethod
    def parameters(cls) -> list[inspect.Parameter]:
        """Each option as a keyword-only parameter."""
        kind = inspect.Parameter.KEYWORD_ONLY
        return [inspect.Parameter(each.name, kind, default=each.default, annotation=each.type) for each in fields(cls)]


def require_known(keywords: Mapping[str, Any], known: list[str]) -> None:
    for name in keywords:
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {near[0]!r}?" if near else f"Choose from {', '.join(known)}."
            raise UnknownOption(f"There is no option {name!r}. {hint}")


def with_option_docs(docstring: str | None, declarations: Mapping[str, Declaration]) -> str:
    """The docstring, with an entry for each option in place of its line `**options`."""
    entries = [
        textwrap.fill(
            f"{name}: {declared.description}",
            DOC_WIDTH,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
        )
        for name, declared in declarations.items()
    ]
    lines = inspect.cleandoc(docstring or "").splitlines()
    listing = "\n".join(entries)
    return "\n".join(listing if line.strip() == OPTIONS_GO_HERE else line for line in lines)


class TableFunction(Protocol[P, T_co]):
    """For type checkers and editors: a function of a table, its labels and some options."""

    def __call__(self, X: Any, y: Any, *args: P.args, **kwargs: P.kwargs) -> T_co: ...


def takes_options(
    option_set: Callable[P, OptionSet],
) -> Callable[[Callable[..., T]], TableFunction[P, T]]:
    """Make a function `(X, y, **options)` list these options in its signature and docstring."""
    declared = cast(type[OptionSet], option_set)

    def decorate(function: Callable[..., T]) -> TableFunction[P, T]:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        listed = signature.replace(parameters=[*own, *declared.parameters()])
        function.__signature__ = listed  # type: ignore[attr-defined]
        function.__doc__ = with_option_docs(function.__doc__, declared.declarations())
        return cast(TableFunction[P, T], function)

    return decorate
