"""With no size given, it follows from the model's limits and prices, and a resume keeps it."""

import json

import pytest
from hypothesis import given, settings, strategies as st

from tests.fakes.cloud import Cloud
from tests.fakes.models import Spy, table
from vipcop_remote import Budget, ContextClassifier, Limits, VipcopError, dry_run, optimize
from vipcop_remote.errors import QuotaSpent

X, Y = table(4000)
QUICK = {"strategy": "balanced", "budget": Budget(calls=1)}
ROOM = Limits(rows=10_000, columns=500)


class Metered(Spy):
    """It bills by the context's rows, but never less than for `floor` of them."""

    host = "metered.example"

    def __init__(self, floor, limits=ROOM, **options):
        super().__init__(**options)
        self.floor = floor
        self.limits = limits

    async def price(self, shape, call):
        return max(shape.rows, self.floor)


class ByTheCell(Metered):
    async def price(self, shape, call):
        return (shape.rows + shape.queries) * shape.columns


class DearBatches(Metered):
    """A single row costs the same with any context, and a batch does not."""

    async def price(self, shape, call):
        return max(shape.rows * shape.queries, 10_000)


def model(limits, roomy=False):
    spy = Spy()
    spy.limits = limits
    spy.roomy = roomy
    return spy


def size_of(result):
    return len(result.rows), len(result.columns)


def test_a_table_that_the_cloud_takes_for_the_same_price_is_sent_whole_for_nothing():
    with Cloud() as cloud:
        quote = dry_run(X, Y, backend=cloud.connect())
        result = optimize(X, Y, backend=cloud.connect())
        assert (quote.calls, result.calls, cloud.tokens_billed) == (0, 0, 0)
        assert result.stop_reason == "fits"
        assert quote.notes == result.summary.notes
        assert "whole table" in str(result).splitlines()[0]
        assert len(result.rows) == len(X)
        result.predict(X[:5])
        assert cloud.tokens_billed == 10_000
        assert dry_run(X, Y, backend=cloud.connect(version="v2")).calls == 32


@pytest.mark.parametrize(
    ("backend", "rows"),
    [
        pytest.param(Metered(0), 1000, id="by the row"),
        pytest.param(ByTheCell(0), 1000, id="by the cell"),
        pytest.param(DearBatches(0), 1000, id="dear batches"),
        pytest.param(Metered(10**6, Limits()), 1000, id="unknown limits"),
        pytest.param(Metered(10**6, Limits(rows=1500)), 1500, id="flat price"),
        pytest.param(Metered(10**6, Limits(rows=9000, cells=8000)), 2000, id="few cells"),
        pytest.param(Metered(10**6, Limits(rows=9000, row_pairs=4_500_000)), 1000, id="more calls"),
        pytest.param(model(Limits(rows=2500), roomy=True), 2500, id="a GPU"),
        pytest.param(model(Limits(), roomy=True), 1000, id="a GPU of unknown limits"),
        pytest.param(model(Limits(rows=2500)), 1000, id="a CPU"),
        pytest.param(model(Limits(rows=300)), 300, id="a small model"),
    ],
)
def test_the_rows_follow_from_the_limits_and_the_price(backend, rows):
    assert f"up to {rows:,} of the" in dry_run(X, Y, backend=backend).sends


@given(st.integers(1000, 2800))
@settings(max_examples=8)
def test_a_searched_context_is_nearly_the_largest_at_about_the_same_price(floor):
    sends = dry_run(X, Y, backend=Metered(floor)).sends
    rows = int(sends.split("up to ")[1].split()[0].replace(",", ""))
    assert rows <= 1.1 * floor
    assert rows >= floor or 1.1 * floor < 1200


def test_columns_grow_too_and_a_given_size_stays():
    x, y = table(300, columns=150)
    roomy = model(Limits(rows=5000, columns=120), roomy=True)
    assert size_of(optimize(x, y, backend=roomy, **QUICK)) == (300, 120)
    assert size_of(optimize(x, y, backend=roomy, max_rows=50, **QUICK)) == (50, 120)
    assert size_of(optimize(x, y, backend=roomy, max_columns=7, **QUICK)) == (300, 7)
    assert size_of(optimize(x, y, backend=model(Limits(columns=99)), **QUICK)) == (300, 99)


def test_a_search_backend_limits_the_size_unless_there_is_no_search():
    assert dry_run(X, Y, backend=Metered(10**6), search_backend=model(Limits(rows=50))).calls == 0
    quote = dry_run(X, Y, backend=Metered(2000), search_backend=model(Limits(rows=500)))
    assert "up to 500 of the" in quote.sends


def test_an_option_that_asks_for_a_search_gets_one():
    assert dry_run(X, Y, backend=Metered(10**6), augment="columns").usual_calls == 32


@pytest.mark.parametrize("options", [{}, {"max_rows": 200}])
def test_a_dry_run_and_the_run_give_the_same_advice(options):
    quote = dry_run(X, Y, backend=Metered(2000), **options, **QUICK)
    assert "With max_rows=4000 and max_columns=4, no search is needed." in str(quote)
    result = optimize(X, Y, backend=Metered(2000), **options, **QUICK)
    assert result.summary.notes[: len(quote.notes)] == quote.notes


def out_of_quota(number, _, answer):
    if number > 1:
        raise QuotaSpent("No credit")
    return answer


@pytest.mark.parametrize("run_dir", ["run", None])
@pytest.mark.parametrize("new_floor", [0, 10**6])
def test_a_resume_keeps_its_size_when_the_prices_change(run_dir, new_floor):
    options = {"strategy": "balanced", "budget": Budget(calls=3), "run_dir": run_dir}
    first = optimize(X, Y, backend=Metered(1300, twist=out_of_quota), **options)
    assert first.stop_reason == "quota"
    backend = Metered(new_floor)
    resumed = optimize(X, Y, backend=backend, **options)
    assert len(resumed.rows) == len(first.rows) > 1000
    assert (resumed.run_dir, len(backend.requests)) == (first.run_dir, 2)


@pytest.mark.parametrize("run_dir", ["run", None])
def test_a_folder_with_the_old_default_size_resumes_at_that_size(run_dir):
    first = optimize(X, Y, backend=Metered(10**6), max_rows=1000, run_dir=run_dir, **QUICK)
    manifest = first.run_dir / "run.json"
    fields = json.loads(manifest.read_text())
    del fields["sized"]
    manifest.write_text(json.dumps(fields))
    resumed = optimize(X, Y, backend=Metered(10**6), run_dir=run_dir, **QUICK)
    assert (len(resumed.rows), resumed.summary.spend.new_calls) == (1000, 0)


def test_a_size_that_was_given_is_not_taken_for_the_default():
    for run_dir in (None, "run"):
        optimize(X, Y, backend=Metered(10**6), max_rows=1000, run_dir=run_dir, **QUICK)
    assert len(optimize(X, Y, backend=Metered(10**6), **QUICK).rows) == len(X)
    with pytest.raises(VipcopError, match=r"different max_rows \(1000, not 4000\)"):
        optimize(X, Y, backend=Metered(10**6), run_dir="run", **QUICK)


def test_the_estimators_are_sized_alike():
    classifier = ContextClassifier(model(Limits(rows=5000), roomy=True)).fit(X, Y)
    assert (len(classifier.result_.rows), classifier.result_.calls) == (len(X), 0)
