"""`vipcop report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from vipcop_remote.cli import flags
from vipcop_remote.cli.console import say

SHARED_REPORT = "share.html"


def report(
    run: flags.Run,
    share: Annotated[bool, Option("--share", help="Leave out all rows of the table.")] = False,
    out: Annotated[
        Path | None,
        Option(help="The page. By default report.html, or share.html, in the folder."),
    ] = None,
    json: flags.Json = False,
) -> None:
    """Print the report of a run or a comparison, and write its HTML page. No model is called."""
    from vipcop_remote.cli.overwriting import require_harmless
    from vipcop_remote.data.io.writing import standard_output
    from vipcop_remote.report.comparison import describe_findings
    from vipcop_remote.report.page import comparison_page, run_page, write_page
    from vipcop_remote.report.text import as_json, describe
    from vipcop_remote.runs.folder import read
    from vipcop_remote.runs.manifest import FINDINGS, REPORT
    from vipcop_remote.runs.records import to_json
    from vipcop_remote.workflows.saving import ComparisonStore

    if (run / FINDINGS).exists():
        findings = ComparisonStore(run).read()
        page = comparison_page(findings)
        fields = vars(findings)
        text = describe_findings(findings, None)
    else:
        saved = read(run)
        page = run_page(saved.summary, share=share)
        fields = as_json(saved, run)
        text = describe(saved.summary, None)
    path = out or run / (SHARED_REPORT if share else REPORT)
    require_harmless(path, run, is_page=True)
    write_page(path, page)
    with standard_output() as file:
        print(to_json(fields).decode() if json else text, file=file)
    say(f"Wrote {path}")
