"""From the trials of a comparison, finished or not, to its findings."""

from contextlib import suppress

from vipcop_remote.core.context import Floats
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import CAUSE, BackendError, Stopped, StopReason
from vipcop_remote.options import CompareOptions
from vipcop_remote.runs.findings import LARGEST, Findings, Model
from vipcop_remote.scoring.budget import Amount
from vipcop_remote.scoring.session import Session
from vipcop_remote.workflows.compare.aggregate import Aggregator, Key
from vipcop_remote.workflows.compare.boosting import boosted_for
from vipcop_remote.workflows.compare.money import monthly_use, prices_by_model
from vipcop_remote.workflows.compare.shares import USEFUL_CALLS
from vipcop_remote.workflows.compare.trial import Split, Trial

# A search may leave a call or two of a useful budget, since a round is paid for whole.
FEWEST_USEFUL_CALLS = USEFUL_CALLS - 2


async def conclude(
    options: CompareOptions,
    trials: list[Trial],
    sessions: list[Session],
    spent: Amount,
    new_calls: int,
) -> Findings:
    """The findings. If no trial has a result, the first failure is raised instead."""
    if not any(trial.plan for trial in trials):
        raise next(trial.failure for trial in trials if trial.failure)
    splits = list(dict.fromkeys(trial.split for trial in trials))
    problem = splits[0].problem
    backends = [session.backend for session in sessions]
    boosted = [await _boosting_scores(split) for split in splits] if options.boosting else []
    aggregator = Aggregator(splits[0].judge, trials, boosted)

    prices = prices_by_model(options.prices, backends)
    use: dict[Key, tuple[float, float]] = {}
    for key, (first, *_) in aggregator.groups.items():
        if options.monthly_rows and prices[first.model] and first.plan:
            rows = (options.monthly_rows, options.batch_rows)
            with suppress(Stopped, BackendError):  # a service that has stopped gives no prices
                session = sessions[first.model]
                use[key] = await monthly_use(session, first.split.problem, first.plan, *rows)

    at_chance = {}
    notes = {}
    for trial in trials:
        model = backends[trial.model].name
        if trial.at_chance:
            at_chance[trial.model] = f"{model}: {trial.at_chance}"
        note = _note(trial, model)
        if note:
            notes[trial.model, trial.label] = note
    names = [column.name for column in problem.columns]
    models = [Model(backend.name, backend.host, backend.card) for backend in backends]
    return Findings(
        target=problem.target,
        task=problem.task,
        metric=problem.metric.name,
        greater_is_better=bool(problem.metric.greater_is_better),
        seeds=[split.seed for split in splits],
        holdout_rows=len(splits[0].holdout),
        draws=1 + max(trial.draw for trial in trials),
        monthly_rows=options.monthly_rows,
        models=models,
        entries=aggregator.entries(prices, use),
        transfers=aggregator.transfers(),
        matchups=aggregator.matchups(models),
        calls=spent.calls,
        new_calls=new_calls,
        tokens=spent.tokens,
        stop_reason=next(filter(None, map(_early_stop, trials)), "finished"),
        notes=[*at_chance.values(), *problem.notes, *notes.values()],
        columns=[name for name in names if any(repr(name) in note for note in problem.notes)],
    )


async def _boosting_scores(split: Split) -> Floats:
    answer = await off_loop(boosted_for, split)
    return await off_loop(split.judge.score, answer)


def _early_stop(trial: Trial) -> StopReason | None:
    """Why this trial leaves the comparison unfinished, if it does."""
    if trial.failure is None:
        return "deadline" if trial.reason == "deadline" else None
    reason = trial.failure.reason
    if trial.label == LARGEST and reason in ("budget", "backend_failed"):
        return None  # the model may simply not take so large a context
    return reason


def _note(trial: Trial, model: str) -> str | None:
    if trial.failure:
        return f"No result for {trial.label} on {model}.{CAUSE}{trial.failure}"
    calls = trial.spend.calls if trial.spend else 0
    if trial.reason == "deadline" or (trial.reason == "budget" and calls < FEWEST_USEFUL_CALLS):
        cut = f"The {trial.reason} cut {trial.label} on {model} short, at {calls} calls"
        return f"{cut}, so its score understates it."
    return None
