"""The options that choose a model, declared once for every command that takes one."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from typer import Option

from vipcop_remote.cli.options import MODEL, ModelPath, named_values

_option = functools.partial(Option, rich_help_panel=MODEL)


class Model(NamedTuple):
    """Arguments for `connect`. `backend` is None if none was named."""

    backend: str | list[str] | None
    options: dict[str, Any]


def _model(
    backend: Annotated[
        list[str] | None,
        _option(help="builtin, tabpfn, tabicl, priorlabs, or a URL. Repeat it for replicas of one model."),
    ] = None,
    model_path: ModelPath = None,
    option: Annotated[
        list[str] | None, _option(metavar="NAME=VALUE", help="A backend option, such as version=v3.")
    ] = None,
    concurrency: Annotated[int | None, _option(help="Calls in flight at once.")] = None,
    rate: Annotated[str | None, _option(help="Calls allowed, such as '60/min, 1000/hour'.")] = None,
    timeout: Annotated[float | None, _option(help="Seconds that one request may take.")] = None,
    insecure: Annotated[
        bool, Option("--insecure", help="Allow a token over plain HTTP.", rich_help_panel=MODEL)
    ] = False,
) -> Model:
    options = named_values(
        option, model_path=model_path, concurrency=concurrency, rate=rate, timeout=timeout, insecure=insecure
    )
    return Model(backend[0] if backend and len(backend) == 1 else backend or None, options)


def with_model(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these options in place of its first parameter, a `Model`."""
    added = inspect.signature(_model).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        command(_model(**{name: arguments.pop(name) for name in added}), **arguments)

    _, *own = inspect.signature(command).parameters.values()
    run.__signature__ = inspect.Signature([*own, *added.values()])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *added.values())}
    return run
