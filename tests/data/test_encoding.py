"""Target encodings: what goes into them, when they are sent, and that a result keeps them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from tests.fakes.models import Spy
from vipcop_remote import Augment, Budget, VipcopWarning, load, optimize
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.encoding import with_encodings
from vipcop_remote.data.splitting import split

SMALL = {"max_rows": 100, "budget": Budget(calls=12)}


def shops(rows=3000, count=150, seed=0, classes=2):
    """The label follows from the shop, and there are more shops than a context has rows."""
    rng = np.random.default_rng(seed)
    shop = rng.integers(count, size=rows)
    signal = np.random.default_rng(0).normal(size=count)[shop] + 0.4 * rng.normal(size=rows)
    frame = pd.DataFrame({"noise": rng.normal(size=rows), "shop": [f"shop {each}" for each in shop]})
    frame = frame.assign(size=rng.normal(size=rows), day=rng.integers(50, size=rows), who=rng.integers(60, size=rows))
    return frame, np.digitize(signal, np.linspace(-1, 1, classes + 1)[1:-1]) if classes else signal


def encoded(problem):
    problem = with_encodings(problem, np.random.default_rng(0))
    return problem.x[:, problem.encodings[1].twin]


def split_shops(seed, classes=2, **roles):
    frame, y = shops(400, 12, seed, classes)
    task = "classification" if classes else "regression"
    return split(build_problem(frame, y, task=task, **roles), np.random.default_rng(seed))


@given(st.integers(0, 99), st.sampled_from([0, 2, 3]), st.sampled_from([{}, {"time": "day"}, {"group": "who"}]))
def test_no_validation_or_holdout_label_enters(seed, classes, roles):
    problem = split_shops(seed, classes, **roles)
    before = encoded(problem)
    problem.y[np.concatenate([problem.validation, problem.holdout])] = 0
    assert np.array_equal(encoded(problem), before)


@pytest.mark.parametrize("roles", [{}, {"group": "who"}, {"time": "day"}])
def test_a_row_is_not_told_its_own_label_nor_its_groups_nor_its_days(roles):
    """Each shop is one group's, or one day's, and the labels are that unit's coin toss."""
    rng = np.random.default_rng(0)
    unit = np.arange(2000) // 4
    frame = pd.DataFrame({"noise": rng.normal(size=2000), "shop": [f"shop {each}" for each in unit]})
    y = rng.integers(2, size=500)[unit] if roles else rng.integers(2, size=2000)
    problem = split(build_problem(frame.assign(day=unit, who=unit), y, **roles), rng)
    cells = encoded(problem)[problem.train]
    assert abs(cells[y[problem.train] == 1].mean() - cells[y[problem.train] == 0].mean()) < 0.02


def test_with_time_a_row_learns_only_from_earlier_ones():
    problem = split_shops(0, time="day")
    first = problem.train[problem.times[problem.train] == 0]
    assert np.ptp(encoded(problem)[first]) == 0


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_table_speaks_through_a_column_of_many_categories(classes):
    frame, y = shops(classes=classes)
    result = optimize(frame, y, task="classification" if classes else "regression", run_dir="run", **SMALL)
    assert all(gain.verdict == "better" for gain in result.summary.check.comparisons)
    assert "mean target" in str(result)
    assert list(frame.columns[result.columns]) == result.column_names
    assert len(result.column_values) == frame.shape[1]
    assert list(load("run").context_table()["shop"]) == list(frame["shop"][result.rows])

    new, labels = shops(500, seed=1, classes=classes)
    evaluation = load("run").evaluate(new, labels)
    assert evaluation.value == result.evaluate(new, labels).value
    assert evaluation.value == pytest.approx(result.summary.check.value, abs=0.08)


def test_categories_too_rare_for_a_code_are_encoded_too():
    frame, y = shops(16_000, 2000)
    result = optimize(frame, y, **SMALL)
    assert result.evaluate(*shops(1000, 2000, seed=1)).value > 0.9


def test_codes_are_sent_where_the_model_does_better_on_them():
    def reads_only_codes(number, request, answer):
        if not request.categorical:
            return answer[::-1]
        votes = request.queries[:, [request.categorical[0]]] == request.x[:, request.categorical[0]]
        share = (votes @ request.y + 0.5) / (votes.sum(1) + 1)
        return np.column_stack([1 - share, share])

    frame, y = shops(count=12)
    result = optimize(frame, y, backend=Spy(reads_only_codes), **SMALL)
    assert result.summary.check.delivered is None
    assert "mean target" not in str(result)


def test_a_kept_column_is_sent_as_it_is():
    frame, y = shops()
    assert "mean target" not in str(optimize(frame, y, keep=["shop"], **SMALL))


def test_a_table_that_is_sent_whole_says_that_encodings_were_not_tried():
    assert "sent as plain codes: 'shop'" in str(optimize(*shops(500)))


def test_boosting_has_the_encodings_even_where_the_search_has_synthetic_rows_instead():
    frame, y = shops(12_000, 1500)
    result = optimize(frame, y, augment=Augment(rows=10_000), max_rows=100, budget=Budget(calls=3))
    assert result.summary.check.boosting.value > 0.9


def test_an_unseen_category_counts_as_missing_and_is_named():
    frame, y = shops()
    result = optimize(frame, y, **SMALL)
    with pytest.warns(VipcopWarning, match="Unseen categories in 'shop'.*'new'"):
        unseen = result.predict_proba(frame[:5].assign(shop="new"))
    assert np.array_equal(unseen, result.predict_proba(frame[:5].assign(shop=None)))


def test_next_months_search_is_judged_on_rows_that_no_earlier_encoding_saw():
    frame, y = shops(4000)
    earlier = optimize(frame[:3000], y[:3000], **SMALL)
    result = optimize(frame, y, start_from=earlier, **SMALL)
    assert result.row_searched[:3000].all()
    assert "earlier" in [gain.baseline for gain in result.summary.check.comparisons]

    with pytest.warns(VipcopWarning, match="none is a fair test"):
        again = optimize(frame[:3000], y[:3000], start_from=earlier, seed=1, **SMALL)
    assert "earlier" not in [gain.baseline for gain in again.summary.check.comparisons]
