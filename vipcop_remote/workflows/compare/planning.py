"""From the options of a comparison to its trials, each with its cost."""

import math
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np

from vipcop_remote.backend import Shape
from vipcop_remote.data.augment import choose_augment
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.roles import roles_in
from vipcop_remote.data.splitting import split as split_rows
from vipcop_remote.errors import InputError
from vipcop_remote.options import CompareOptions
from vipcop_remote.runs.findings import LARGEST
from vipcop_remote.runs.records import to_json
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.pricing import same_price_rows
from vipcop_remote.scoring.session import Session
from vipcop_remote.search.check import BASELINES
from vipcop_remote.search.judge import Judge
from vipcop_remote.search.learned import with_made_items
from vipcop_remote.search.sampling import stratified
from vipcop_remote.search.spanning import context_cost, fitting_rows
from vipcop_remote.search.start import context_size, query_count
from vipcop_remote.search.state import Search
from vipcop_remote.search.strategy import Strategy
from vipcop_remote.strategies.baselines.full import Full
from vipcop_remote.strategies.registry import choose_strategy, options_of
from vipcop_remote.workflows.compare.noise import Noisy, add_noise
from vipcop_remote.workflows.compare.trial import Split, Trial

BALANCED_DRAWS = 3  # the fewest that show how much such contexts differ by luck
LARGEST_WITHOUT_PRICES = 10  # times max_rows, so that a local model gets no more than it can run
WORTH_TRYING = 1.1  # times max_rows; a context that is barely larger shows nothing new


def labelled_strategies(options: CompareOptions) -> dict[str, Strategy]:
    """The strategies and the baselines. Two of one kind are told apart by a number."""
    labelled: dict[str, Strategy] = {}
    for strategy in map(choose_strategy, (*options.strategies, *BASELINES)):
        if any(_are_alike(strategy, other) for other in labelled.values()):
            continue
        namesakes = sum(other.name == strategy.name for other in labelled.values())
        label = f"{strategy.name} {namesakes + 1}" if namesakes else strategy.name
        labelled[label] = strategy
    return labelled


def prepare_tables(options: CompareOptions, table: Any, labels: Any) -> dict[int, Noisy]:
    """For each seed, the table as it is after the split, any noise and any augmentation."""
    whole = build_problem(
        table,
        labels,
        options.validation,
        options.objective,
        options.task,
        test=options.test,
        **roles_in(options),
    )
    tables = {}
    for seed in map(int, options.seeds):
        rng = np.random.default_rng([seed, 0])
        noisy = add_noise(split_rows(whole, rng), options.noise, rng)
        if not len(noisy.problem.holdout):
            reason = "There are too few validation rows to hold any out"
            raise InputError(f"{reason}, so nothing can be compared.")
        problem = with_made_items(noisy.problem, choose_augment(options.augment), rng)
        tables[seed] = replace(noisy, problem=problem)
    return tables


@dataclass(frozen=True)
class Sizes:
    """Journalled state, for each model: what follows from its prices and limits. 0 is unset.

    What is known of a service's limits keeps changing, and a resume must ask what it asked before.
    """

    round_queries: int = 0
    largest_rows: int = 0


async def plan_trials(
    options: CompareOptions,
    tables: dict[int, Noisy],
    sessions: list[Session],
    journal: Journal | None = None,
) -> list[Trial]:
    """Every trial. The `sessions`, one for each model, are asked only for prices.

    Sizes that `freeze_sizes` has put in the `journal` stay as they are.
    """
    sizes = [journal.load(Sizes, model) if journal else Sizes() for model in range(len(sessions))]
    trials: list[Trial] = []
    for seed, data in tables.items():
        split = await _split(options, seed, data, sessions, sizes[0].round_queries)
        own = []
        for model, session in enumerate(sessions):
            own += await _trials_of_model(options, split, model, session, sizes[model])
        trials += own + _transfers(own, sessions)
    for trial in trials:
        session = sessions[trial.model]
        largest = _largest_call(trial)
        cost = await context_cost(session, trial.split.problem, largest)
        trial.price = math.ceil(cost.tokens / cost.calls)
        trial.calls_in_check = cost.calls
        if cost.calls > 1:
            in_round = largest._replace(queries=trial.split.queries)
            trial.calls_in_round = (await context_cost(session, trial.split.problem, in_round)).calls
    return trials


