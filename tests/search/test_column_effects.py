"""The column regression and its sampler, on games whose true effects are planted."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from vipcop_remote.data.building import build_problem
from vipcop_remote.search.vip.column_bins import ColumnBins
from vipcop_remote.search.vip.column_effects import ColumnEffects
from vipcop_remote.search.vip.column_sampler import ColumnSampler

ROWS = 400
QUERIES = 100


def make_problem(rng, columns=60):
    """Only the first three columns tell the label."""
    x = rng.normal(size=(ROWS, columns))
    return build_problem(x, x[:, :3].sum(1) > 0)


def play(effects, problem, truth, contexts, rng, noise=0.01):
    """One round of an additive game. Each round has its own queries and its own level."""
    queries = rng.choice(ROWS, QUERIES, replace=False)
    totals = np.array([truth[each].sum() for each in contexts]) + rng.normal()
    scores = totals[:, None] / QUERIES + rng.normal(0, noise / np.sqrt(QUERIES), (len(contexts), QUERIES))
    labels = np.eye(2)[problem.y[queries]]
    effects.update(contexts, queries, scores, (labels - 0.5) / QUERIES, 0.25 + labels / 2)


def uniform(rng, columns=60):
    return [rng.choice(columns, rng.integers(15, 25), replace=False) for _ in range(6)]


@pytest.mark.parametrize(("rounds", "least_correlation"), [(4, 0.3), (30, 0.9)])
@pytest.mark.parametrize("noise", [0.001, 0.01])
def test_planted_effects_are_ranked_and_covered(rounds, least_correlation, noise):
    correlations = []
    covered = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        problem = make_problem(rng)
        truth = rng.normal(0.002, 0.01, 60)
        effects = ColumnEffects(problem, rng)
        for _ in range(rounds):
            play(effects, problem, truth, uniform(rng), rng, noise)
        values, errors = effects.estimate()
        correlations.append(spearmanr(values, truth)[0])
        covered.append(np.abs(values - truth) < 1.645 * errors)
    assert np.mean(correlations) > least_correlation
    assert np.mean(covered) > 0.8
    assert np.median(errors) < 1.5 * truth.std() * np.sqrt(4 / rounds)


@pytest.mark.parametrize("unit", [1e-9, -1e6])
def test_a_prior_in_any_units_values_columns_that_no_context_held(unit):
    rng = np.random.default_rng(0)
    problem = make_problem(rng, 120)
    truth = rng.normal(0, 0.01, 120)
    effects = ColumnEffects(problem, rng)
    effects.use_prior(unit * (truth + rng.normal(0, 0.002, 120)))
    for _ in range(4):
        play(effects, problem, truth, uniform(rng), rng)
    assert spearmanr(effects.estimate()[0][60:], truth[60:])[0] > 0.9


def test_without_contrasts_the_telling_columns_lead_with_wide_errors_and_no_ties():
    rng = np.random.default_rng(0)
    problem = make_problem(rng, 10)
    effects = ColumnEffects(problem, rng)
    play(effects, problem, np.zeros(10), [np.arange(10)] * 4, rng)
    values, errors = effects.estimate()
    assert set(np.argsort(-values)[:3]) == {0, 1, 2}
    assert (errors >= np.abs(values)).all()
    assert len(set(values)) == 10


def test_without_contrasts_a_prior_in_the_metrics_units_is_the_estimate():
    rng = np.random.default_rng(0)
    problem = make_problem(rng, 10)
    importances = np.where(np.arange(10) < 3, 0.1, 0)
    effects = ColumnEffects(problem, rng)
    effects.use_prior(importances, in_metric_units=True)
    play(effects, problem, np.zeros(10), [np.arange(10)] * 4, rng)
    values, _ = effects.estimate()
    assert values == pytest.approx(importances, abs=1e-5)
    assert len(set(values)) == 10


def test_an_unusable_column_has_no_effect_and_no_error():
    rng = np.random.default_rng(0)
    problem = replace(make_problem(rng, 5), usable=np.array([0, 1, 3, 4]))
    values, errors = ColumnEffects(problem, rng).estimate()
    assert values[2] == 0
    assert np.isnan(errors).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize("kind", ["category", "missing", "mostly zero", "curve"])
def test_bins_see_more_than_a_straight_line(kind):
    rng = np.random.default_rng(0)
    codes = rng.integers(8, size=ROWS)
    column, y = {
        "category": (pd.Categorical(codes), codes % 2),
        "missing": (np.where(codes % 2, np.nan, rng.random(ROWS)), codes % 2),
        "mostly zero": ((codes == 0) * rng.random(ROWS), codes == 0),
        "curve": (codes + rng.random(ROWS), np.abs(codes - 3.5) > 2),
    }[kind]
    bins = ColumnBins(build_problem(pd.DataFrame({"telling": column, "junk": rng.random(ROWS)}), y), rng)
    shares = bins.relevance / bins.label_variance
    assert shares[0] > 0.7
    assert abs(shares[1]) < 0.05


def test_a_training_row_is_not_its_own_neighbour():
    rng = np.random.default_rng(0)
    problem = make_problem(rng, 300)
    alignments = ColumnBins(problem, rng).alignments(problem.train, np.eye(2)[problem.y] - 0.5, np.arange(300))
    assert abs(alignments[:, 3:].mean()) < 0.002  # with itself in its bin, it would be 0.004


@pytest.mark.parametrize(("others", "width"), [(-0.005, 8), (0.005, 20)])
def test_the_sampler_finds_the_best_columns_and_drops_only_those_that_do_harm(others, width):
    rng = np.random.default_rng(0)
    problem = replace(make_problem(rng), kept=np.array([59]))
    truth = np.where(np.arange(60) < 3, 0.05, others)
    effects = ColumnEffects(problem, rng)
    sampler = ColumnSampler(problem, effects, 20, rng)
    for _ in range(15):
        contexts = sampler.explore(6)
        assert all(59 in each for each in contexts)
        assert max(map(len, contexts)) <= 20
        play(effects, problem, truth, contexts, rng)
    best = sampler.best().tolist()
    assert best == sorted(best)
    assert {0, 1, 2, 59} <= set(best)
    assert width - 4 <= len(best) <= width
