"""Print the study's tables as Markdown, and draw its figures.

python -m benchmarks.study.summarise RESULTS [--figures docs/figures]
"""

import argparse
import json
from pathlib import Path

import pandas as pd

from benchmarks.study import figures, paper
from benchmarks.study.run import METHODS, SETTINGS
from benchmarks.study.statistics import improvement, permutation_p

SCORES = {"raw": "likeliest class", "delivered": "calibrated"}


def read_results(folder: Path) -> pd.DataFrame:
    return pd.DataFrame([json.loads(path.read_text()) for path in sorted(folder.glob("[!.]*.json"))])


def by_table(results: pd.DataFrame, score: str) -> pd.DataFrame:
    """Means over seeds, for the seeds that every method has finished."""
    cells = results[results["method"].isin(METHODS)].pivot_table(score, ["setting", "table", "seed"], "method")
    methods = [method for method in METHODS if method in cells]
    finished = cells.dropna(subset=[method for method in methods if method != "boosting"])
    return finished.groupby(["setting", "table"]).mean()[methods]


def by_setting(scores: pd.DataFrame) -> pd.DataFrame:
    grouped = scores.groupby("setting")
    means = grouped.mean().loc[[setting for setting in SETTINGS if setting in grouped.groups]]
    return means.rename(index=lambda setting: f"{setting} ({len(grouped.groups[setting])})")


def markdown(title: str, table: pd.DataFrame, form: str = "{:.3f}", best: bool = False) -> str:
    """With `best`, the highest score in each row among the methods that use a context is bold."""
    lines = [f"{title}\n", "| | " + " | ".join(table.columns) + " |", "|---|" + "--:|" * table.shape[1]]
    for name, row in table.iterrows():
        top = row.drop("boosting", errors="ignore").idxmax() if best else None
        cells = {
            method: "" if pd.isna(each) else each if isinstance(each, str) else form.format(each)
            for method, each in row.items()
        }
        lines.append(
            f"| {name} | " + " | ".join(f"**{cell}**" if at == top else cell for at, cell in cells.items()) + " |"
        )
    return "\n".join(lines) + "\n"


def with_mean(scores: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([scores.sort_index(key=lambda names: names.str.lower()), scores.mean().to_frame("mean").T])


def duels(scores: pd.DataFrame, own: str) -> pd.DataFrame:
    """Percent improvement and the one-sided p-value, for each setting and rival."""
    rivals = [name for name in scores if name not in (own, "boosting")]
    rows = {
        setting: [
            f"{improvement(part[own], part[name]):+.1f}% ({permutation_p(part[own], part[name], 'greater'):.2g})"
            for name in rivals
        ]
        for setting in SETTINGS
        if len(part := scores[scores.index.get_level_values("setting") == setting])
    }
    return pd.DataFrame(rows, index=rivals).T


def beside_the_paper(scores: pd.DataFrame) -> pd.DataFrame:
    theirs, ours = paper.table_3().drop(columns="group"), scores.rename(columns={"vipcop:645": "vipcop"})
    common = ours.index.intersection(theirs.index)
    theirs, ours = with_mean(theirs.loc[common]), with_mean(ours.loc[common, theirs.columns])
    return theirs.map("{:.3f}".format) + " / " + ours.map("{:.3f}".format)


def report(model: str, results: pd.DataFrame, folder: Path | None) -> None:
    raw = by_table(results, "raw")
    print(f"## {model}, seeds {sorted(map(int, set(results['seed'])))}\n")
    for score, meaning in SCORES.items():
        print(markdown(f"Balanced accuracy by setting, {meaning}", by_setting(by_table(results, score)), best=True))
    print(markdown("Balanced accuracy by table, original, likeliest class", with_mean(raw.loc["original"]), best=True))
    for own in raw.columns.intersection(["guided:32", "vipcop:645"]):
        print(markdown(f"Improvement of {own}, with p", duels(raw, own)))
    if results["junk"].notna().any():
        junk = by_table(results.dropna(subset="junk"), "junk")
        print(markdown("Junk among the rows or columns chosen", by_setting(junk), "{:.0%}"))
    print(markdown("The paper's Table 3 (TabPFN v1) / ours", beside_the_paper(raw.loc["original"])))
    original = results[results["setting"] == "original"]
    first = original[original["seed"] == original["seed"].min()].groupby("method")[["calls", "raw"]].mean()
    curves = first[first.index.str.contains(":")].sort_values(["raw"])
    shown = {"calls": curves["calls"].map("{:.0f}".format), "likeliest class": curves["raw"].map("{:.3f}".format)}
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
