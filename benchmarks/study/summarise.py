"""Print the study's tables as Markdown, and draw its figures.

python -m benchmarks.study.summarise RESULTS [--figures docs/figures]
"""

import argparse
import json
from pathlib import Path

import pandas as pd

from benchmarks.study import figures, paper
from benchmarks.study.run import METHODS, SEARCHES, SETTINGS
from benchmarks.study.statistics import improvement, permutation_p

SCORES = {"raw": "likeliest class", "delivered": "calibrated"}


def read_results(folder: Path) -> pd.DataFrame:
    return pd.DataFrame([json.loads(path.read_text()) for path in sorted(folder.glob("[!.]*.json"))])


def by_table(results: pd.DataFrame, score: str) -> pd.DataFrame:
    """Means over seeds, for the seeds that every method has finished."""
    results = results[results["method"].isin(METHODS)]
    cells = results.pivot_table(score, ["setting", "table", "seed"], "method")
    methods = [method for method in METHODS if method in cells]
    finished = cells.dropna(subset=[method for method in methods if method != "boosting"])
    return finished.groupby(["setting", "table"]).mean()[methods]


def by_setting(scores: pd.DataFrame) -> pd.DataFrame:
    grouped = scores.groupby("setting")
    means = grouped.mean().loc[[setting for setting in SETTINGS if setting in grouped.groups]]
    return means.rename(index=lambda setting: f"{setting} ({len(grouped.groups[setting])})")


def markdown(title: str, table: pd.DataFrame, form: str = "{:.3f}", best: bool = False) -> str:
    """With `best`, each row's highest score among the methods that use a context is bold."""
    header = "| | " + " | ".join(table.columns) + " |"
    lines = [f"{title}\n", header, "|---|" + "--:|" * table.shape[1]]
    for name, row in table.iterrows():
        cells = {method: formatted(value, form) for method, value in row.items()}
        if best:
            winner = row.drop("boosting", errors="ignore").idxmax()
            cells[winner] = f"**{cells[winner]}**"
        lines.append(f"| {name} | " + " | ".join(cells.values()) + " |")
    return "\n".join(lines) + "\n"


def formatted(value: float | str, form: str) -> str:
    if pd.isna(value):
        return ""
    return value if isinstance(value, str) else form.format(value)


def with_mean(scores: pd.DataFrame) -> pd.DataFrame:
    by_name = scores.sort_index(key=lambda names: names.str.lower())
    return pd.concat([by_name, scores.mean().to_frame("mean").T])


def duels(scores: pd.DataFrame, own: str) -> pd.DataFrame:
    """Percent improvement and the one-sided p-value, for each setting and rival."""
    rivals = [name for name in scores if name not in (own, "boosting")]
    rows = {}
    for setting in SETTINGS:
        part = scores[scores.index.get_level_values("setting") == setting]
        if len(part):
            rows[setting] = [duel(part[own], part[name]) for name in rivals]
    return pd.DataFrame(rows, index=rivals).T


def duel(own: pd.Series, rival: pd.Series) -> str:
    return f"{improvement(own, rival):+.1f}% ({permutation_p(own, rival, 'greater'):.2g})"


def beside_the_paper(scores: pd.DataFrame) -> pd.DataFrame:
    """The paper's own method and baselines, on the tables that both studies have."""
    theirs = paper.table_3().rename(columns={"vipcop": "paper:645"})
    tables = scores.index.intersection(theirs.index)
    methods = theirs.columns.intersection(scores.columns)
    theirs = with_mean(theirs.loc[tables, methods])
    ours = with_mean(scores.loc[tables, methods])
    return theirs.map("{:.3f}".format) + " / " + ours.map("{:.3f}".format)


def report(model: str, results: pd.DataFrame, folder: Path | None) -> None:
    raw = by_table(results, "raw")
    print(f"## {model}, seeds {sorted(map(int, set(results['seed'])))}\n")
    for score, meaning in SCORES.items():
        means = by_setting(by_table(results, score))
        print(markdown(f"Balanced accuracy by setting, {meaning}", means, best=True))
    title = "Balanced accuracy by table, original, likeliest class"
    print(markdown(title, with_mean(raw.loc["original"]), best=True))
    for own in raw.columns.intersection(SEARCHES):
        print(markdown(f"Improvement of {own}, with p", duels(raw, own)))
    if results["junk"].notna().any():
        junk = by_table(results.dropna(subset="junk"), "junk")
        print(markdown("Junk among the rows or columns chosen", by_setting(junk), "{:.0%}"))
    print(markdown("The paper's Table 3 (TabPFN v1) / ours", beside_the_paper(raw.loc["original"])))
    original = results[results["setting"] == "original"]
    first = original[original["seed"] == original["seed"].min()]
    first = first.groupby("method")[["calls", "raw"]].mean()
    curves = first[first.index.str.contains(":")].sort_values(["raw"])
    shown = {
        "calls": curves["calls"].map("{:.0f}".format),
        "likeliest class": curves["raw"].map("{:.3f}".format),
    }
    print(markdown("By budget, original, first seed", pd.DataFrame(shown).T))
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        figures.draw(raw.drop(columns="boosting", errors="ignore"), original, folder / f"{model}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--figures", type=Path, help="a folder for one picture for each model")
    args = parser.parse_args()
    for model, results in read_results(args.results).groupby("model"):
        report(model, results, args.figures)


if __name__ == "__main__":
    main()
