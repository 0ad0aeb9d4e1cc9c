"""Subgroups and drift: what is wrong in one part of a table is shown, and luck is not."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from tests.cli.test_commands import run
from tests.fakes.models import Spy, messy
from vipcop_remote import Budget, VipcopError, load, optimize
from vipcop_remote.core.metrics import METRICS
from vipcop_remote.search.subgroups import QUICK_RESAMPLES, SubgroupScorer, slices_of

PLACES = ["Leeds", "York", "Hull", "<b>Bath</b>"]


def stores(seed, rows=1500):
    """In the last place, the label has nothing to do with the features."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"spend": rng.normal(size=rows), "age": rng.integers(18, 90, rows)})
    frame["place"] = rng.choice(PLACES, rows)
    signal = np.where(frame["place"] == PLACES[-1], rng.normal(size=rows), frame["spend"])
    return frame, pd.Series(signal + 0.3 * rng.normal(size=rows) > 0, name="bought")


@pytest.fixture(scope="module")
def result():
    return optimize(*stores(0, 4000), max_rows=60, strategy="balanced", budget=Budget(calls=3))


def test_each_subgroup_has_its_own_metric_and_the_bad_one_is_flagged(result):
    frame, labels = stores(1)
    found = result.evaluate(frame, labels, by="place")
    scores = result.predict_proba(frame)[:, 1]
    for each in found.subgroups:
        rows = frame["place"] == each.label
        assert (each.rows, each.value) == (rows.sum(), pytest.approx(roc_auc_score(labels[rows], scores[rows])))
        assert each.low < each.value < each.high
    assert found.table().query("is_weak")["label"].tolist() == [PLACES[-1]]
    assert "clearly worse than the whole" in str(found)
    assert not found.drift


def test_by_takes_several_columns_or_values_and_cuts_a_quantity_into_quarters(result):
    frame, labels = stores(1, 400)
    found = result.evaluate(frame, labels, by=["PLACE", "age"]).table()
    assert found.groupby("column")["rows"].agg(["size", "sum"]).to_numpy().tolist() == [[4, 400], [4, 400]]
    assert found["label"].str.startswith("18 to ").any()

    batches = np.where(labels, "buyers", None)
    batches[:200] = "mixed"
    found = result.evaluate(frame, labels, by=batches, metric="f1")
    values = {each.label: each.value for each in found.subgroups}
    mixed = f1_score(labels[:200], result.predict(frame)[:200])
    assert values == {"mixed": pytest.approx(mixed), "buyers": None, "(missing)": None}


@pytest.mark.parametrize(("by", "message"), [("plaice", "Did you mean 'place'"), (np.zeros(3), "for a table of")])
def test_a_wrong_by_is_refused_before_any_call(result, by, message):
    spy = Spy()
    with pytest.raises(VipcopError, match=message):
        result.using(spy).evaluate(*stores(1, 100), by=by)
    assert not spy.requests


def test_the_searchs_report_shows_the_bad_place_and_the_shared_one_does_not_name_it(result):
    worst = result.summary.check.subgroups[0]
    assert (worst.column, worst.label, worst.is_weak) == ("place", PLACES[-1], True)
    assert [gain.baseline for gain in worst.comparisons][:2] == ["random", "balanced"]
    assert "Weakest:  'place' = '<b>Bath</b>'" in str(result)
    assert "&lt;b&gt;Bath" in result.report()
    assert "<b>Bath" not in result.report()
    shared = result.report(share=True)
    assert "Subgroup 1" in shared
    assert not any(place in shared for place in ("Bath", "Leeds", "York", "Hull"))


def scored_against_a_like_baseline(seed, harm):
    """Thirty small subgroups. Both answers are equally noisy, but for `harm` in subgroup 0."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(30, size=3000)
    y = rng.normal(size=3000)
    chosen = y + rng.normal(size=3000) * np.where(codes == 0, harm, 1)
    scorer = SubgroupScorer(METRICS["rmse"], y, chosen, None, seed, QUICK_RESAMPLES)
    slices = slices_of("shop", codes, list(map(str, range(30))))
    return scorer.score(slices, len(slices), {"random": [y + rng.normal(size=3000)]})


def test_many_small_subgroups_seldom_raise_an_alarm_by_luck_and_real_harm_does():
    def alarms(found):
        return [each.label for each in found if each.is_weak or each.comparisons[0].verdict == "worse"]

    assert sum(bool(alarms(scored_against_a_like_baseline(seed, harm=1))) for seed in range(10)) <= 1
    harmed = scored_against_a_like_baseline(0, harm=3)
    assert alarms(harmed) == ["0"]
    assert harmed[0].comparisons[0].verdict == "worse"


@pytest.mark.filterwarnings("ignore:Unseen categories")
def test_drift_names_the_changed_columns_even_those_that_the_context_lacks():
    frame, labels = messy(1500)
    optimize(frame, labels, max_rows=40, max_columns=2, budget=Budget(calls=4), run_dir="run")
    result = load("run")
    for rows in (40, 1000):
        assert not result.evaluate(*messy(rows, seed=1)).drift

    new, labels = messy(1000, seed=2)
    new["joined"] += pd.Timedelta(days=700)
    new["plan"] = new["plan"].cat.rename_categories({"pro": "premium"})
    new.loc[:399, "count"] = None
    changes = {each.column: each.change for each in result.evaluate(new, labels).drift}
    assert set(changes) == {"joined", "plan", "count"}
    assert changes["count"].startswith("missing in 4")

    new, labels = messy(1000, seed=2)
    assert [each.column for each in result.evaluate(new, labels.where(labels.index % 2 > 0, "churn")).drift] == [
        "outcome"
    ]


def test_the_command():
    for seed, name in enumerate(["old.csv", "new.csv"]):
        frame, labels = stores(seed, 600)
        frame.assign(bought=labels, spend=frame["spend"] + seed).to_csv(name, index=False)
    run("optimize", "old.csv", "--target", "bought", "--ignore", "place", "--max-rows", 40, "--calls", 1, "--out", "a")
    found = json.loads(run("evaluate", "a", "new.csv", "--by", "place", "--json").stdout)
    assert sorted(each["label"] for each in found["subgroups"]) == sorted(PLACES)
    assert [each["column"] for each in found["drift"]] == ["spend"]

    summary = json.loads(Path("a/summary.json").read_text())
    del summary["profiles"]
    Path("a/summary.json").write_text(json.dumps(summary))
    assert "Drift was not checked" in run("evaluate", "a", "new.csv").stdout
