"""Quantiles and intervals cover what they say, and cost no call that the user is not told of."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy.stats import norm

from vipcop_remote import Budget, ContextRegressor, Ensemble, VipcopError, VipcopWarning, load, optimize
from vipcop_remote.backend import Backend
from vipcop_remote.errors import Stopped
from vipcop_remote.search.spread import MODEL_LEVELS, fit_spread


def table(rows, seed):
    """The first column sets the mean, and the second how noisy the label is."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(rows, 2))
    return x, 10 * x[:, 0] + noise_of(x) * rng.normal(size=rows)


def noise_of(x):
    return 0.1 + 2 * x[:, 1]


X_NEW, Y_NEW = table(5000, 1)


class Means(Backend):
    """It knows the true mean."""

    name = "means"
    identity = "the same model"

    def __init__(self):
        self.requests = []

    async def predict(self, request):
        self.requests.append(request)
        means = 10 * request.queries[:, 0]
        if not request.quantiles:
            return means
        widths = self.widths(request.queries)[:, None]
        return np.column_stack([means, means[:, None] + widths * norm.ppf(request.quantiles)])


class TooSure(Means):
    has_quantiles = True

    def widths(self, x):
        return noise_of(x) / 3


class RepeatsTheMean(TooSure):
    def widths(self, x):
        return np.zeros(len(x))


class Remote(Means):
    host = "models.example"


def searched(backend, **options):
    options = {"strategy": "random", "max_rows": 100, **options}
    return optimize(*table(25_000, 0), backend=backend, **options)


def covered(interval, y=Y_NEW):
    return (interval[:, 0] <= y) & (y <= interval[:, 1])


@pytest.mark.parametrize("model", [Means, TooSure, RepeatsTheMean])
def test_intervals_and_quantiles_cover_what_they_say_for_one_call(model):
    result = searched(model())
    for coverage in (0.5, 0.9):
        hits = covered(result.predict_interval(X_NEW, coverage))
        assert hits.mean() == pytest.approx(coverage, abs=0.03)
    levels = [0.8, 0.05, 0.33]
    below = Y_NEW[:, None] <= result.predict_quantiles(X_NEW, levels)
    assert below.mean(0) == pytest.approx(levels, abs=0.03)
    frame = result.predict_table(X_NEW, quantiles=[0.1, 0.9])
    assert list(frame) == ["prediction", "quantile_0.1", "quantile_0.9"]
    assert np.array_equal(frame["prediction"], result.predict(X_NEW))
    assert result.prediction_calls == 1


def test_a_models_own_quantiles_shape_the_intervals_and_add_no_call_to_the_search(tmp_path):
    result = searched(TooSure(), run_dir=tmp_path)
    assert result.calls == searched(Means()).calls
    interval = load(tmp_path, backend=TooSure()).predict_interval(X_NEW)
    is_noisy = X_NEW[:, 1] > 0.8
    assert covered(interval)[is_noisy].mean() == pytest.approx(0.9, abs=0.04)

    own = result.predict_quantiles(X_NEW, [0.93, 0.07], calibrated=False)
    assert np.allclose(own[:, 0] - own[:, 1], 2 * norm.ppf(0.93) * noise_of(X_NEW) / 3)
    # The same run on a model without quantiles falls back on its residuals.
    assert covered(result.using(Means()).predict_interval(X_NEW)).mean() == pytest.approx(0.9, abs=0.03)


def test_a_model_without_quantiles_is_not_paid_for_its_own():
    result = searched(Means())
    with pytest.raises(VipcopError, match="no quantiles of its own"):
        result.predict_quantiles(X_NEW, calibrated=False)
    assert result.prediction_calls == 0


def test_many_zeros_and_a_long_tail_are_covered_in_each_quarter():
    rng = np.random.default_rng(0)
    means = rng.lognormal(size=24_000)
    y = means * rng.lognormal(size=len(means)) * (rng.uniform(size=len(means)) > 0.25)
    interval = fit_spread(y[:4000], means[:4000]).interval(means[4000:], 0.9)
    assert (interval[:, 0] == 0).all()
    hits = covered(interval, y[4000:])[means[4000:].argsort()]
    assert hits.reshape(4, -1).mean(1) == pytest.approx([0.9] * 4, abs=0.03)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(10, 900), st.integers(0, 99), st.sampled_from([0, 1, 9]), st.booleans())
def test_quantiles_are_finite_and_never_cross(rows, seed, decimals, with_quantiles):
    rng = np.random.default_rng(seed)
    y = np.maximum(rng.normal(size=rows), -1).round(decimals)
    answer = rng.normal(scale=seed % 3, size=(2 * rows, 1 + len(MODEL_LEVELS))).round(decimals)
    answer = answer if with_quantiles else answer[:, 0]
    quantiles = fit_spread(y, answer[:rows]).quantiles(answer[rows:], np.linspace(0.001, 0.999, 30))
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) >= -1e-9).all()


