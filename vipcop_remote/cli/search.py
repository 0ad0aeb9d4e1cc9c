"""`vipcop optimize` and `vipcop resume`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from vipcop_remote.cli import flags
from vipcop_remote.cli.console import EXIT_CODES, progress, say
from vipcop_remote.cli.flags import budget_flags, named_values, reading_flags
from vipcop_remote.cli.groups import declared_flags, with_groups
from vipcop_remote.cli.model import ModelChoice, model_flags
from vipcop_remote.cli.prices import price_flags
from vipcop_remote.core.credentials import lacks_query
from vipcop_remote.errors import InputError, RunFolderError, shell_quoted
from vipcop_remote.options import MODEL_PANEL, Options

if TYPE_CHECKING:
    from vipcop_remote import AutoRows, Price
    from vipcop_remote.data.io.reading import Reading
    from vipcop_remote.data.roles import Name
    from vipcop_remote.runs.source import Source
    from vipcop_remote.runs.summary import Summary


@with_groups(
    given=declared_flags(Options),
    prices=price_flags,
    model=model_flags,
    caps=budget_flags,
    reading=reading_flags,
)
def optimize(
    *,
    table: flags.Table,
    target: flags.Target,
    given: dict[str, Any],
    strategy_option: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="An option of the strategy, such as contexts=8."),
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(help="What --max-rows auto may give up. By default 0.01."),
    ] = None,
    dry_run: flags.DryRun = False,
    json: flags.Json = False,
    prices: "Price | None",
    model: ModelChoice,
    caps: dict[str, Any],
    reading: "Reading",
) -> None:
    """Search a table for its best context. With no budget, 32 calls, or more if they must be small."""
    from vipcop_remote import Budget
    from vipcop_remote.runs.source import Source
    from vipcop_remote.strategies.registry import choose_strategy

    source = Source.of(table, target, reading, given.pop("validation"), given.pop("start_from"))
    given["max_rows"] = _parse_max_rows(given["max_rows"], tolerance)
    given["strategy"] = choose_strategy(given["strategy"], **named_values(strategy_option))
    proxy = given["search_backend"]
    given["search_backend"] = model.other(proxy).connect() if proxy else None
    options = Options(backend=model.connect(), budget=Budget(**caps), **given)
    _search(options, source, dry_run, json, prices)


@with_groups(model=model_flags, caps=budget_flags)
def resume(
    *,
    run: flags.Run,
    table: Annotated[
        Path | None,
        Option(help="The training table, if it has moved or was piped."),
    ] = None,
    validation: Annotated[
        Path | None,
        Option(help="The validation table, if it has moved."),
    ] = None,
    json: flags.Json = False,
    model: ModelChoice,
    search_backend: Annotated[
        str | None,
        Option(help="The run's search backend, if it must be named.", rich_help_panel=MODEL_PANEL),
    ] = None,
    caps: dict[str, Any],
) -> None:
    """Carry on a run without paying for any answer twice. A budget given here is the new total."""
    from vipcop_remote.data.io.reading import STANDARD_INPUT
    from vipcop_remote.runs.manifest import read_manifest
    from vipcop_remote.runs.settings import recorded_options
    from vipcop_remote.runs.source import Source

    manifest = read_manifest(run)
    recorded = manifest.source
    if recorded is None:
        advice = "Resume it by making the same optimize() call again."
        raise RunFolderError(f"{run} was started from Python. {advice}")
    if recorded.path == STANDARD_INPUT and not table:
        advice = "Give it again, with --table FILE or --table -."
        raise InputError(f"The table of {run} came from standard input. {advice}")
    source = Source.of(
        table or recorded.path,
        recorded.target,
        recorded.reading,
        validation or recorded.validation,
        recorded.start_from,
    )
    given = recorded_options(manifest.settings)
    if manifest.search_model:
        proxy = model.other(search_backend)
        given["search_backend"] = proxy.reconnect(manifest.search_model, manifest.run_id)
    given["backend"] = model.reconnect(manifest.model, manifest.run_id)
    if caps or not manifest.has_default_budget:
        given["budget"] = replace(manifest.budget, **caps)
    given["run_dir"] = run
    _search(Options.from_keywords(given), source, dry_run=False, json=json)


def _parse_max_rows(text: str | None, tolerance: float | None) -> "int | AutoRows | None":
    from vipcop_remote import AutoRows

    if text is None and tolerance is None:
        return None
    if text is None:
        raise InputError("--tolerance needs --max-rows auto.")
    if text == "auto":
        return AutoRows(**named_values(None, tolerance=tolerance))
    if not text.isdecimal() or tolerance is not None:
        rule = "--max-rows must be a whole number or auto, and --tolerance needs auto."
        raise InputError(f"{rule} It is {text!r}.")
    return int(text)


def _id_column(options: Options, source: "Source") -> "Name | None":
    """The id column, which may be the earlier run's. The file reader needs to know it."""
    from vipcop_remote.runs.folder import read_summary

    if options.id is None and source.start_from:
        return read_summary(Path(source.start_from).expanduser()).roles.id
    return options.id


def _search(
    options: Options,
    source: "Source",
    dry_run: bool,
    json: bool,
    prices: "Price | None" = None,
) -> None:
    from vipcop_remote.core.threads import blocking
    from vipcop_remote.report.text import as_json, describe
    from vipcop_remote.runs.records import to_json
    from vipcop_remote.workflows.optimize import SearchRun
    from vipcop_remote.workflows.quotes import quoted

    with progress() as show:
        table, validation = source.read(_id_column(options, source), options.time, options.group)
        options = replace(options, validation=validation, start_from=source.start_from)
        search = SearchRun(*table, replace(options, on_progress=show), flags.RUNS_FOLDER, source)
        del table, validation, options  # the search has its own typed copy
        if dry_run:
            (estimate,) = blocking(search.estimate_cost)()
        else:
            saved = blocking(search.run)()

    if dry_run:
        estimate = quoted(estimate, prices)
        fields = {"rows": [], **vars(estimate), "stop_reason": "dry_run"}
        print(to_json(fields).decode() if json else estimate)
        return
    summary = saved.summary
    folder = search.folder
    print(to_json(as_json(saved, folder)).decode() if json else describe(summary, folder))
    if summary.stop_reason in EXIT_CODES:
        if json and summary.stop_detail:
            say(summary.stop_detail)
        say(f"The best context so far is saved. To carry on: {_resume_command(summary, folder)}")
        raise typer.Exit(EXIT_CODES[summary.stop_reason])


def _resume_command(summary: "Summary", folder: Path | None) -> str:
    """A URL's query may hold a key, so the folder lacks it, and it must be typed again."""
    command = f"vipcop resume {shell_quoted(str(folder))}"
    models = {"--backend": summary.model, "--search-backend": summary.search_model}
    for flag, model in models.items():
        if model and model.recipe and lacks_query(model.recipe["backend"]):
            command += f" {flag} URL_WITH_ITS_KEY"
    return command
