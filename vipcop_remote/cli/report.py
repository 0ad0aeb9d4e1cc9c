"""`vipcop report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from vipcop_remote.cli import options as shared
from vipcop_remote.cli.console import say


def report(
    run: shared.Run,
    share: Annotated[bool, Option("--share", help="Leave out all rows of the table.")] = False,
    out: Annotated[Path | None, Option(help="The page. By default report.html, or share.html, in the folder.")] = None,
    json: shared.Json = False,
) -> None:
    """Print the report of a run or a comparison, and write it as one HTML page. No model is called."""
    from vipcop_remote.cli.overwriting import require_harmless
    from vipcop_remote.data.io.writing import standard_output
    from vipcop_remote.report.comparison import describe_findings
    from vipcop_remote.report.page import comparison_page, run_page, write_page
    from vipcop_remote.report.text import as_json, describe
    from vipcop_remote.runs.findings import Findings
    from vipcop_remote.runs.folder import read
    from vipcop_remote.runs.manifest import REPORT
    from vipcop_remote.runs.records import read_record, to_json
    from vipcop_remote.workflows.compare.folder import FINDINGS

    if (run / FINDINGS).exists():
        findings = read_record(run / FINDINGS, Findings)
        page, fields, words = comparison_page(findings), vars(findings), describe_findings(findings, None)
    else:
        saved = read(run)
        summary = saved.summary
        page, fields, words = run_page(summary, share=share), as_json(saved, run), describe(summary, None)
    path = out or run / ("share.html" if share else REPORT)
    require_harmless(path, run, is_page=True)
    write_page(path, page)
    with standard_output() as file:
        print(to_json(fields).decode() if json else words, file=file)
    say(f"Wrote {path}")
