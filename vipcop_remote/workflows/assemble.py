"""From the end of a search to a result that stands without the training table."""

import numpy as np

from vipcop_remote.core.context import Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.runs.folder import SavedRun
from vipcop_remote.runs.manifest import RunManifest
from vipcop_remote.runs.summary import Part, Predictor, Summary
from vipcop_remote.scoring.tracker import Spend
from vipcop_remote.search.driver import SearchOutcome
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.state import Search
from vipcop_remote.search.verdicts import Gain
from vipcop_remote.workflows.highlights import highlights


def assemble(
    search: Search,
    outcome: SearchOutcome,
    manifest: RunManifest,
    spend: Spend,
    search_spend: Spend | None,
    version: str | None,
) -> SavedRun:
    problem, plan = search.problem, outcome.plan
    rows = np.unique(plan.rows)
    columns = np.unique(np.concatenate([each.columns for each in (*plan.contexts, plan.router) if each]))
    pool, names = np.arange(problem.original_rows + problem.synthetic_rows), [column.name for column in problem.columns]
    seen = np.isin(np.arange(len(names)), [*search.columns_seen, *(columns if outcome.checked else ())])
    summary = Summary(
        run_id=manifest.run_id,
        model=manifest.model,
        model_version=version,
        search_model=manifest.search_model,
        strategy=manifest.settings["strategy"],
        task=problem.task,
        metric=problem.metric.name,
        metric_signature=problem.metric.signature,
        positive_class=problem.metric.positive,
        greater_is_better=bool(problem.metric.greater_is_better),
        seed=manifest.settings["seed"],
        target=problem.target,
        target_column=problem.target_column,
        classes=None if problem.classes is None else problem.classes.tolist(),
        table_rows=problem.original_rows,
        table_columns=names[: problem.original_columns],
        made_rows=problem.synthetic_rows,
        made_columns=names[problem.original_columns :],
        rows=rows.tolist(),
        predictor=_predictor(problem, outcome, rows, columns),
        check=outcome.check,
        trace=search.trace,
        highlights=highlights(problem, plan, columns, seen),
        spend=spend,
        search_spend=search_spend,
        stop_reason=outcome.reason,
        stop_detail=outcome.detail,
        notes=_notes(search, outcome, rows, manifest),
        sizes=plan.sizes,
        roles=problem.roles,
    )
    return SavedRun(
        summary,
        problem.cells(rows, columns),
        problem.y[rows],
        np.where(np.isin(pool, problem.labelled), 0.0 if plan.row_values is None else plan.row_values[pool], np.nan),
        np.isin(pool, problem.train if plan.candidates is None else plan.candidates),
        np.zeros(len(names)) if plan.column_values is None else plan.column_values,
        seen,
        problem.ids,
    )


def _predictor(problem: Problem, outcome: SearchOutcome, rows: Ints, columns: Ints) -> Predictor:
    plan, made = outcome.plan, columns[columns >= problem.original_columns] - problem.original_columns
    inputs, projection = columns[columns < problem.original_columns], None
    if problem.projection and len(made):
        inputs = np.union1d(inputs, problem.projection.sources)
        projection = problem.projection.only(made, inputs)
    return Predictor(
        inputs=[problem.columns[at] for at in inputs],
        projection=projection,
        columns=[problem.columns[at] for at in columns],
        parts=[
            Part(
                np.searchsorted(rows, each.rows).tolist(),
                np.searchsorted(columns, each.columns).tolist(),
                None if weights is None else weights.tolist(),
            )
            for each, weights in zip(plan.contexts, plan.class_weights or [None] * len(plan.contexts), strict=True)
        ],
        router=plan.router and plan.router.within(columns),
        calibration=outcome.calibration,
    )


def _notes(search: Search, outcome: SearchOutcome, rows: Ints, manifest: RunManifest) -> list[str]:
    problem, notes = search.problem, [*search.problem.notes, *search.notes]
    if outcome.plan.sizes:
        tolerance = manifest.settings["max_rows"]["tolerance"]
        within = f"{tolerance:g}" if problem.metric.is_score else f"{100 * tolerance:g}%"
        notes.append(
            f"Of the sizes tried, this is the cheapest whose {problem.metric.name} is within {within} of the best."
        )
        if len(outcome.plan.sizes) == 1 and outcome.plan.sizes[0].tokens:
            notes[-1] = "No smaller context that was tried costs less on this tariff, so the size was not cut."
    elif search.all_rows_fit and len(rows) == len(problem.labelled):
        notes.append(f"All {len(rows):,} rows fit the context, so no row search was paid for.")
    elif search.all_rows_fit:
        notes.append("The table is barely larger than the context, so its rows were sampled and not searched.")
    if (forest := outcome.check and outcome.check.forest) and _leaves_much(search, outcome.plan, forest):
        notes.append(
            f"One context leaves much of this table unused: a local forest on all its rows scores {forest.value:.4g}. "
            "The routed strategy spreads the rows over several contexts; give it about 128 calls."
        )
    if search.earlier:
        found, stayed = len(search.earlier.rows), np.isin(search.earlier.rows, rows).sum()
        notes.append(f"Of the earlier context's rows, {found:,} were candidates and {stayed:,} were chosen again.")
    if problem.synthetic_rows:
        notes.append(f"Made rows among those chosen: {(rows >= problem.original_rows).sum():,}.")
    if search.failures:
        notes.append(f"Contexts left out because the model gave no answer for them: {search.failures}.")
    return notes


def _leaves_much(search: Search, plan: Plan, forest: Gain) -> bool:
    """Whether the forest is clearly ahead of a single context, by 0.02 of a score or 5% of a loss."""
    much = 0.02 if search.problem.metric.is_score else 0.05 * abs(forest.value)
    roomy = len(plan.contexts) == 1 and len(search.problem.original_train) >= 2 * len(plan.rows)
    return roomy and forest.verdict == "worse" and -forest.gain >= much
