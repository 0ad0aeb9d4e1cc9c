"""`vipcop compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from vipcop_remote.cli import flags
from vipcop_remote.cli.console import EXIT_CODES, progress, say
from vipcop_remote.cli.flags import backend_and_options, budget_flags, reading_flags
from vipcop_remote.cli.groups import declared_flags, with_groups
from vipcop_remote.cli.model import ModelChoice
from vipcop_remote.cli.prices import price_flags
from vipcop_remote.errors import InputError
from vipcop_remote.options import CompareOptions
from vipcop_remote.options.config_file import ConfigFile

if TYPE_CHECKING:
    from vipcop_remote import Price
    from vipcop_remote.data.io.reading import Reading
    from vipcop_remote.scoring.connection import Connection

_WITH_CHECKPOINTS = ("tabpfn", "tabicl")


@with_groups(given=declared_flags(CompareOptions), prices=price_flags, caps=budget_flags, reading=reading_flags)
def compare(
    *,
    table: flags.Table,
    target: flags.Target,
    given: dict[str, Any],
    dry_run: flags.DryRun = False,
    json: flags.Json = False,
    model_path: flags.ModelPath = None,
    config: flags.Config = None,
    prices: "Price | None",
    caps: dict[str, Any],
    reading: "Reading",
) -> None:
    """Compare models and strategies on the same splits. By default, each search gets 32 calls."""
    from vipcop_remote import Budget
    from vipcop_remote.core.threads import blocking
    from vipcop_remote.report.comparison import describe_findings
    from vipcop_remote.runs.records import to_json
    from vipcop_remote.runs.source import Source
    from vipcop_remote.workflows.compare.run import ComparisonRun

    source = Source.of(table, target, reading, given["validation"])
    given["backends"] = _connections(given["backends"], model_path, ConfigFile.read(config))
    with progress() as show:
        labelled, given["validation"] = source.read(given["id"], given["time"], given["group"])
        options = CompareOptions(budget=Budget(**caps), prices=prices, on_progress=show, **given)
        comparison = ComparisonRun(*labelled, options, flags.RUNS_FOLDER)
        if dry_run:
            estimates = blocking(comparison.estimate_cost)()
        else:
            findings = blocking(comparison.run)()

    if dry_run:
        calls = sum(estimate.calls for estimate in estimates)
        fields = {"calls": calls, "stop_reason": "dry_run", "models": estimates}
        print(to_json(fields).decode() if json else "\n\n".join(map(str, estimates)))
        return
    fields = {**vars(findings), "run_dir": str(comparison.folder)}
    print(to_json(fields).decode() if json else describe_findings(findings, comparison.folder))
    if findings.stop_reason in EXIT_CODES:
        say("The comparison is incomplete. Run the same command again to carry on.")
        raise typer.Exit(EXIT_CODES[findings.stop_reason])


def _connections(
    backends: list[str],
    model_path: Path | None,
    config: ConfigFile,
) -> list["Connection"]:
    named = [backend_and_options(text) for text in backends]
    if model_path:
        takers = [options for name, options in named if name in _WITH_CHECKPOINTS]
        if len(takers) != 1:
            rule = "--model-path needs exactly one tabpfn or tabicl backend."
            raise InputError(f"{rule} Else write 'tabpfn,model_path=FILE'.")
        takers[0].setdefault("model_path", model_path)
    return [ModelChoice(name, options, config).connect() for name, options in named]
