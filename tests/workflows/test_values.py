"""Values, errors and label quality: on a result, in its folder and in its report."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.fakes.models import table
from vipcop_remote import Budget, Context, Cost, Plan, load, optimize

ASSETS = Path(__file__).parents[1] / "assets"
X, Y = table()
SMALL = {"max_rows": 50, "budget": Budget(calls=14)}


class FirstRowsBy:
    """Chooses the rows with the largest cells in one column."""

    name = "first rows"
    is_baseline = True

    def __init__(self, column):
        self.column = column

    def cost(self, search):
        return Cost(0)

    async def search(self, search):
        train = search.problem.train
        rows = train[np.argsort(-search.problem.x[train, self.column])[: search.rows]]
        yield Plan([Context(rows, search.problem.usable)])


def test_errors_and_label_quality_are_saved_for_each_row_and_column():
    labels = pd.Series(Y, dtype=float).mask(np.arange(len(Y)) == 7)
    result = optimize(X, labels, run_dir="run", **SMALL)
    assert np.array_equal(np.isfinite(result.row_errors), result.row_searched)
    assert np.flatnonzero(np.isnan(result.label_quality)).tolist() == [7]
    assert result.column_errors.shape == (4,)
    for name in ("row_errors", "column_errors", "label_quality"):
        assert np.array_equal(getattr(load("run"), name), getattr(result, name), equal_nan=True)


def test_without_a_forest_there_is_no_label_quality():
    result = optimize(X, Y, strategy="vipcop", **SMALL)
    assert np.isnan(result.label_quality).all()
    assert "doubtful labels" not in result.report()


def test_the_page_ranks_estimated_rows_without_ties_and_lists_doubtful_labels():
    flipped = np.argsort(-np.abs(X[:, 0] + 0.7 * X[:, 1]))[:60:6]
    labels = Y.copy()
    labels[flipped] ^= 1
    result = optimize(X, labels, **SMALL)
    shown = result.summary.highlights
    assert all(result.row_searched[row.row] for row in shown.best_rows + shown.worst_rows)
    assert len({row.row for row in shown.doubtful_rows} & set(flipped)) >= 4
    section = result.report().split("Most valuable rows")[1].split("</section>")[0]
    assert len(set(re.findall(r"<td>(\S+) ± ", section))) == 8
    assert "doubtful labels</h2>" not in result.report(share=True)


def test_the_report_says_how_the_context_differs_and_the_shared_page_only_where():
    colour = np.where(np.arange(len(Y)) % 4, "amber", "violet")
    frame = pd.DataFrame(X, columns=list("abcd")).assign(colour=colour)
    by_number = optimize(frame, Y, strategy=FirstRowsBy(3), **SMALL)
    assert re.search(r"It has: .*'d': 1\.\d\d standard deviations higher", str(by_number))

    by_category = optimize(frame, Y, strategy=FirstRowsBy(4), **SMALL)
    assert re.search(r"colour: &#39;\w+&#39; in (0|100)% of rows", by_category.report())
    shared = by_category.report(share=True)
    assert "<dd>colour</dd>" in shared
    assert not re.search("amber|violet", shared)


def test_in_regression_it_compares_the_target():
    result = optimize(*table(classes=0), strategy=FirstRowsBy(0), **SMALL)
    assert "a higher target" in str(result)
    assert "Target&#39;s spread" in result.report()


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_an_old_folder_keeps_its_values_and_its_captions(name):
    result = load(ASSETS / name)
    values = pd.read_parquet(ASSETS / name / "row_values.parquet")["value"]
    assert np.array_equal(result.row_values, values)
    assert np.isnan(result.row_errors).all()
    assert np.isnan(result.column_errors).all()
    assert "standard error" not in result.report()


def test_label_quality_is_recovered_from_the_second_format_only():
    result = load(ASSETS / "format-2")
    assert np.allclose(result.label_quality[result.rows], result.row_values[result.rows] / 1.25)
    assert result.label_quality.max() == pytest.approx(1)
    assert np.isnan(load(ASSETS / "format-1").label_quality).all()
