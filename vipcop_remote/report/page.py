"""Reports as self-contained HTML pages, with no script and nothing to fetch."""

import html
import math
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from vipcop_remote.data.io.writing import replacing
from vipcop_remote.report import comparison, rivals, subgroups, text, words
from vipcop_remote.report.differences import difference_facts
from vipcop_remote.report.sharing import shareable, without_cells
from vipcop_remote.runs.findings import Findings
from vipcop_remote.runs.summary import Summary


@dataclass(frozen=True)
class Axis:
    """A chart's axis. It maps values to positions from 0 to 100, and has round ticks."""

    low: float
    high: float

    @classmethod
    def around(cls, values: list[float]) -> "Axis":
        low = min(values)
        high = max(values)
        padding = 0.08 * (high - low) or 0.01 * abs(high) or 1
        return cls(low - padding, high + padding)

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def ticks(self) -> list[float]:
        rough = (self.high - self.low) / 4
        power = 10 ** math.floor(math.log10(rough))
        step = next(each * power for each in (1, 2, 5, 10) if each * power >= rough)
        first = math.ceil(self.low / step)
        last = math.floor(self.high / step)
        return [at * step for at in range(first, last + 1)]


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("vipcop_remote.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"Axis": Axis, "text": text, "words": words, "comparison": comparison}
    environment.globals["difference_facts"] = difference_facts
    environment.globals |= {"rivals": rivals, "subgroups": subgroups}
    return environment


def run_page(summary: Summary, *, share: bool = False) -> str:
    """The version to `share` leaves out the rows' contents."""
    template = _templates().get_template("run.html")
    return template.render(summary=shareable(summary) if share else summary)


def comparison_page(findings: Findings) -> str:
    """It holds no cell of the table, so it can be shared as it is."""
    notes = without_cells(findings.notes, [findings.target, *findings.columns])
    template = _templates().get_template("comparison.html")
    return template.render(findings=replace(findings, notes=notes))


def write_page(path: Path, page: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def framed(page: str) -> str:
    """For a notebook: a frame keeps the page's style and the notebook's apart."""
    style = "width:100%;height:720px;border:0"
    source = html.escape(page)
    return f'<iframe sandbox title="vipcop report" style="{style}" srcdoc="{source}"></iframe>'
