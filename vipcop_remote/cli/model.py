"""The flags that choose a model."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from vipcop_remote.cli.flags import Config, ModelPath, backend_and_options, named_values
from vipcop_remote.options import MODEL_PANEL, Options
from vipcop_remote.options.config_file import ConfigFile

if TYPE_CHECKING:
    from vipcop_remote.runs.model import ModelRecord
    from vipcop_remote.scoring.connection import Connection

_option = functools.partial(Option, rich_help_panel=MODEL_PANEL)
_PACE = {"concurrency", "rate", "timeout"}
_ACCESS = {"token", "url", "insecure", "service_key"}


@dataclass(frozen=True)
class ModelChoice:
    """What the user typed about a model. `backend` is None if none was named."""

    backend: str | list[str] | None
    options: dict[str, Any]
    config: ConfigFile

    @property
    def is_chosen(self) -> bool:
        """Whether the user asked for a model that may not be a run's own."""
        return bool(self.backend or self.options.keys() - _PACE)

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
    insecure: Annotated[bool, _option("--insecure", help="Allow a token over plain HTTP.")] = False,
    config: Config = None,
) -> ModelChoice:
    options = named_values(
        option,
        model_path=model_path,
        concurrency=concurrency,
        rate=rate,
        timeout=timeout,
        insecure=insecure,
    )
    named = backend[0] if backend and len(backend) == 1 else backend
    return ModelChoice(named or None, options, ConfigFile.read(config))
