"""`vipcop predict` and `vipcop evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from vipcop_remote.cli import options as shared
from vipcop_remote.cli.console import say
from vipcop_remote.cli.groups import with_options
from vipcop_remote.cli.model import Model, model_options
from vipcop_remote.cli.table import reading_options

if TYPE_CHECKING:
    from vipcop_remote import Budget, Result
    from vipcop_remote.data.io.reading import Reading


def _load(run: Path, model: Model, budget: "Budget") -> "Result":
    from vipcop_remote import Result
    from vipcop_remote.runs.folder import read

    saved = read(run)
    return Result(
        saved, run, model.reconnect(saved.summary.model, saved.summary.run_id, budget=budget), model.is_chosen
    )


@with_options(model=model_options, reading=reading_options)
def predict(
    model: Model,
    reading: "Reading",
    run: shared.Run,
    table: shared.Table,
    out: Annotated[
        Path | None, Option(help="A CSV, TSV, Parquet or .xlsx file. By default, CSV on standard output.")
    ] = None,
    id: Annotated[
        str | None, Option(metavar="COLUMN", help="A column to copy to the output. By default, the run's id.")
    ] = None,
    dry_run: shared.DryRun = False,
    calls: shared.Calls = None,
    seconds: shared.Seconds = None,
    tokens: shared.Tokens = None,
) -> None:
    """Predict a table's rows with a run's context: a label, and a probability for each class."""
    from vipcop_remote import Budget
    from vipcop_remote.cli.overwriting import require_harmless
    from vipcop_remote.report.words import counted
    from vipcop_remote.workflows.batches import open_batches

    budget = Budget(calls, seconds, tokens)
    result = _load(run, model, budget)
    if out:
        require_harmless(out, run, table)
    with open_batches(result, table, reading, id) as batches:
        if dry_run:
            print(batches.quote())
            return
        written = batches.write(out, budget)
    calls_made = counted(result.prediction_calls, "call")
    where = f", and wrote {out}" if out else ""
    say(f"Predicted {counted(written.predicted, 'row')} with {result.model_name} in {calls_made}{where}.")
    if written.empty:
        say(f"Empty rows, which got empty output rows: {written.empty:,}.")


@with_options(model=model_options, reading=reading_options)
def evaluate(
    model: Model,
    reading: "Reading",
    run: shared.Run,
    table: shared.Table,
    target: Annotated[str | None, Option(help="The column of labels. By default, the run's.")] = None,
    metric: Annotated[str | None, Option(help="By default, the run's.")] = None,
    dry_run: shared.DryRun = False,
    json: shared.Json = False,
    calls: shared.Calls = None,
    seconds: shared.Seconds = None,
    tokens: shared.Tokens = None,
) -> None:
    """Score a run's context on newly labelled rows."""
    from vipcop_remote import Budget
    from vipcop_remote.runs.records import to_json
    from vipcop_remote.workflows.new_files import read_to_evaluate

    result = _load(run, model, Budget(calls, seconds, tokens))
    rows, labels = read_to_evaluate(result, table, target, reading)
    outcome = (result.dry_run if dry_run else result.evaluate)(rows, labels, metric=metric)
    print(to_json(outcome).decode() if json else outcome)
