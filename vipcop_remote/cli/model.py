"""The flags that choose a model."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from vipcop_remote.cli.flags import Config, ModelPath, backend_and_options, named_values
from vipcop_remote.errors import InputError
from vipcop_remote.options import MODEL_PANEL, Options
from vipcop_remote.options.config_file import ConfigFile, with_variables

if TYPE_CHECKING:
    from vipcop_remote.runs.model import ModelRecord
    from vipcop_remote.scoring.connection import Connection

_option = functools.partial(Option, rich_help_panel=MODEL_PANEL)
_PACE = {"concurrency", "rate", "timeout", "limits"}
_ACCESS = {"token", "url", "insecure", "service_key", "headers"}


@dataclass(frozen=True, repr=False)  # its options may hold secrets
class ModelChoice:
    """What the user typed about a model. `backend` is None if none was named."""

    backend: str | list[str] | None
    options: dict[str, Any]
    config: ConfigFile

    @property
    def is_chosen(self) -> bool:
        """Whether the user asked for a model that may not be a run's own."""
        return bool(self.backend or self.options.keys() - _PACE - {"headers"})

    def other(self, text: str | None) -> "ModelChoice":
        """A second model, from text such as "tabpfn,n_estimators=2"."""
        return ModelChoice(*backend_and_options(text), self.config)

    def connect(self, **more: Any) -> "Connection":
        from vipcop_remote.scoring.connection import connect

        backend, options = self.config.resolve(self.backend or Options.backend)
        return connect(backend, **options | self.options | more)

    def reconnect(self, record: "ModelRecord", run_id: str, **more: Any) -> "Connection":
        """A run's own model, unless another was named. The file may hold its token and its pace."""
        backend, options = self.config.resolve(self.backend or self.config.name_of(record.recipe))
        if not self.backend:
            options = {name: value for name, value in options.items() if name in _PACE | _ACCESS}
        return record.reconnect(run_id, backend, **options | self.options | more)


def model_flags(
    backend: Annotated[
        list[str] | None,
        _option(
            help="builtin, tabpfn, tabicl, priorlabs, sap-rpt, kumo, a URL or a name in --config. "
            "Repeat it for replicas."
        ),
    ] = None,
    model_path: ModelPath = None,
    option: Annotated[
        list[str] | None,
        _option(metavar="NAME=VALUE", help="A backend option, such as version=v3."),
    ] = None,
    concurrency: Annotated[int | None, _option(help="Calls in flight at once.")] = None,
    rate: Annotated[str | None, _option(help="Calls allowed, such as '60/min, 1000/hour'.")] = None,
    timeout: Annotated[float | None, _option(help="Seconds that one request may take.")] = None,
    limits: Annotated[
        str | None,
        _option(help="The most that one call takes, such as 'queries=128,bytes=300kB,rows=2048'."),
    ] = None,
    http_header: Annotated[
        list[str] | None,
        _option(
            metavar="'NAME: VALUE'",
            help="Sent with each request, and never stored. ${KEY} is read from the environment.",
        ),
    ] = None,
    insecure: Annotated[bool, _option("--insecure", help="Allow a token over plain HTTP.")] = False,
    config: Config = None,
) -> ModelChoice:
    options = named_values(
        option,
        model_path=model_path,
        concurrency=concurrency,
        rate=rate,
        timeout=timeout,
        limits=limits,
        headers=_headers(http_header),
        insecure=insecure,
    )
    named = backend[0] if backend and len(backend) == 1 else backend
    return ModelChoice(named or None, options, ConfigFile.read(config))


def _headers(lines: list[str] | None) -> dict[str, str] | None:
    headers = {}
    for line in lines or ():
        name, colon, value = line.partition(":")
        if not colon:  # the line is not shown, since it may be a key alone
            raise InputError("A header is written 'NAME: VALUE', such as 'X-Api-Key: ${MY_KEY}'.")
        headers[name.strip()] = value.strip()
    return with_variables(headers) or None
