import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from tests.fakes.models import Spy, table
from vipcop_remote import Budget, optimize


def test_it_beats_both_baselines_on_noisy_labels_and_values_them_low():
    x, y = table(5000, noise=0.05)
    flipped = np.random.default_rng(1).random(3000) < 0.25
    validation = (x[3000:], y[3000:])
    result = optimize(x[:3000], y[:3000] ^ flipped, validation=validation, max_rows=100, metric="accuracy")
    assert [each.verdict for each in result.summary.check.comparisons] == ["better", "better"]
    assert flipped[result.rows].mean() < 0.1
    assert roc_auc_score(flipped, -result.label_quality) > 0.9
    assert roc_auc_score(flipped, -result.row_values) > 0.9


def test_it_finds_columns_that_matter_only_together_and_sends_few():
    x = np.random.default_rng(0).normal(size=(2000, 24))
    y = x[:, 5] * x[:, 11] > 0
    results = [optimize(x, y, max_rows=150, max_columns=16, seed=seed) for seed in range(3)]
    assert all({5, 11} <= set(result.columns) for result in results)
    assert np.median([len(result.columns) for result in results]) <= 4
    assert np.median([set(np.argsort(-result.column_values)[:2]) == {5, 11} for result in results])


def test_class_weights_follow_the_metric():
    x, y = table(4000, classes=10, noise=0.6)
    y = y == 9
    balanced = optimize(x, y, max_rows=200, metric="balanced_accuracy")
    plain = optimize(x, y, max_rows=200, metric="log_loss")

    def share_before_calibration(result):
        return result.predict_proba(x, calibrated=False).argmax(1).mean()

    assert share_before_calibration(balanced) > 1.5 * share_before_calibration(plain)
    assert balanced.predict(x).mean() > 2 * plain.predict(x).mean()


def test_regression_beats_a_random_context():
    x, y = table(5000, classes=0, noise=0.5)
    result = optimize(x, y, max_rows=60)
    assert result.summary.metric == "rmse"
    assert result.summary.check.comparisons[0].verdict == "better"


def test_a_users_metric_steers_the_decision():
    x, y = table(4000, classes=10, noise=0.8)
    y = (y == 9).astype(int)

    def mean_f1(metric):
        results = (optimize(x[:2500], y[:2500], max_rows=200, metric=metric, seed=seed) for seed in range(3))
        return np.mean([f1_score(y[2500:], result.predict(x[2500:])) for result in results])

    assert mean_f1(f1_score) > mean_f1("accuracy") + 0.02


@pytest.mark.parametrize("strategy", ["guided", "balanced"])
def test_probabilities_keep_the_tables_class_shares(strategy):
    x, y = table(1000, classes=50)
    result = optimize(x, y == 49, strategy=strategy, max_rows=32)
    assert (y[result.rows] == 49).mean() > 0.15
    assert 0.01 < result.predict_proba(x)[:, 1].mean() < 0.035


def test_it_favours_rows_like_the_validation_rows_that_it_is_given():
    x, y = table(4000)
    x[:1500, 2] += 6  # an earlier period, which the validation rows do not come from
    validation = (np.tile(x[3000:], (2, 1)), np.tile(y[3000:], 2))
    result = optimize(x[:3000], y[:3000], validation=validation, max_rows=100)
    assert (result.rows < 1500).mean() < 0.15


def test_it_stops_and_says_so_when_calls_no_longer_pay():
    result = optimize(*table(3000), max_rows=200, budget=Budget(calls=600))
    assert result.stop_reason == "plateau"
    assert result.calls < 300
    assert result.summary.check
    assert "stopped paying" in str(result)


def test_a_swap_that_does_clear_harm_is_undone():
    x, y = table(4000)

    def poisoned(number, request, answer):
        return np.full_like(answer, 0.5) if number in (5, 6) else answer

    spy = Spy(poisoned)
    optimize(x, y, backend=spy, max_rows=100, keep=range(4), budget=Budget(calls=12))
    rows = [set(each.x[:, 0]) for each in spy.requests]
    shared_with_last = [len(rows[7] & each) for each in rows]
    assert max(shared_with_last[2:4]) > max(shared_with_last[4:6])


def test_where_all_rows_fit_the_calls_go_on_columns_and_unseen_ones_are_marked():
    rng = np.random.default_rng(0)
    spy = Spy()
    x = rng.normal(size=(400, 1500))
    result = optimize(x, x[:, :4].sum(1) > 0, backend=spy, max_rows=400, max_columns=16)
    assert {0, 1, 2, 3} <= set(result.columns)
    assert len(result.rows) == 400
    assert result.calls >= 15
    assert {0, 1, 2, 3} <= set(np.argsort(-result.column_values)[:10])
    check_size = len(spy.requests[-1].queries)
    checking = [request for request in spy.requests if len(request.queries) == check_size]
    searching = spy.requests[: -len(checking)]
    sent = {value for request in [*searching, checking[0]] for value in request.x.ravel()}
    assert np.array_equal(result.column_searched, [bool(sent.intersection(column)) for column in x.T])
    assert len({request.queries.shape[0] for request in searching}) > 1
    assert not any(np.isin(request.queries[:, 0], request.x[:, 0]).any() for request in searching)


def test_useless_columns_of_a_narrow_table_are_dropped_on_evidence():
    x, y = table(4000, columns=12)
    columns = optimize(x, y, backend=Spy(), max_rows=100).columns
    assert {0, 1} <= set(columns)
    assert len(columns) < 9


def test_columns_are_not_dropped_because_the_wider_contexts_failed():
    def fail_at_full_width(number, request, answer):
        if number in (3, 4) and request.x.shape[1] == 12:
            raise ValueError("no")
        return answer

    spy = Spy(fail_at_full_width)
    result = optimize(*table(4000, columns=12), backend=spy, max_rows=100, budget=Budget(calls=7))
    assert spy.requests[3].x.shape[1] < 12
    assert len(result.columns) == 12


def test_a_column_that_is_constant_in_the_training_rows_is_not_chosen():
    x, y = table(600, columns=60, classes=0)
    x[:, 59] = 0.1
    x[500, 59] = 1
    result = optimize(x, y, backend=Spy(), max_rows=100, max_columns=2)
    assert list(result.columns) == [0, 1]


def test_nothing_is_searched_where_the_kept_columns_leave_no_choice():
    result = optimize(*table(300, 20), backend=Spy(), max_columns=2, keep=[3, 0])
    assert list(result.columns) == [0, 3]
    assert result.calls <= 3


def test_a_wild_cell_that_would_set_a_columns_scale_stays_out():
    x, y = table(4000)
    wild = np.arange(0, 4000, 200)
    x[wild, 0] *= 10_000
    assert not np.isin(wild, optimize(x, y, max_rows=300, budget=Budget(calls=12)).rows).any()
