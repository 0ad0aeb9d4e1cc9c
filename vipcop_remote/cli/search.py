"""`vipcop optimize` and `vipcop resume`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from vipcop_remote.cli import options as shared
from vipcop_remote.cli.console import EXIT_CODES, progress_bar, say
from vipcop_remote.cli.model import Model, with_model
from vipcop_remote.cli.options import named_values, with_options
from vipcop_remote.errors import RunFolderError

if TYPE_CHECKING:
    from vipcop_remote.job import Options


@with_model
def optimize(
    model: Model,
    table: shared.Table,
    target: shared.Target,
    max_rows: shared.MaxRows = 1000,
    max_columns: shared.MaxColumns = 100,
    strategy: Annotated[
        str, Option(help="guided, vipcop, random, balanced, ensemble, full, kmeans or tree.")
    ] = "guided",
    strategy_option: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Such as rounds=16.")] = None,
    metric: shared.Metric = None,
    task: shared.Task = None,
    augment: shared.Augment = None,
    seed: Annotated[int, Option(help="One seed gives one result.")] = 0,
    out: Annotated[Path | None, Option(help="The run folder. By default, one under ./runs.")] = None,
    dry_run: shared.DryRun = False,
    json: shared.Json = False,
    search_backend: shared.SearchBackend = None,
    calls: shared.Calls = None,
    seconds: shared.Seconds = None,
    tokens: shared.Tokens = None,
) -> None:
    """Search a table for its best context. With no budget given, it makes at most 32 calls."""
    from vipcop_remote import Budget, connect
    from vipcop_remote.job import Options
    from vipcop_remote.runs.setup import Source
    from vipcop_remote.search.registry import choose_strategy

    scout, scout_options = with_options(search_backend)
    options = Options(
        backend=connect(model.backend or "builtin", **model.options),
        max_rows=max_rows,
        max_columns=max_columns,
        strategy=choose_strategy(strategy, **named_values(strategy_option)),
        metric=metric,
        task=task,  # type: ignore[arg-type]
        budget=Budget(calls, seconds, tokens),
        run_dir=out,
        seed=seed,
        augment=augment,
        search_backend=connect(scout, **scout_options) if scout else None,
        source=Source(str(table.absolute()), target),
        runs_under=Path("runs"),
    )
    _run(options, dry_run, json)


@with_model
def resume(
    model: Model,
    run: shared.Run,
    table: Annotated[Path | None, Option(help="The training table, if it has moved.")] = None,
    json: shared.Json = False,
    search_backend: shared.SearchBackend = None,
    calls: shared.Calls = None,
    seconds: shared.Seconds = None,
    tokens: shared.Tokens = None,
) -> None:
    """Carry on a run without paying for any answer twice. A budget given here replaces the run's total."""
    from vipcop_remote import Augment
    from vipcop_remote.job import Options
    from vipcop_remote.runs.setup import read_setup
    from vipcop_remote.search.registry import choose_strategy

    setup = read_setup(run)
    if setup.source is None:
        raise RunFolderError(f"{run} was started from Python. Resume it by making the same optimize() call again.")
    settings: dict[str, Any] = dict(setup.settings)
    settings["strategy"] = choose_strategy(settings["strategy"], **settings.pop("strategy_options"))
    settings["augment"] = Augment(**settings["augment"])
    scout, scout_options = with_options(search_backend)
    options = Options(
        search_backend=setup.search_model and setup.search_model.reconnect(setup.run_id, scout, **scout_options),
        backend=setup.model.reconnect(setup.run_id, model.backend, **model.options),
        budget=replace(setup.budget, **named_values(None, calls=calls, seconds=seconds, tokens=tokens)),
        run_dir=run,
        source=replace(setup.source, path=str(table.absolute())) if table else setup.source,
        **settings,
    )
    _run(options, dry_run=False, json=json)


def _run(options: "Options", dry_run: bool, json: bool) -> None:
    from vipcop_remote.data.files import read_labelled
    from vipcop_remote.job import Job
    from vipcop_remote.report.text import as_json
    from vipcop_remote.runs.records import to_json
    from vipcop_remote.threads import blocking

    assert options.source is not None
    with progress_bar() as show:
        job = Job(*read_labelled(Path(options.source.path), options.source.target), replace(options, on_progress=show))
        outcome: Any = blocking(job.quote)() if dry_run else blocking(job.run)()
    if dry_run:
        print(to_json({"rows": [], **vars(outcome), "stop_reason": "dry_run"}).decode() if json else outcome)
        return
    print(to_json(as_json(outcome.summary, outcome.run_dir)).decode() if json else outcome)
    if code := EXIT_CODES.get(outcome.stop_reason):
        if json and outcome.summary.stop_detail:
            say(outcome.summary.stop_detail)
        say(f"The best context so far is saved. To carry on: vipcop resume {shlex.quote(str(outcome.run_dir))}")
        raise typer.Exit(code)
