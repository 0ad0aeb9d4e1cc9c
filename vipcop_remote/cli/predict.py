"""`vipcop predict`, `vipcop evaluate` and `vipcop export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from vipcop_remote.cli import flags
from vipcop_remote.cli.console import say
from vipcop_remote.cli.flags import budget_flags, reading_flags
from vipcop_remote.cli.groups import with_groups
from vipcop_remote.cli.model import ModelChoice, model_flags
from vipcop_remote.cli.prices import price_flags

if TYPE_CHECKING:
    from vipcop_remote import Budget, Price, Result
    from vipcop_remote.data.io.reading import Reading


def _load(run: Path, model: ModelChoice, budget: "Budget") -> "Result":
    from vipcop_remote import Result
    from vipcop_remote.runs.folder import read

    saved = read(run)
    connection = model.reconnect(saved.summary.model, saved.summary.run_id, budget=budget)
    return Result(saved, run, connection, any_model=model.is_chosen)


@with_groups(prices=price_flags, caps=budget_flags, model=model_flags, reading=reading_flags)
def predict(
    *,
    run: flags.Run,
    table: flags.Table,
    out: Annotated[
        Path | None,
        Option(help="A CSV, TSV, Parquet or .xlsx file. By default, CSV on standard output."),
    ] = None,
    id: Annotated[
        str | None,
        Option(metavar="COLUMN", help="A column to copy to the output. By default, the run's id."),
    ] = None,
    quantiles: Annotated[
        list[str] | None,
        Option(metavar="LEVELS", help="For regression, also write these quantiles, such as 0.1,0.5,0.9."),
    ] = None,
    dry_run: flags.DryRun = False,
    prices: "Price | None",
    caps: dict[str, Any],
    model: ModelChoice,
    reading: "Reading",
) -> None:
    """Predict a table's rows with a run's context: a label, and a probability for each class."""
    from vipcop_remote import Budget
    from vipcop_remote.cli.batches import open_batches
    from vipcop_remote.cli.overwriting import require_harmless
    from vipcop_remote.report.words import counted
    from vipcop_remote.workflows.intervals import parsed_levels
    from vipcop_remote.workflows.quotes import quoted

    levels = parsed_levels(",".join(quantiles)) if quantiles else None
    budget = Budget(**caps)
    result = _load(run, model, budget)
    if out:
        require_harmless(out, run, table)
    with open_batches(result, table, reading, id, levels) as batches:
        if dry_run:
            print(quoted(batches.estimate_cost(), prices))
            return
        written = batches.write(out, budget)
    rows = counted(written.predicted, "row")
    calls = counted(result.prediction_calls, "call")
    where = f", and wrote {out}" if out else ""
    say(f"Predicted {rows} with {result.model_name} in {calls}{where}.")
    if written.empty:
        say(f"Empty rows, which got empty output rows: {written.empty:,}.")


@with_groups(prices=price_flags, caps=budget_flags, model=model_flags, reading=reading_flags)
def evaluate(
    *,
    run: flags.Run,
    table: flags.Table,
    target: Annotated[
        str | None,
        Option(help="The column of labels. By default, the run's."),
    ] = None,
    metric: Annotated[str | None, Option(help="By default, the run's.")] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Also score each subgroup of this column. Repeat it for more."),
    ] = None,
    dry_run: flags.DryRun = False,
    json: flags.Json = False,
    prices: "Price | None",
    caps: dict[str, Any],
    model: ModelChoice,
    reading: "Reading",
) -> None:
    """Score a run's context on newly labelled rows, and name the columns that have drifted."""
    from vipcop_remote import Budget
    from vipcop_remote.cli.new_files import read_to_evaluate
    from vipcop_remote.runs.records import to_json

    result = _load(run, model, Budget(**caps))
    rows, labels = read_to_evaluate(result, table, target, reading)
    outcome: object
    if dry_run:
        outcome = result.dry_run(rows, labels, metric=metric, prices=prices)
    else:
        outcome = result.evaluate(rows, labels, metric=metric, by=by)
    print(to_json(outcome).decode() if json else outcome)


@with_groups(model=model_flags)
def export(
    *,
    run: flags.Run,
    out: Annotated[Path, Option(metavar="FOLDER", help="A new or empty folder.", show_default=False)],
    model: ModelChoice,
) -> None:
    """Write a run as a folder with a script, which predicts without this toolkit."""
    from vipcop_remote import Budget

    _load(run, model, Budget()).export(out)
    say(f"Exported to {out}. It holds the chosen rows, and its README.txt says how to predict.")
