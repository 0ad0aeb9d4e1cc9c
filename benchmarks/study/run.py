"""Measure every method on every table, in every setting that applies. Run it again to resume.

    python -m benchmarks.study.run RESULTS --folder TABLES
    python -m benchmarks.study.run RESULTS --openml 1461 151

A method is STRATEGY[:CALLS], or boosting. `paper` is the paper's own method, which regresses one
score a call. `vipcop` is the same search on the score of each query.

Several processes can share one results folder: each result is a file of its own.
"""

import argparse
import asyncio
import json
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import fetch_openml

from benchmarks.tables import Splits, is_regression, make_splits, model, read, table_paths
from vipcop_remote import Budget, Full, Strategy, Vipcop
from vipcop_remote.data.io.writing import replacing
from vipcop_remote.options import CompareOptions
from vipcop_remote.scoring.budget import Ledger
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.session import open_backend, open_session
from vipcop_remote.search import verdicts
from vipcop_remote.strategies.registry import choose_strategy
from vipcop_remote.workflows.compare.aggregate import Aggregator
from vipcop_remote.workflows.compare.boosting import boosted_answers
from vipcop_remote.workflows.compare.planning import plan_trials, prepare_tables

SEARCHES = ["guided:32", "vipcop:128", "paper:645"]
BASELINES = ["random", "ensemble", "full", "kmeans", "tree", "balanced", "boosting"]
METHODS = SEARCHES + BASELINES
SETTINGS = {
    "original": {},
    "Saug": {"augment": "rows"},
    "Faug": {"augment": "columns"},
    **{kind: {"noise": kind} for kind in ("S1", "S2", "F1", "F2", "F")},
}
FULL_ROWS = 5000  # bounds the time of `full` on a local model

# The study compares across tables, and has no use for intervals within one.
verdicts.RESAMPLES = 2


def applies(setting: str, splits: Splits) -> bool:
    """As in the paper: row noise and projections for narrow tables, column noise for wide ones."""
    rows, columns = splits.x.shape
    if setting in ("original", "Saug"):
        return setting == "original" or rows < 50_000
    return (columns > 100) == (setting in ("F1", "F2", "F"))


def strategy_named(name: str) -> Strategy:
    if name == "paper":
        return Vipcop(one_score=True)
    if name == "full":
        return Full(FULL_ROWS)
    return choose_strategy(name)


async def measure(design: CompareOptions, tables: dict, connection, method: str) -> dict:
    """One method, alone, so that its time is its own. Scores are on the test rows."""
    name, _, calls = method.partition(":")
    ((seed, data),) = tables.items()
    problem = data.problem
    began = time.perf_counter()
    if name == "boosting":
        answer = boosted_answers(problem, problem.validation, problem.holdout, seed)
        value = problem.metric(problem.y[problem.holdout], answer)
        return {"raw": value, "delivered": value, "calls": 0, "seconds": time.perf_counter() - began}
    strategy = strategy_named(name)
    design = CompareOptions(**{**vars(design), "strategies": [strategy]})
    with closing(Journal()) as journal:
        async with (
            open_backend(connection, problem.task) as backend,
            open_session(connection, backend, journal, Budget(), dry=True) as session,
        ):
            cells = [
                cell
                for cell in await plan_trials(design, tables, [session])
                if cell.label in (strategy.name, "whole table")
            ]
            budget = Budget(int(calls) if calls else None)
            for cell in cells:
                await cell.run(session, journal, budget, Ledger(Budget(), ""), bool)
                if cell.failure:
                    raise cell.failure
    (entry,) = Aggregator(cells[0].split.judge, cells, []).entries([None], {})
    junk = entry.junk_columns if entry.junk_rows is None else entry.junk_rows
    made = np.mean(cells[0].plan.rows >= problem.original_rows)
    per_draw = {
        "calls": entry.calls / len(cells),
        "seconds": (time.perf_counter() - began) / len(cells),
    }
    return {"raw": entry.raw_value, "delivered": entry.value, **per_draw, "junk": junk, "made": made}


def from_openml(number: int):
    data = fetch_openml(data_id=number, as_frame=True)
    return data.data, data.target


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--folder", type=Path, help="Parquet or CSV tables")
    parser.add_argument("--openml", nargs="+", type=int, default=[], help="data set ids")
    parser.add_argument("--only", nargs="+", help="table names")
    parser.add_argument("--model", default="builtin", help=model.__doc__)
    parser.add_argument("--methods", nargs="+", default=METHODS, help="STRATEGY[:CALLS], or boosting")
    parser.add_argument("--settings", nargs="+", default=list(SETTINGS), choices=SETTINGS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    sources = {path.stem: partial(read, path) for path in table_paths(args.folder, args.only)} if args.folder else {}
    sources |= {f"openml-{number}": partial(from_openml, number) for number in args.openml}
    connection = model(args.model)
    model_name = Path(args.model).stem
    for seed in args.seeds:
        for table, load in sources.items():
            frame, labels = load()
            if is_regression(labels):
                continue
            splits = make_splits(frame, labels, seed)
            for setting in filter(partial(applies, splits=splits), args.settings):
                design = CompareOptions(
                    metric="balanced_accuracy",
                    seeds=[seed],
                    validation=(splits.x_val, splits.y_val),
                    test=(splits.x_test, splits.y_test),
                    largest=False,
                    **SETTINGS[setting],
                )
                tables = None
                for method in args.methods:
                    key = {"model": model_name, "table": table, "setting": setting, "seed": seed, "method": method}
                    path = args.results / ("-".join(map(str, key.values())).replace(":", "") + ".json")
                    if path.exists() or (method == "boosting" and "augment" in SETTINGS[setting]):
                        continue  # boosting never sees synthetic data, so its result stands
                    tables = tables or prepare_tables(design, splits.x, splits.y)
                    record = json.dumps(key | await measure(design, tables, connection, method))
                    with replacing(path) as scratch:
                        scratch.write_text(record)
                    print(record, flush=True)


if __name__ == "__main__":
    asyncio.run(main())
