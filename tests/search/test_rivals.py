"""The verdict against what a user could do with no search: boosting, and the largest context."""

import numpy as np
import pytest

from tests.fakes.models import Spy, table
from tests.strategies.test_routed import intricate
from tests.workflows.test_default_size import Metered
from vipcop_remote import Budget, dry_run, load, optimize
from vipcop_remote.errors import TooLarge
from vipcop_remote.report.text import as_json

HARD = intricate(3000)
QUICK = {"strategy": "balanced", "max_rows": 40, "budget": Budget(calls=4)}


def first_lines(result):
    return str(result).partition("\n\n")[0]


def test_every_form_of_the_report_says_that_boosting_wins_and_what_to_do():
    result = optimize(*HARD, backend=Metered(0), run_dir="run", **QUICK)
    check = load("run").summary.check
    assert check.boosting.verdict == "worse"
    assert check.boosting.gain == pytest.approx(check.value - check.boosting.value)
    assert [gain.baseline for gain in check.comparisons] == ["random", "balanced"]
    assert check.largest is None, "a larger context costs more here"
    fields = as_json(result.saved, None)
    page = result.report(share=True).partition('class="figures"')[0]
    for text in (first_lines(result), fields["verdict"] + fields["next_step"], page):
        assert "But gradient boosting on the whole table does better" in text
        assert "Do not pay for this model" in text


def test_a_model_that_beats_boosting_gets_no_next_step():
    x, _ = table(1500, columns=12)
    y = x.sum(1)

    def exact(_, request, __):
        return request.queries.sum(1)

    result = optimize(x, y, backend=Spy(exact), **QUICK)
    assert result.summary.check.boosting.verdict == "better"
    assert "boosting on the whole table does worse" in first_lines(result)
    assert "Next step" not in str(result)


def test_boosting_never_sees_the_rows_that_it_is_judged_on():
    x, _ = table(2000, columns=8)
    noise = np.random.default_rng(1).integers(2, size=len(x))
    assert optimize(x, noise, backend=Spy(), **QUICK).summary.check.boosting.value < 0.6


def test_boosting_is_thresholded_as_the_winner_is():
    x, _ = table(4000)
    rare = x[:, 0] + np.random.default_rng(1).normal(size=len(x)) > 2.3
    result = optimize(x, rare, backend=Spy(), metric="balanced_accuracy", **QUICK)
    assert result.summary.check.boosting.value > 0.68


def test_the_largest_context_costs_one_call_within_the_budget_and_the_dry_run():
    x, _ = table(2000, columns=12)
    y = x.sum(1)

    def better_with_more_rows(_, request, __):
        noise = np.random.default_rng(0).normal(size=len(request.queries))
        return request.queries.sum(1) + noise * 100 / len(request.x)

    backend = Metered(1800, twist=better_with_more_rows)
    quote = dry_run(x, y, backend=backend, **QUICK)
    result = optimize(x, y, backend=backend, **QUICK)
    assert [len(request.x) for request in backend.requests] == [40, 40, 40, 1600]
    assert "one context of 1,600 rows by 12 columns" in quote.sends
    assert result.summary.spend.tokens <= quote.tokens
    assert len(result.rows) == 40
    assert result.summary.check.largest.verdict == "worse"
    assert "But the largest context at the same price does better" in first_lines(result)
    assert "Send the whole table, with max_rows=2000 and max_columns=12" in first_lines(result)


def test_a_search_leaves_a_call_for_the_largest_context():
    result = optimize(*HARD, backend=Metered(10**6), max_rows=40, budget=Budget(calls=7))
    assert result.summary.check.largest


def test_a_refusal_of_the_largest_context_loses_nothing_else():
    def refuse(_, request, answer):
        if len(request.x) > 40:
            raise TooLarge("No room")
        return answer

    result = optimize(*HARD, backend=Metered(10**6, twist=refuse), **QUICK)
    check = result.summary.check
    assert (len(check.comparisons), check.largest) == (2, None)
    assert "The largest context was not compared" in str(result)


def test_with_learned_columns_it_says_what_the_model_adds_to_the_booster():
    result = optimize(*table(800), backend=Spy(), augment="learned", **QUICK)
    assert "the booster alone" in first_lines(result)
    assert f"{result.summary.check.boosting.gain:+.4f}" in first_lines(result)
    assert 'try augment="learned"' not in str(result)
