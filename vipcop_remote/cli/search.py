"""`vipcop optimize` and `vipcop resume`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from vipcop_remote.cli import options as shared
from vipcop_remote.cli.console import EXIT_CODES, progress, say
from vipcop_remote.cli.groups import with_options
from vipcop_remote.cli.model import Model, model_options
from vipcop_remote.cli.options import named_values
from vipcop_remote.cli.table import reading_options, role_options
from vipcop_remote.errors import InputError, RunFolderError

if TYPE_CHECKING:
    from vipcop_remote.data.io.reading import Reading
    from vipcop_remote.data.roles import Name
    from vipcop_remote.options import Options


@with_options(model=model_options, roles=role_options, reading=reading_options)
def optimize(
    model: Model,
    roles: dict[str, Any],
    reading: "Reading",
    table: shared.Table,
    target: shared.Target,
    max_rows: Annotated[
        str, Option(metavar="N|auto", help="Rows in the context. auto finds the cheapest size that is about as good.")
    ] = "1000",
    tolerance: Annotated[float | None, Option(help="What auto may give up. By default 0.01.")] = None,
    max_columns: shared.MaxColumns = 100,
    strategy: Annotated[
        str, Option(help="guided, routed, vipcop, random, balanced, ensemble, full, kmeans or tree.")
    ] = "guided",
    strategy_option: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Such as contexts=8.")] = None,
    metric: shared.Metric = None,
    task: shared.Task = None,
    validation: shared.Validation = None,
    start_from: Annotated[Path | None, Option(help="An earlier run, to start from and to compare with.")] = None,
    augment: shared.Augment = None,
    seed: Annotated[int, Option(help="One seed gives one result.")] = 0,
    out: Annotated[Path | None, Option(help="The run folder. By default, one under ./runs.")] = None,
    dry_run: shared.DryRun = False,
    json: shared.Json = False,
    search_backend: shared.SearchBackend = None,
    search_calls: Annotated[int, Option(help="The most calls to --search-backend.", rich_help_panel=shared.MODEL)] = 32,
    calls: shared.Calls = None,
    seconds: shared.Seconds = None,
    tokens: shared.Tokens = None,
) -> None:
    """Search a table for its best context. With no budget given, it makes at most 32 calls."""
    from vipcop_remote import AutoRows, Budget
    from vipcop_remote.options import Options
    from vipcop_remote.runs.source import Source
    from vipcop_remote.strategies.registry import choose_strategy

    if not (max_rows == "auto" or (max_rows.isdecimal() and tolerance is None)):
        raise InputError(f"--max-rows must be a whole number or auto, and --tolerance needs auto. It is {max_rows!r}.")
    options = Options(
        backend=model.connect(),
        max_rows=AutoRows(**named_values(None, tolerance=tolerance)) if max_rows == "auto" else int(max_rows),
        max_columns=max_columns,
        strategy=choose_strategy(strategy, **named_values(strategy_option)),
        metric=metric,
        task=task,  # type: ignore[arg-type]
        budget=Budget(calls, seconds, tokens),
        run_dir=out,
        seed=seed,
        augment=augment,
        search_backend=model.other(search_backend).connect() if search_backend else None,
        search_calls=search_calls,
        source=Source.of(table, target, reading, validation, start_from),
        runs_under=Path("runs"),
        **roles,
    )
    _run(options, dry_run, json)


@with_options(model=model_options)
def resume(
    model: Model,
    run: shared.Run,
    table: Annotated[Path | None, Option(help="The training table, if it has moved or was piped.")] = None,
    validation: Annotated[Path | None, Option(help="The validation table, if it has moved.")] = None,
    json: shared.Json = False,
    search_backend: shared.SearchBackend = None,
    calls: shared.Calls = None,
    seconds: shared.Seconds = None,
    tokens: shared.Tokens = None,
) -> None:
    """Carry on a run without paying for any answer twice. A budget given here replaces the run's total."""
    from vipcop_remote import Augment, AutoRows
    from vipcop_remote.data.io.reading import STANDARD_INPUT
    from vipcop_remote.options import Options
    from vipcop_remote.runs.manifest import read_manifest
    from vipcop_remote.strategies.registry import choose_strategy

    setup = read_manifest(run)
    if (was := setup.source) is None:
        raise RunFolderError(f"{run} was started from Python. Resume it by making the same optimize() call again.")
    if was.path == STANDARD_INPUT and not table:
        raise InputError(f"The table of {run} came from standard input. Give it again, with --table FILE or --table -.")
    settings: dict[str, Any] = {name: each for name, each in setup.settings.items() if name != "earlier_context"}
    settings = {"ignore": [], "keep": [], "categorical": [], **settings}  # else --start-from would fill them in
    settings["strategy"] = choose_strategy(settings["strategy"], **settings.pop("strategy_options"))
    settings["augment"] = Augment(**settings["augment"])
    if isinstance(settings["max_rows"], dict):
        settings["max_rows"] = AutoRows(**settings["max_rows"])
    options = Options(
        search_backend=setup.search_model and model.other(search_backend).reconnect(setup.search_model, setup.run_id),
        backend=model.reconnect(setup.model, setup.run_id),
        budget=replace(setup.budget, **named_values(None, calls=calls, seconds=seconds, tokens=tokens)),
        run_dir=run,
        source=was.of(table or was.path, was.target, was.reading, validation or was.validation, was.start_from),
        **settings,
    )
    _run(options, dry_run=False, json=json)


def _id_column(options: "Options") -> "Name | None":
    """The id column, which may be the earlier run's. The reader must know it before the search does."""
    from vipcop_remote.runs.folder import read_summary

    if options.id is None and options.source and options.source.start_from:
        return read_summary(Path(options.source.start_from).expanduser()).roles.id
    return options.id


def _run(options: "Options", dry_run: bool, json: bool) -> None:
    from vipcop_remote.core.threads import blocking
    from vipcop_remote.report.text import as_json
    from vipcop_remote.runs.records import to_json
    from vipcop_remote.workflows.optimize import Job

    source = options.source
    assert source is not None
    with progress() as show:
        table, validation = source.read(_id_column(options), options.time, options.group)
        job = Job(*table, replace(options, on_progress=show, validation=validation, start_from=source.start_from))
        del table, validation  # the job has its own typed copy
        outcome: Any = blocking(job.quote)() if dry_run else blocking(job.run)()
    if dry_run:
        print(to_json({"rows": [], **vars(outcome), "stop_reason": "dry_run"}).decode() if json else outcome)
        return
    print(to_json(as_json(outcome.saved, outcome.run_dir)).decode() if json else outcome)
    if code := EXIT_CODES.get(outcome.stop_reason):
        if json and outcome.summary.stop_detail:
            say(outcome.summary.stop_detail)
        say(f"The best context so far is saved. To carry on: vipcop resume {shlex.quote(str(outcome.run_dir))}")
        raise typer.Exit(code)
