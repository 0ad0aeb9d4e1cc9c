"""A run whose search has changed goes on in its own folder, within what is left of its budget."""

import shutil
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.fakes import models
from tests.fakes.models import messy, table
from vipcop_remote import Augment, Budget, Guided, Vipcop, VipcopError, compare, load, optimize
from vipcop_remote.errors import QuotaSpent
from vipcop_remote.scoring.journal import Journal

ASSETS = Path(__file__).parents[1] / "assets"
X, Y = table(200)
X = X.round(6)
PAID_BY_0_3_0 = 10


class Spy(models.Spy):
    identity = "Spy"  # what version 0.3.0 recorded for it


def search(backend, calls=30, run_dir="run", x=X, y=Y, **options):
    budget = Budget(calls=calls)
    return optimize(x, y, backend=backend, max_rows=20, budget=budget, run_dir=run_dir, **options)


def out_of_quota_after(calls):
    def refuse(number, _, answer):
        if number > calls:
            raise QuotaSpent("No credit")
        return answer

    return Spy(refuse)


def next_version(strategy, searches):
    """The same strategy, drawing other random numbers. It adds each `Search` to `searches`."""

    @dataclass(frozen=True)
    class Changed(strategy):
        def search(self, search):
            searches.append(search)
            search.rng = np.random.default_rng(99)
            return super().search(search)

    return Changed()


@pytest.mark.parametrize(
    ("name", "strategy"),
    [("guided", "guided"), ("vipcop", "vipcop"), ("killed", "guided")],
)
def test_an_unfinished_run_of_0_3_0_goes_on_within_its_budget(name, strategy):
    shutil.copytree(ASSETS / "unfinished-0.3.0" / name, "run")
    spy = Spy()
    result = search(spy, strategy=strategy)
    assert result.summary.check.comparisons
    assert result.calls == PAID_BY_0_3_0 + len(spy.requests)
    assert 20 < result.calls <= 30
    assert "another version" in str(result)
    assert "earlier" not in [gain.baseline for gain in result.summary.check.comparisons]
    assert search(spy, strategy=strategy).summary.spend.new_calls == 0


@pytest.mark.parametrize("strategy", ["guided", "vipcop"])
def test_it_starts_from_the_saved_context(strategy):
    shutil.copytree(ASSETS / "unfinished-0.3.0" / strategy, "run")
    saved_cells = X[load("run").rows]
    spy = Spy()
    search(spy, strategy=strategy)
    assert np.isin(spy.requests[0].x[:, 0], saved_cells[:, 0]).mean() >= 0.8


def test_a_new_epoch_is_itself_replayed():
    for folder in ("whole", "run"):
        shutil.copytree(ASSETS / "unfinished-0.3.0/guided", folder)
    whole = search(Spy(), run_dir="whole")
    assert search(out_of_quota_after(6)).stop_reason == "quota"
    resumed = search(Spy())
    assert resumed.contexts == whole.contexts
    assert resumed.calls == whole.calls


@pytest.mark.parametrize(("calls", "is_replaced"), [(13, False), (30, True)])
def test_a_top_up_replaces_an_old_checked_result_only_with_a_searched_one(calls, is_replaced):
    shutil.copytree(ASSETS / "format-1", "run")
    before = load("run")
    options = {"max_rows": 30, "max_columns": 6, "augment": Augment(160, 9), "run_dir": "run"}
    result = optimize(*messy(150), budget=Budget(calls=calls), **options)
    assert result.calls <= calls
    assert load("run").summary.check.comparisons
    assert (result.summary.trace != before.summary.trace) == is_replaced


def test_a_top_up_of_another_version_that_fails_keeps_the_checked_result():
    first = search(Spy(), calls=12)
    search(out_of_quota_after(3), strategy=next_version(Guided, []))
    assert load("run").summary.check == first.summary.check


@pytest.mark.parametrize("classes", [2, 0])
@pytest.mark.parametrize("strategy", [Guided, Vipcop])
def test_the_next_version_is_given_every_answer_but_none_for_the_holdout(strategy, classes):
    x, y = table(200, classes=classes)
    spy = Spy()
    search(spy, calls=14, x=x, y=y, strategy=strategy())
    searches = []
    search(Spy(), x=x, y=y, strategy=next_version(strategy, searches))
    latest = searches[-1]
    recorded = sorted(x[score.context.rows].tobytes() for score in latest.history)
    assert recorded == sorted(request.x.tobytes() for request in spy.requests)
    assert not any(np.isin(score.queries, latest.problem.holdout).any() for score in latest.history)
    assert all(len(score.answer) == len(score.queries) for score in latest.history)


@pytest.mark.parametrize("strategy", [Guided, Vipcop])
def test_a_killed_run_starts_from_its_best_answer_and_learns_from_the_others(strategy):
    search(out_of_quota_after(12), strategy=strategy())
    Path("run/summary.json").unlink()
    searches = []
    # No round is left, and the check's own calls fail, so all that it knows is the history.
    result = search(out_of_quota_after(0), calls=15, strategy=next_version(strategy, searches))
    values = {score.context: score.value for score in searches[-1].history}
    assert values[result.contexts[0]] == max(values.values())
    assert np.isfinite(result.row_errors[result.row_searched]).all()


def test_contexts_add_little_to_the_journal():
    x, y = table(3000)
    optimize(x, y, backend=Spy(), max_rows=500, strategy="vipcop", budget=Budget(calls=20), run_dir="run")
    with closing(Journal(Path("run/journal.sqlite"))) as journal:
        read = journal._part.database.read
        assert read("SELECT max(length(row_positions)) FROM contexts")[0][0] < 2 * 500
        assert read("SELECT count(*) FROM queries") == [(2,)], "the search's, and the check's"


def test_a_comparison_that_cannot_be_replayed_says_what_to_do():
    options = {"max_rows": 20, "draws": 1, "largest": False, "boosting": False, "run_dir": "run"}
    compare(X, Y, backends=[Spy()], budget=Budget(calls=10), **options)
    spy = Spy()
    with pytest.raises(VipcopError, match=r"vipcop report run.*another folder"):
        compare(X, Y, backends=[spy], strategies=[next_version(Guided, [])], **options)
    assert not spy.requests
