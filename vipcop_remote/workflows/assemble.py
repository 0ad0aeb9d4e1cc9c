"""From the end of a search to a result that stands without the training table."""

from dataclasses import replace

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.encoding import categories_behind, encoding_notes
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.recipe import ColumnRecipe, hashes_of_inputs
from vipcop_remote.runs.folder import SavedRun
from vipcop_remote.runs.manifest import RunManifest
from vipcop_remote.runs.summary import Part, Predictor, Summary
from vipcop_remote.scoring.tracker import Spend
from vipcop_remote.search.calibration import Calibration
from vipcop_remote.search.correction import Correction
from vipcop_remote.search.drift import profiles
from vipcop_remote.search.driver import SearchOutcome
from vipcop_remote.search.plan import Plan, Size
from vipcop_remote.search.spread import Spread, fit_spread
from vipcop_remote.search.state import Search
from vipcop_remote.search.verdicts import Check, Gain
from vipcop_remote.workflows.decision_notes import never_predicted
from vipcop_remote.workflows.highlights import highlights
from vipcop_remote.workflows.intervals import DRIFT_NOTE, EXTRA_CALL_NOTE, rows_to_hold_out

# How far the local forest must lead a context before the report suggests routing.
CLEAR_LEAD_IN_A_SCORE = 0.02
CLEAR_LEAD_IN_A_LOSS = 0.05  # as a share of the loss
# A model's own answer is the mean, which is the best prediction for these.
METRICS_OF_THE_MEAN = ("rmse", "r2", "neg_root_mean_squared_error", "neg_mean_squared_error")


def assemble(
    search: Search,
    outcome: SearchOutcome,
    manifest: RunManifest,
    spend: Spend,
    proxy_spend: Spend | None,
    model_version: str | None,
) -> SavedRun:
    problem = search.problem
    plan, sent = outcome.plan.in_place(problem)
    outcome = replace(outcome, plan=plan)
    names = [column.name for column in problem.columns[: problem.width]]
    rows = np.unique(plan.rows)
    columns = problem.sources(sent)
    column_seen = np.isin(np.arange(len(names)), problem.sources(np.fromiter(search.columns_seen, np.int64)))
    if outcome.checked:
        column_seen[columns] = True
    held_out = None
    if _can_hold_out_later(problem, outcome):
        held_out = rows_to_hold_out(problem, rows, manifest.settings["seed"])

    summary = Summary(
        run_id=manifest.run_id,
        model=manifest.model,
        model_version=model_version,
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
        predictor=replace(_predictor(problem, outcome, rows, sent), spread=_spread(search, outcome)),
        check=outcome.check,
        trace=search.trace,
        highlights=highlights(problem, plan, columns, column_seen),
        spend=spend,
        search_spend=proxy_spend,
        stop_reason=outcome.reason,
        stop_detail=outcome.detail,
        notes=[*_notes(search, outcome, rows, manifest), *encoding_notes(problem, sent)],
        sizes=plan.sizes,
        roles=problem.roles,
        costs=_costs(problem),
        rows_to_hold_out=held_out,
        profiles=profiles(problem, columns),
    )
    all_rows = np.arange(problem.original_rows + problem.synthetic_rows)
    is_labelled = np.isin(all_rows, problem.labelled)
    candidates = problem.train if plan.candidates is None else plan.candidates

    def for_each_row(numbers: Floats | None, default: float) -> Floats:
        return np.where(is_labelled, default if numbers is None else numbers[all_rows], np.nan)

    def for_each_column(numbers: Floats | None, default: float) -> Floats:
        return np.full(len(names), default) if numbers is None else numbers

    return SavedRun(
        summary=summary,
        x=problem.cells(rows, sent),
        y=problem.y[rows],
        row_values=for_each_row(plan.row_values, 0.0),
        row_errors=for_each_row(plan.row_errors, np.nan),
        label_quality=for_each_row(plan.label_quality, np.nan),
        row_searched=np.isin(all_rows, candidates),
        column_values=for_each_column(plan.column_values, 0.0),
        column_errors=for_each_column(plan.column_errors, np.nan),
        column_searched=column_seen,
        ids=problem.ids,
        categories=categories_behind(problem, rows, sent),
        row_hashes=hashes_of_inputs(problem, summary.predictor.inputs),
    )


def _predictor(problem: Problem, outcome: SearchOutcome, rows: Ints, sent: Ints) -> Predictor:
    plan = outcome.plan
    columns = problem.sources(sent)
    recipe = ColumnRecipe.of(problem, sent)
    class_weights = plan.class_weights or [None] * len(plan.contexts)
    parts = [
        Part(
            rows=np.searchsorted(rows, context.rows).tolist(),
            columns=np.searchsorted(columns, context.columns).tolist(),
            class_weights=None if weights is None else weights.tolist(),
        )
        for context, weights in zip(plan.contexts, class_weights, strict=True)
    ]
    return Predictor(
        inputs=recipe.inputs,
        projection=recipe.projection,
        boosted=recipe.boosted,
        columns=[problem.columns[position] for position in sent],
        parts=parts,
        router=plan.router.within(columns) if plan.router else None,
        calibration=outcome.calibration if isinstance(outcome.calibration, Calibration) else None,
        correction=outcome.calibration if isinstance(outcome.calibration, Correction) else None,
    )


