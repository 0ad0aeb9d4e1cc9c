"""Options that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from vipcop_remote.core.config_file import ConfigFile
from vipcop_remote.errors import InputError

MODEL, _BUDGET = "Model", "Budget (hard caps)"


def _take_defaults(context: Context, path: Path | None) -> Path | None:
    """Only a new search takes its options from the file. A saved run keeps its own model and budget."""
    if context.command.name in ("optimize", "compare"):
        defaults, lists = (
            ConfigFile.read(path).defaults,
            {each.name for each in context.command.params if each.multiple},
        )
        if context.command.name == "compare" and defaults.get("max_rows") == "auto":
            del defaults["max_rows"]  # a comparison holds the size fixed
        context.default_map = {
            name: [value] if name in lists and not isinstance(value, list) else value
            for name, value in defaults.items()
        }
    return path


Config = Annotated[
    Path | None,
    Option(envvar="VIPCOP_CONFIG", is_eager=True, callback=_take_defaults, help="A TOML file of options and backends."),
]
Validation = Annotated[Path | None, Option(help="A file of your own validation rows, with the same columns.")]
Run = Annotated[Path, Argument(help="A run folder.", show_default=False)]
Table = Annotated[
    Path,
    Argument(
        help="A CSV, TSV, Parquet, Feather, JSON Lines or Excel file, or - for standard input.", show_default=False
    ),
]
Target = Annotated[str, Option(help="The column to predict.", show_default=False)]
MaxRows = Annotated[int, Option(help="Rows in the context.")]
MaxColumns = Annotated[int, Option(help="Columns in the context, at most.")]
Metric = Annotated[
    str | None,
    Option(
        help="roc_auc (the default), average_precision, balanced_accuracy, accuracy, log_loss; rmse, mae; "
        "or a scikit-learn scoring name, such as f1_macro or r2."
    ),
]
Task = Annotated[str | None, Option(help="classification or regression, if the labels leave it open.")]
Augment = Annotated[str | None, Option(help="Add made candidates: rows, columns or both.")]
SearchBackend = Annotated[
    str | None,
    Option(help="A cheaper model for the first rounds. Its options follow after commas.", rich_help_panel=MODEL),
]
ModelPath = Annotated[Path | None, Option(help="A checkpoint file for tabpfn or tabicl.", rich_help_panel=MODEL)]
Calls = Annotated[int | None, Option(help="Calls in all, retries included.", rich_help_panel=_BUDGET)]
Seconds = Annotated[float | None, Option(help="Seconds in all.", rich_help_panel=_BUDGET)]
Tokens = Annotated[int | None, Option(help="Vendor tokens in all.", rich_help_panel=_BUDGET)]
DryRun = Annotated[bool, Option("--dry-run", help="Say what it would cost and send, and do nothing.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def named_values(pairs: list[str] | None, **given: Any) -> dict[str, Any]:
    """NAME=VALUE pairs, each value as JSON or else as text, and those of `given` that were set."""
    values = {name: value for name, value in given.items() if value is not None and value is not False}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals or name == "backend":
            raise InputError("An option is written NAME=VALUE, such as n_estimators=4.")
        try:
            values[name] = json.loads(text)
        except ValueError:
            values[name] = text
    return values


def backend_and_options(backend: str | None) -> tuple[str | None, dict[str, Any]]:
    """A backend and its own options, from text such as "tabpfn,n_estimators=2"."""
    name, *pairs = (backend or "").split(",")
    return name or None, named_values(pairs)
