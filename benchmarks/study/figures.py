"""One picture: the critical-difference diagram, anytime curves, and quality against time."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from benchmarks.study.statistics import critical_difference, mean_ranks

BLUE = "#2563c9"
ORANGE = "#c2571a"
GREEN = "#2b8a3e"
GREY = "#5a6675"


def draw(scores: pd.DataFrame, original: pd.DataFrame, path: Path) -> None:
    """`scores` has a row for each setting and table. `original` is that setting's results."""
    figure = Figure(figsize=(10, 7), layout="constrained")
    panels = figure.subplot_mosaic("AA;BC", height_ratios=[2, 3])
    # A table's settings are not independent, so each table counts once, by its mean ranks.
    _ranks(panels["A"], scores.rank(axis="columns").groupby("table").mean())
    cells = original.pivot_table(["raw", "calls", "seconds"], ["table", "seed"], "method").dropna()
    means = cells.mean().unstack(0)
    _anytime(panels["B"], means)
    _frontier(panels["C"], means[means.index.isin([*scores.columns, "boosting"])])
    for axes in (panels["B"], panels["C"]):
        axes.set(xscale="log", ylabel="balanced accuracy, likeliest class")
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.15)
    figure.savefig(path, dpi=90)


def _ranks(axes: Axes, scores: pd.DataFrame) -> None:
    ranks = mean_ranks(scores)
    count = len(ranks)
    reach = critical_difference(count, len(scores))
    for at, (method, rank) in enumerate(ranks.items()):
        left = at < count / 2
        depth = 1.6 + (at if left else count - 1 - at)
        edge = 0.8 if left else count + 0.2
        axes.plot([rank, rank, edge], [0, depth, depth], color=GREY, linewidth=0.8)
        axes.text(edge, depth, f" {method} ({rank:.1f}) ", ha="right" if left else "left", va="center")
    ends = ranks.groupby([ranks[ranks <= rank + reach].max() for rank in ranks]).min()
    for at, (last, first) in enumerate(ends.items()):
        axes.plot([first, last], [0.3 + 0.3 * at] * 2, color=BLUE, linewidth=3)
    axes.set(xlim=(-0.8, count + 1.8), ylim=(count / 2 + 1.2, 0), xticks=range(1, count + 1), yticks=[])
    axes.set_title(
        f"Mean rank over {len(scores)} tables. A bar joins methods within the critical difference, {reach:.1f}."
    )
    axes.xaxis.tick_top()
    axes.spines[["left", "right", "bottom"]].set_visible(False)
    axes.spines["top"].set_bounds(1, count)


def _anytime(axes: Axes, means: pd.DataFrame) -> None:
    for name, colour in (("guided", BLUE), ("vipcop", ORANGE), ("paper", GREEN)):
        curve = means[means.index.str.startswith(name)].sort_values("calls")
        axes.plot(curve["calls"], curve["raw"], "o-", color=colour, label=name)
    for name, style in (("balanced", "--"), ("random", ":")):
        axes.axhline(means.loc[name, "raw"], color=GREY, linestyle=style, label=name)
    axes.set(title="Quality against calls", xlabel="calls")
    axes.legend(frameon=False, loc="center left")


def _frontier(axes: Axes, means: pd.DataFrame) -> None:
    means = means.sort_values("seconds")
    best = means[means["raw"] >= means["raw"].cummax()]
    axes.step(best["seconds"], best["raw"], where="post", color=BLUE, linewidth=1)
    axes.scatter(means["seconds"], means["raw"], color=GREY, s=14)
    for at, (method, row) in enumerate(means.iterrows()):
        axes.annotate(
            method, (row["seconds"], row["raw"]), xytext=(4, -9 if at % 2 else 4), textcoords="offset points", size=8
        )
    axes.set(title="Quality against time", xlabel="seconds, the model's included")