def freeze_sizes(journal: Journal, trials: list[Trial]) -> None:
    """Record the sizes of these trials, unless an earlier start has recorded its own."""
    for model in {trial.model for trial in trials}:
        own = [trial for trial in trials if trial.model == model and not trial.source]
        largest = [trial.cost.rows or 0 for trial in own if trial.label == LARGEST]
        journal.freeze(Sizes(own[0].split.queries, max(largest, default=0)), model)


def _are_alike(first: Strategy, second: Strategy) -> bool:
    """Options are compared as JSON, since `==` on arrays has no single answer."""
    if type(first) is not type(second) or not is_dataclass(first):
        return first is second
    return to_json(options_of(first)) == to_json(options_of(second))


async def _split(options: CompareOptions, seed: int, data: Noisy, sessions: list[Session], queries: int) -> Split:
    problem = data.problem
    rows, columns = context_size(problem, options.max_rows, options.max_columns)
    queries = queries or min([await query_count(session, problem, rows, columns) for session in sessions])
    holdout_size = queries if options.test is None else len(problem.holdout)
    rng = np.random.default_rng(0)
    holdout = stratified(problem.holdout, max(holdout_size, 1), problem.strata, rng)
    # Wherever the holdout is the same, so must the bootstrap samples be.
    judge = Judge(problem, holdout, seed if options.test is None else 0)
    return Split(seed, data, options.max_rows, options.max_columns, queries, judge)


async def _trials_of_model(
    options: CompareOptions,
    split: Split,
    model: int,
    session: Session,
    sizes: Sizes,
) -> list[Trial]:
    strategies = labelled_strategies(options)
    search = await Trial(model, "", strategies["random"], split).start(session)
    if search.everything_fits:
        strategies = {"whole table": strategies["balanced"]}
    elif options.largest and not search.all_rows_fit:
        rows = sizes.largest_rows or await _largest_rows(search, session)
        if rows > WORTH_TRYING * search.rows:
            strategies[LARGEST] = Full(rows)
    draws = {"random": options.draws, "balanced": min(options.draws, BALANCED_DRAWS)}
    return [
        Trial(model, label, strategy, split, draw, cost=strategy.cost(search))
        for label, strategy in strategies.items()
        for draw in range(draws.get(label, 1))
    ]


async def _largest_rows(search: Search, session: Session) -> int:
    """The largest context that the model takes for the price of the search's."""
    available = len(search.problem.train)
    rows = await same_price_rows(session, search.rows, available, search.columns)
    rows = min(rows or LARGEST_WITHOUT_PRICES * search.rows, available)
    rows = session.backend.limits.most_rows(rows, search.columns)
    return await fitting_rows(session, search.problem, rows, search.columns)


def _transfers(trials: list[Trial], sessions: list[Session]) -> list[Trial]:
    """What is searched for on the first local model, or else the first, is tried on every other."""
    local = [model for model, session in enumerate(sessions) if not session.backend.host]
    source = local[0] if local else 0
    searches = [trial for trial in trials if trial.model == source and trial.cost.calls != 0]
    targets = [model for model in range(len(sessions)) if model != source]
    return [replace(trial, model=model, source=trial) for trial in searches for model in targets]


def _largest_call(trial: Trial) -> Shape:
    split = trial.split
    problem = split.problem
    rows, columns = context_size(problem, trial.cost.rows or split.max_rows, split.max_columns)
    askable = len(problem.validation) + (len(problem.train) if trial.is_open_ended else 0)
    in_search = min(split.queries, askable)
    in_check = min(split.queries, len(problem.validation)) + len(split.holdout)
    return Shape(rows, max(in_search, in_check), columns)
