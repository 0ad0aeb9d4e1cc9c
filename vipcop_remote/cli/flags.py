"""Arguments and flags that several commands share, besides those declared in `options`."""

import functools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from vipcop_remote.errors import InputError
from vipcop_remote.options import MODEL_PANEL
from vipcop_remote.options.config_file import ConfigFile
from vipcop_remote.options.costs import checked_costs

if TYPE_CHECKING:
    from vipcop_remote.data.io.reading import Reading

RUNS_FOLDER = Path("runs")  # where a run is saved if --out is not given

_budget = functools.partial(Option, rich_help_panel="Budget (hard caps)")
_file = functools.partial(Option, rich_help_panel="Reading a file, where it is ambiguous")


def _take_defaults(context: Context, path: Path | None) -> Path | None:
    """Only a new run takes its options from the file. A saved one keeps its model and budget."""
    command = context.command
    if command.name not in ("optimize", "compare"):
        return path
    defaults = ConfigFile.read(path).defaults
    if command.name == "compare" and defaults.get("max_rows") == "auto":
        del defaults["max_rows"]  # a comparison holds the size fixed
    costs = checked_costs(defaults.pop("costs", None), metric=None) or {}
    defaults["cost"] = [f"{label}={cost}" for label, cost in costs.items()]
    repeatable = {flag.name for flag in command.params if flag.multiple}
    context.default_map = {
        name: [value] if name in repeatable and not isinstance(value, list) else value
        for name, value in defaults.items()
    }
    return path


Config = Annotated[
    Path | None,
    Option(
        envvar="VIPCOP_CONFIG",
        is_eager=True,
        callback=_take_defaults,
        help="A TOML file of options and backends.",
    ),
]
Run = Annotated[Path, Argument(help="A run folder.", show_default=False)]
Table = Annotated[
    Path,
    Argument(
        help="A CSV, TSV, Parquet, Feather, JSON Lines or Excel file, or - for standard input.",
        show_default=False,
    ),
]
Target = Annotated[str, Option(help="The column to predict.", show_default=False)]
ModelPath = Annotated[
    Path | None,
    Option(help="A checkpoint file for tabpfn or tabicl.", rich_help_panel=MODEL_PANEL),
]
Calls = Annotated[int | None, _budget(help="Calls in all, retries included.")]
Seconds = Annotated[float | None, _budget(help="Seconds in all.")]
Tokens = Annotated[int | None, _budget(help="Vendor tokens in all.")]
DryRun = Annotated[
    bool,
    Option("--dry-run", help="Say what it would cost and send, and do nothing."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def budget_flags(
    calls: Calls = None,
    seconds: Seconds = None,
    tokens: Tokens = None,
) -> dict[str, Any]:
    """The caps that were given, as arguments for `Budget`."""
    return named_values(None, calls=calls, seconds=seconds, tokens=tokens)


def reading_flags(
    encoding: Annotated[
        str | None,
        _file(help="Such as cp1250, if it is not UTF-8, UTF-16 or cp1252."),
    ] = None,
    sheet: Annotated[str | None, _file(help="The sheet of a workbook.")] = None,
    decimal: Annotated[str | None, _file(help="The decimal mark, ',' or '.'.")] = None,
    day_first: Annotated[
        bool | None,
        _file("--day-first/--month-first", help="How to read 01/02/2024.", show_default=False),
    ] = None,
    header: Annotated[
        bool | None,
        _file(
            "--header/--no-header",
            help="Without one, columns are named 0, 1 and so on.",
            show_default=False,
        ),
    ] = None,
) -> "Reading":
    from vipcop_remote.data.io.reading import Reading

    if decimal not in (None, ",", "."):
        raise InputError(f"--decimal must be ',' or '.', not {decimal!r}.")
    return Reading(encoding, sheet, decimal, day_first, header)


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