def test_a_whole_table_pays_one_announced_call_once():
    model = Remote()
    result = optimize(*table(3000, 0), backend=model, max_rows=3000)
    assert any("further call" in note for note in result.summary.notes)
    assert result.dry_run(X_NEW, quantiles=[0.5]).calls == 2
    with pytest.raises(VipcopError, match="budget of 1 calls"):
        result.predict_interval(X_NEW, budget=Budget(calls=1))
    assert not model.requests

    with pytest.warns(VipcopWarning, match="1 further call"):
        interval = result.predict_interval(X_NEW, budget=Budget(calls=2))
    assert covered(interval).mean() == pytest.approx(0.9, abs=0.03)
    assert [request.shape[:2] for request in model.requests] == [(2000, 1000), (3000, 5000)]
    result.predict_interval(X_NEW[:9])
    assert result.prediction_calls == 3
    assert pickle.loads(pickle.dumps(result)).summary.predictor.spread


@pytest.mark.parametrize("role", ["group", "time"])
def test_a_whole_table_holds_out_whole_groups_or_its_latest_rows(role):
    x, y = table(300, 0)
    frame = pd.DataFrame(x, columns=["a", "b"]).assign(unit=np.arange(300) // 10)
    model = Means()
    optimize(frame, y, backend=model, keep=["unit"], **{role: "unit"}).predict_interval(frame[:3])
    first = model.requests[0]
    assert not np.isin(first.queries[:, 2], first.x[:, 2]).any()
    assert role == "group" or first.queries[:, 2].min() > first.x[:, 2].max()


def test_a_run_without_its_final_check_is_refused_until_it_is_conformalized():
    def stop(progress):
        if progress.stage == "Checking":
            raise Stopped("Enough.", "interrupted")

    result = searched(Means(), on_progress=stop)
    with pytest.raises(VipcopError, match=r"final check.*conformalize"):
        result.predict_interval(X_NEW)
    context = result.context_table()
    with pytest.raises(VipcopError, match="context itself holds"):
        result.conformalize(context.iloc[:, :2], context.iloc[:, 2])
    assert result.prediction_calls == 0

    mended = pickle.loads(pickle.dumps(result.conformalize(*table(2000, 2))))
    assert covered(mended.predict_interval(X_NEW)).mean() == pytest.approx(0.9, abs=0.03)


def test_levels_that_the_rows_cannot_show_are_warned_of():
    model = ContextRegressor().fit(*table(150, 0))
    assert model.predict_quantiles(X_NEW[:4]).shape == (4, 3)
    with pytest.warns(VipcopWarning, match="extrapolated"):
        far = model.predict_interval(X_NEW[:4], 0.999)
    assert (far[:, 1] > model.predict_interval(X_NEW[:4], 0.95)[:, 1]).all()
    assert model.result_.predict_interval(X_NEW[:0]).shape == (0, 2)


def test_bad_requests_are_refused_before_any_call():
    model = Means()
    result = optimize(*table(90, 0), backend=model)
    for levels in ([], [0, 0.5], [10, 90], [np.nan], "0.5"):
        with pytest.raises(VipcopError, match="between 0 and 1"):
            result.predict_quantiles(X_NEW, levels)
    with pytest.raises(VipcopError, match="coverage must"):
        result.predict_interval(X_NEW, 90)
    with pytest.raises(VipcopError, match="too few rows"):
        optimize(*table(20, 0), backend=model).predict_interval(X_NEW)
    with pytest.raises(VipcopError, match="classification run"):
        optimize(X_NEW[:90], Y_NEW[:90] > 5, backend=model).predict_interval(X_NEW)
    assert not model.requests


def test_a_services_own_quantiles_are_used_with_several_contexts(fake):
    with fake() as service:
        options = {"strategy": Ensemble(contexts=2), "max_rows": 60, "budget": Budget(calls=4)}
        result = optimize(*table(2500, 0), backend=service.connect(), **options)
        assert result.summary.predictor.spread.model_levels
        assert service.billed == result.calls
        hits = covered(result.predict_interval(X_NEW[:1000]), Y_NEW[:1000])
    assert hits.mean() == pytest.approx(0.9, abs=0.05)


def test_an_old_folder_of_chosen_rows_is_refused_until_it_is_conformalized():
    result = load(Path(__file__).parents[1] / "assets" / "format-2-numbers")
    rows = result.context_table()
    labels = rows.pop(result.summary.target)
    with pytest.raises(VipcopError, match="older version"):
        result.predict_interval(rows)
    assert result.conformalize(rows, labels + 1).predict_interval(rows, 0.5).shape == (len(rows), 2)