def _spread(search: Search, outcome: SearchOutcome) -> Spread | None:
    """The holdout is used too. No verdict is about intervals, and twice the rows halve their luck."""
    if search.problem.classes is not None or outcome.check_answer is None:
        return None
    return fit_spread(search.problem.y[search.check_queries], outcome.check_answer)


def _can_hold_out_later(problem: Problem, outcome: SearchOutcome) -> bool:
    """Whether the saved rows are the whole table, so that they can calibrate its intervals."""
    return problem.classes is None and outcome.reason == "fits" and not problem.synthetic_rows


def _costs(problem: Problem) -> dict[str, float] | None:
    if problem.classes is None or not problem.metric.costs:
        return None
    return dict(zip(map(str, problem.classes.tolist()), problem.metric.costs, strict=True))


def _notes(search: Search, outcome: SearchOutcome, rows: Ints, manifest: RunManifest) -> list[str]:
    problem = search.problem
    notes = [*problem.notes, *search.notes]
    if outcome.plan.sizes:
        tolerance = manifest.settings["max_rows"]["tolerance"]
        notes.append(_size_note(problem, outcome.plan.sizes, len(rows), tolerance))

    notes += _notes_on_predictions(search, outcome)
    if outcome.check:
        notes += _notes_on_unused_rows(problem, outcome.plan, outcome.check, manifest.settings["strategy"])
    if search.earlier and search.earlier.answer:
        chosen_again = np.isin(search.earlier.rows, rows).sum()
        notes.append(
            f"Of the earlier context's rows, {len(search.earlier.rows):,} were candidates and "
            f"{chosen_again:,} were chosen again."
        )
    if problem.synthetic_rows:
        synthetic = (rows >= problem.original_rows).sum()
        notes.append(f"Synthetic rows among those chosen: {synthetic:,}.")
    if search.failures:
        reason = "because the model gave no answer for them"
        notes.append(f"Contexts left out {reason}: {search.failures}.")
    return notes


def _notes_on_predictions(search: Search, outcome: SearchOutcome) -> list[str]:
    problem = search.problem
    calibration = outcome.calibration
    answer = outcome.check_answer
    if _can_hold_out_later(problem, outcome):
        if problem.metric.name in METRICS_OF_THE_MEAN:
            return [EXTRA_CALL_NOTE]
        uncorrected = (
            f"With no validation answers, predict gives the model's means, untuned to {problem.metric.name}. "
            "For a median or another quantile, use predict_quantiles."
        )
        return [uncorrected, EXTRA_CALL_NOTE]
    if problem.classes is None and problem.times is not None:
        return [DRIFT_NOTE]
    if problem.classes is None or answer is None or not isinstance(calibration, Calibration):
        return []
    note = never_predicted(calibration, problem.classes, answer, problem.y[search.check_queries])
    return [note] if note else []


def _size_note(problem: Problem, sizes: list[Size], chosen: int, tolerance: float) -> str:
    if len(sizes) == 1 and sizes[0].tokens:
        reason = "No smaller context that was tried costs less at these prices"
        return f"{reason}, so the size was not cut."
    within = f"{tolerance:g}" if problem.metric.is_score else f"{100 * tolerance:g}%"
    values = {size.rows: problem.metric.sign * size.value for size in sizes}
    best = max(values.values())
    if values.get(chosen, best) < best - tolerance * (1 if problem.metric.is_score else abs(best)):
        return (
            f"A call holds too few rows to tell whether this size's {problem.metric.name} is within "
            f"{within} of the largest's. It was kept because it halves the price of predicting."
        )
    cheapest = f"the cheapest whose {problem.metric.name} is within {within} of the best"
    return f"Of the sizes tried, this is {cheapest}."


def _notes_on_unused_rows(problem: Problem, plan: Plan, check: Check, strategy: str) -> list[str]:
    if not check.forest or not _leaves_much_unused(problem, plan, check.forest):
        return []
    forest = f"a local forest on all its rows scores {check.forest.value:.4g}"
    finding = f"One context leaves much of this table unused: {forest}."
    has_next_step = any(rival.verdict == "worse" for rival in check.rivals)
    if has_next_step or strategy == "routed":
        return [finding]
    return [f"{finding} The routed strategy spreads the rows over several contexts; give it about 128 calls."]


def _leaves_much_unused(problem: Problem, plan: Plan, forest: Gain) -> bool:
    """Whether a single context holds at most half the table, and the forest is clearly ahead."""
    if len(plan.contexts) > 1 or len(problem.original_train) < 2 * len(plan.rows):
        return False
    clear_lead = CLEAR_LEAD_IN_A_LOSS * abs(forest.value)
    if problem.metric.is_score:
        clear_lead = CLEAR_LEAD_IN_A_SCORE
    return forest.verdict == "worse" and -forest.gain >= clear_lead
