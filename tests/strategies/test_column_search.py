"""`guided`'s search for columns, against a model whose best columns are known."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from vipcop_remote.data.building import build_problem
from vipcop_remote.search.state import Search
from vipcop_remote.search.vip.column_effects import ColumnEffects
from vipcop_remote.strategies.guided.columns import BATCH, ColumnSearch

TELLING = [0, 1, 2, 3]


def start(kept=()):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 80))
    problem = build_problem(x, x[:, TELLING].sum(1) > 0)
    problem = replace(problem, train=np.arange(450), validation=np.arange(450, 600), kept=np.array(kept, int))
    search = Search(problem, None, 200, 16, 32, 400, problem.validation, problem.holdout, rng, None, 0)
    effects = ColumnEffects(problem, rng)
    return problem, effects, ColumnSearch(search, effects)


def play(problem, columns, rounds):
    """The model adds up its columns, so each one that is not telling adds noise."""
    for _ in range(rounds):
        asked = columns.propose()
        answers = []
        for context in asked.contexts:
            sums = problem.cells(asked.queries, context.columns) @ np.where(np.isin(context.columns, TELLING), 1, 0.7)
            answers.append(np.column_stack([expit(-sums), expit(sums)]))
        columns.learn(asked, answers)


def test_two_rounds_settle_on_the_telling_columns_and_few_others():
    problem, _, columns = start()
    play(problem, columns, 2)
    assert columns.has_its_width
    assert set(TELLING) <= set(columns.best)
    assert len(columns.best) <= 6


def test_its_rounds_teach_the_regression():
    problem, effects, columns = start()
    play(problem, columns, 4)
    values, _ = effects.estimate()
    assert set(np.argsort(-values)[:4]) == set(TELLING)
    assert np.median(values) < 0


def test_every_context_holds_the_kept_columns_and_none_of_its_queries():
    problem, _, columns = start(kept=[79])
    for _ in range(4):
        asked = columns.propose()
        assert len(asked.contexts) == BATCH
        for context in asked.contexts:
            assert 79 in context.columns
            assert not np.isin(asked.queries, context.rows).any()
        play(problem, columns, 1)


def test_failed_rounds_leave_the_choice_as_it_was():
    _, _, columns = start()
    before = columns.best
    for _ in range(4):
        assert columns.learn(columns.propose(), [None] * BATCH) is None
    assert np.array_equal(columns.best, before)


def test_it_is_spent_once_swaps_change_nothing():
    problem, _, columns = start()
    play(problem, columns, 3)
    assert not columns.is_spent
    play(problem, columns, 5)
    assert columns.is_spent
