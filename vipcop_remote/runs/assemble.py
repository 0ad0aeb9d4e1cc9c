"""From the end of a search to a result that stands without the training table."""

import numpy as np

from vipcop_remote.context import Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.runs.folder import Saved
from vipcop_remote.runs.highlights import highlights
from vipcop_remote.runs.setup import Setup
from vipcop_remote.runs.summary import Part, Predictor, Summary
from vipcop_remote.runtime.account import Spend
from vipcop_remote.search.base import Search
from vipcop_remote.search.driver import Finding


def assemble(
    search: Search, finding: Finding, setup: Setup, spend: Spend, search_spend: Spend | None, version: str | None
) -> Saved:
    problem, plan = search.problem, finding.plan
    rows = np.unique(plan.rows)
    columns = np.unique(np.concatenate([each.columns for each in (*plan.contexts, plan.router) if each]))
    pool, names = np.arange(problem.own_rows + problem.made_rows), [column.name for column in problem.columns]
    summary = Summary(
        run_id=setup.run_id,
        model=setup.model,
        model_version=version,
        search_model=setup.search_model,
        strategy=setup.settings["strategy"],
        task=problem.task,
        metric=problem.metric.name,
        greater_is_better=bool(problem.metric.greater_is_better),
        seed=setup.settings["seed"],
        target=problem.target,
        classes=None if problem.classes is None else problem.classes.tolist(),
        table_rows=problem.own_rows,
        table_columns=names[: problem.own_columns],
        made_rows=problem.made_rows,
        made_columns=names[problem.own_columns :],
        rows=rows.tolist(),
        predictor=_predictor(problem, finding, rows, columns),
        check=finding.check,
        trace=search.trace,
        highlights=highlights(problem, plan, columns),
        spend=spend,
        search_spend=search_spend,
        stop_reason=finding.reason,
        stop_detail=finding.detail,
        notes=_notes(search, rows),
    )
    return Saved(
        summary,
        problem.x[np.ix_(rows, columns)],
        problem.y[rows],
        np.where(np.isin(pool, problem.labelled), 0.0 if plan.row_values is None else plan.row_values[pool], np.nan),
        np.isin(pool, problem.train if plan.candidates is None else plan.candidates),
        np.zeros(len(names)) if plan.column_values is None else plan.column_values,
    )


def _predictor(problem: Problem, finding: Finding, rows: Ints, columns: Ints) -> Predictor:
    plan, made = finding.plan, columns[columns >= problem.own_columns] - problem.own_columns
    inputs, projection = columns[columns < problem.own_columns], None
    if problem.projection and len(made):
        inputs = np.union1d(inputs, problem.projection.sources)
        projection = problem.projection.only(made, inputs)
    return Predictor(
        inputs=[problem.columns[at] for at in inputs],
        projection=projection,
        columns=[problem.columns[at] for at in columns],
        parts=[
            Part(np.searchsorted(rows, each.rows).tolist(), np.searchsorted(columns, each.columns).tolist())
            for each in plan.contexts
        ],
        router=plan.router and plan.router.within(columns),
        calibration=finding.calibration,
    )


def _notes(search: Search, rows: Ints) -> list[str]:
    problem, notes = search.problem, [*search.problem.notes, *search.notes]
    if search.all_rows_fit and len(rows) == len(problem.labelled):
        notes.append(f"All {len(rows):,} rows fit the context, so no row search was paid for.")
    elif search.all_rows_fit:
        notes.append("The table is barely larger than the context, so its rows were sampled and not searched.")
    if problem.made_rows:
        notes.append(f"Made rows among those chosen: {(rows >= problem.own_rows).sum():,}.")
    if search.failures:
        notes.append(f"Contexts left out because the model gave no answer for them: {search.failures}.")
    return notes
