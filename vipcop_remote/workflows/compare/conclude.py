"""From the cells of a comparison, finished or not, to its findings."""

from contextlib import suppress

from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import CAUSE, BackendError, Stopped, StopReason
from vipcop_remote.runs.findings import LARGEST, Findings, Model
from vipcop_remote.scoring.session import Session
from vipcop_remote.workflows.compare.aggregate import Aggregator
from vipcop_remote.workflows.compare.boosting import boosted_answers
from vipcop_remote.workflows.compare.money import Price, monthly_use
from vipcop_remote.workflows.compare.options import CompareOptions
from vipcop_remote.workflows.compare.shares import USEFUL_CALLS
from vipcop_remote.workflows.compare.trial import Trial


async def conclude(
    design: CompareOptions, cells: list[Trial], models: list[Session], spent: tuple[int, int], new_calls: int
) -> Findings:
    if not any(cell.plan for cell in cells):
        raise next(cell.failure for cell in cells if cell.failure)
    grounds = list(dict.fromkeys(cell.ground for cell in cells))
    problem, backends, boosted = grounds[0].data.problem, [model.backend for model in models], []
    for ground in grounds if design.boosting else ():
        answer = await off_loop(boosted_answers, ground.data.problem, ground.holdout, ground.seed)
        boosted.append(await off_loop(ground.judge.score, answer))
    tally, prices, use = Aggregator(grounds[0].judge, cells, boosted), design.prices, {}
    if prices is None or isinstance(prices, Price):
        prices = [prices if backend.host else None for backend in backends]
    for key, (cell, *_) in tally.groups.items():
        if design.monthly_rows and prices[cell.model] and cell.plan:
            with suppress(Stopped, BackendError):  # a service that has stopped quotes no prices
                use[key] = await monthly_use(models[cell.model], cell.plan, design.monthly_rows, design.batch_rows)
    notes = {(cell.model, cell.label): note for cell in cells if (note := _note(cell, backends[cell.model].name))}
    at_chance = {cell.model: f"{backends[cell.model].name}: {cell.at_chance}" for cell in cells if cell.at_chance}
    return Findings(
        target=problem.target,
        task=problem.task,
        metric=problem.metric.name,
        greater_is_better=bool(problem.metric.greater_is_better),
        seeds=[ground.seed for ground in grounds],
        holdout_rows=len(grounds[0].holdout),
        draws=1 + max(cell.draw for cell in cells),
        monthly_rows=design.monthly_rows,
        models=[Model(backend.name, backend.host, backend.card) for backend in backends],
        entries=tally.entries(list(prices), use),
        transfers=tally.transfers(),
        calls=spent[0],
        new_calls=new_calls,
        tokens=spent[1],
        stop_reason=next(filter(None, map(_trouble, cells)), "finished"),
        notes=[*at_chance.values(), *problem.notes, *notes.values()],
        columns=[column.name for column in problem.columns if any(repr(column.name) in note for note in problem.notes)],
    )


def _trouble(cell: Trial) -> StopReason | None:
    if cell.failure is None:
        return "deadline" if cell.reason == "deadline" else None
    reason = cell.failure.reason
    return None if cell.label == LARGEST and reason in ("budget", "backend_failed") else reason


def _note(cell: Trial, model: str) -> str | None:
    if cell.failure:
        return f"No result for {cell.label} on {model}.{CAUSE}{cell.failure}"
    calls = cell.spend.calls if cell.spend else 0
    if cell.reason == "deadline" or (cell.reason == "budget" and calls < USEFUL_CALLS - 2):
        return f"The {cell.reason} cut {cell.label} on {model} short, at {calls} calls, so its score understates it."
    return None
