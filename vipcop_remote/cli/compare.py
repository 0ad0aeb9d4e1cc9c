"""`vipcop compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from vipcop_remote.cli import options as shared
from vipcop_remote.cli.console import EXIT_CODES, progress, say
from vipcop_remote.cli.groups import with_options
from vipcop_remote.cli.model import Model
from vipcop_remote.cli.options import backend_and_options, named_values
from vipcop_remote.cli.table import reading_options, role_options
from vipcop_remote.core.config_file import ConfigFile
from vipcop_remote.errors import InputError

if TYPE_CHECKING:
    from vipcop_remote.data.io.reading import Reading

_MONEY = "Monthly cost"


@with_options(roles=role_options, reading=reading_options)
def compare(
    roles: dict[str, Any],
    reading: "Reading",
    table: shared.Table,
    target: shared.Target,
    backend: Annotated[
        list[str] | None,
        Option(help="A model to compare; repeat it. Its own options follow after commas: 'tabpfn,n_estimators=2'."),
    ] = None,
    strategy: Annotated[
        list[str] | None, Option(help="Repeat it. By default guided. random and balanced are added.")
    ] = None,
    max_rows: shared.MaxRows = 1000,
    max_columns: shared.MaxColumns = 100,
    metric: shared.Metric = None,
    task: shared.Task = None,
    validation: shared.Validation = None,
    seed: Annotated[list[int] | None, Option(help="Repeat it for several splits. By default 0.")] = None,
    draws: Annotated[int, Option(help="Random contexts to average.")] = 15,
    augment: shared.Augment = None,
    noise: Annotated[str | None, Option(help="Spoil the training data: S1, S2, F1, F2 or F.")] = None,
    largest: Annotated[bool, Option(help="Also try the largest context for the same price.")] = True,
    boosting: Annotated[bool, Option(help="Also fit gradient boosting on the whole table.")] = True,
    out: Annotated[Path | None, Option(help="The folder. The same command again resumes it.")] = None,
    dry_run: shared.DryRun = False,
    json: shared.Json = False,
    model_path: shared.ModelPath = None,
    config: shared.Config = None,
    calls: shared.Calls = None,
    seconds: shared.Seconds = None,
    tokens: shared.Tokens = None,
    monthly_rows: Annotated[int | None, Option(help="Rows to predict each month.", rich_help_panel=_MONEY)] = None,
    batch_rows: Annotated[int | None, Option(help="How many arrive at a time.", rich_help_panel=_MONEY)] = None,
    price_per_call: Annotated[float, Option(help="For every remote model.", rich_help_panel=_MONEY)] = 0,
    price_per_million_tokens: Annotated[float, Option(help="For every remote model.", rich_help_panel=_MONEY)] = 0,
) -> None:
    """Compare models and strategies on the same splits. With no budget given, each search gets 32 calls."""
    from vipcop_remote import Budget, Price
    from vipcop_remote.core.threads import blocking
    from vipcop_remote.runs.records import to_json
    from vipcop_remote.runs.source import Source
    from vipcop_remote.workflows.compare.options import CompareOptions
    from vipcop_remote.workflows.compare.run import Comparing

    priced = price_per_call or price_per_million_tokens
    source = Source.of(table, target, reading, validation)
    connections = _connections(backend or ["builtin"], model_path, ConfigFile.read(config))
    with progress() as show:
        labelled, given = source.read(roles["id"], roles["time"], roles["group"])
        design = CompareOptions(
            backends=connections,
            strategies=strategy or ["guided"],
            seeds=seed or [0],
            max_rows=max_rows,
            max_columns=max_columns,
            metric=metric,
            task=task,  # type: ignore[arg-type]
            budget=Budget(calls, seconds, tokens),
            run_dir=out,
            augment=augment,
            noise=noise,
            draws=draws,
            largest=largest,
            boosting=boosting,
            prices=Price(price_per_call, price_per_million_tokens) if priced else None,
            monthly_rows=monthly_rows,
            batch_rows=batch_rows,
            on_progress=show,
            validation=given,
            runs_under=Path("runs"),
            **roles,
        )
        comparing = Comparing(*labelled, design)
        outcome: Any = blocking(comparing.quotes)() if dry_run else blocking(comparing.run)()
    if dry_run:
        total = {"calls": sum(quote.calls for quote in outcome), "stop_reason": "dry_run", "models": outcome}
        print(to_json(total).decode() if json else "\n\n".join(map(str, outcome)))
        return
    print(to_json({**vars(outcome.findings), "run_dir": str(outcome.run_dir)}).decode() if json else outcome)
    if code := EXIT_CODES.get(outcome.findings.stop_reason):
        say("The comparison is incomplete. Run the same command again to carry on.")
        raise typer.Exit(code)


def _connections(backends: list[str], model_path: Path | None, team: ConfigFile) -> list[Any]:
    named = [backend_and_options(text) for text in backends]
    local = [name for name, _ in named if name in ("tabpfn", "tabicl")]
    if model_path and len(local) != 1:
        raise InputError(
            "--model-path needs exactly one tabpfn or tabicl backend. Else write 'tabpfn,model_path=FILE'."
        )
    return [
        Model(name, named_values(None, model_path=model_path if name in local else None) | own, team).connect()
        for name, own in named
    ]
