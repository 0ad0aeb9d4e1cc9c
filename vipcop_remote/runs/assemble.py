"""From the end of a search to a result that stands without the training table."""

import numpy as np

from vipcop_remote.runs.folder import Saved
from vipcop_remote.runs.setup import Setup
from vipcop_remote.runs.summary import Spend, Summary
from vipcop_remote.search.base import Search
from vipcop_remote.search.driver import Finding


def assemble(search: Search, finding: Finding, setup: Setup) -> Saved:
    problem, plan, journal, account = search.problem, finding.plan, search.session.journal, search.session.account
    context, own = plan.context, problem.own_rows
    labelled = np.isin(np.arange(own), np.concatenate([problem.train, problem.validation, problem.holdout]))
    row_values = np.where(labelled, 0 if plan.row_values is None else plan.row_values[:own], np.nan)
    searched = np.isin(np.arange(own), problem.train if plan.candidates is None else plan.candidates)
    notes = [*problem.notes, *finding.notes]
    if len(context.rows) == labelled.sum():
        notes.append(f"All {len(context.rows):,} rows fit the context, so no row search was paid for.")
    elif search.all_rows_fit:
        notes.append("The table is barely larger than the context, so its rows were sampled and not searched.")
    spend = Spend(
        calls=account.own.calls,
        new_calls=account.new_calls,
        failed_calls=journal.attempts("failed"),
        lost_calls=journal.attempts("lost"),
        tokens=account.own.tokens,
        seconds=round(account.seconds, 2),
    )
    summary = Summary(
        run_id=setup.run_id,
        model=setup.model,
        model_version=journal.fact("model_version"),
        strategy=setup.settings["strategy"],
        task=problem.task,
        metric=problem.metric.name,
        seed=setup.settings["seed"],
        target=problem.target,
        classes=None if problem.classes is None else problem.classes.tolist(),
        table_rows=own,
        table_columns=[column.name for column in problem.columns],
        rows=context.rows.tolist(),
        columns=[problem.columns[position] for position in context.columns],
        calibration=finding.calibration,
        check=finding.check,
        spend=spend,
        stop_reason=finding.reason,
        stop_detail=finding.detail,
        notes=notes,
    )
    column_values = np.zeros(len(problem.columns)) if plan.column_values is None else plan.column_values
    x = problem.x[np.ix_(context.rows, context.columns)]
    return Saved(summary, x, problem.y[context.rows], row_values, searched, column_values)
