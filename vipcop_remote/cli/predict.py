"""`vipcop predict`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Option

from vipcop_remote.cli import options as shared
from vipcop_remote.cli.console import say
from vipcop_remote.cli.model import Model, with_model
from vipcop_remote.errors import InputError


@with_model
def predict(
    model: Model,
    run: shared.Run,
    table: shared.Table,
    out: Annotated[Path | None, Option(help="A CSV, TSV or Parquet file. By default, CSV on standard output.")] = None,
    dry_run: shared.DryRun = False,
    calls: shared.Calls = None,
    seconds: shared.Seconds = None,
    tokens: shared.Tokens = None,
) -> None:
    """Predict a table's rows with a run's context: a label, and a probability for each class."""
    import pandas as pd

    from vipcop_remote import Budget, Result
    from vipcop_remote.data.files import for_spreadsheets, read_table, replacing, write_table
    from vipcop_remote.runs.folder import read

    saved, budget = read(run), Budget(calls, seconds, tokens)
    result = Result(
        saved,
        run,
        saved.summary.model.reconnect(saved.summary.run_id, model.backend, **model.options),
        bool(model.backend or model.options.keys() - {"concurrency", "rate", "timeout"}),
    )
    rows = read_table(table)
    if dry_run:
        print(result.dry_run(rows))
        return
    if out and out.exists() and out.samefile(table):
        raise InputError(f"--out would overwrite the table {table}.")
    with replacing(out) if out else nullcontext() as scratch:
        columns = {"prediction": result.predict(rows, budget=budget)}
        if result.classes is not None:
            names = (f"probability_{label}" for label in result.classes)
            columns |= zip(names, result.predict_proba(rows).T, strict=True)
        if scratch:
            write_table(pd.DataFrame(columns), scratch)
        else:
            for_spreadsheets(pd.DataFrame(columns)).to_csv(sys.stdout, index=False)
    where = f", and wrote {out}" if out else ""
    say(f"Predicted {len(rows):,} rows with {result.model_name} in {result.prediction_calls:,} calls{where}.")
