"""What happens after a search must also work where it sent encodings or learned columns."""

import numpy as np
import pandas as pd
import pytest

from vipcop_remote import Budget, VipcopError, optimize


def sales(rows, seed):
    rng = np.random.default_rng(seed)
    shops = np.where(rng.random(rows) < 0.5, rng.integers(3, size=rows), rng.integers(80, size=rows))
    frame = pd.DataFrame({"shop": [f"shop {shop}" for shop in shops], "size": rng.normal(size=rows)})
    effects = np.random.default_rng(0).normal(size=80) * 3
    return frame, effects[shops] + frame["size"].to_numpy() + rng.normal(size=rows)


@pytest.fixture(scope="module", params=[None, "learned"])
def result(request):
    found = optimize(*sales(2000, 1), max_rows=60, augment=request.param, budget=Budget(calls=10))
    assert any(column.encoding for column in found.summary.predictor.inputs)
    return found


def test_evaluate_says_when_the_encodings_have_learned_from_the_rows(result):
    x, y = sales(2000, 1)
    assert "holds 500 of these 500 rows" in str(result.evaluate(x[:500], y[:500]))
    assert not result.evaluate(*sales(500, 2)).notes


def test_intervals_are_not_calibrated_on_such_rows(result):
    with pytest.raises(VipcopError, match="too narrow"):
        result.conformalize(*sales(2000, 1))
    result.conformalize(*sales(300, 2))


def test_rows_that_are_equal_by_chance_are_not_taken_for_the_searched_ones():
    x, y = sales(2500, 1)
    x["size"] = x["size"].round()
    result = optimize(x[:2000], y[:2000], max_rows=60, budget=Budget(calls=10))
    assert result.saved.row_hashes is not None
    assert "flatters" not in str(result.evaluate(x[2000:], y[2000:]))


def test_an_encoded_column_has_subgroups_and_can_drift(result):
    assert "shop" in {subgroup.column for subgroup in result.summary.check.subgroups}
    x, y = sales(300, 2)
    drift = result.evaluate(x.assign(shop="shop 1"), y).drift
    assert [each.column for each in drift] == ["shop"]


def test_computed_levels_get_plain_names(result):
    table = result.predict_table(sales(5, 2)[0], quantiles=[0.1 * 3, 0.3])
    assert list(table) == ["prediction", "quantile_0.3"]
