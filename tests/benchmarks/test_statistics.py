import pandas as pd
import pytest

from benchmarks.study import paper
from benchmarks.study.statistics import critical_difference, improvement, permutation_p


def test_the_papers_improvements_come_out_of_its_own_table():
    scores = paper.table_3()
    found = [improvement(scores["vipcop"], scores[name]) for name in paper.BASELINES]
    assert found == pytest.approx(paper.IMPROVEMENTS["all"], abs=0.025)


def test_the_permutation_test_is_exact_on_few_tables():
    assert permutation_p(pd.Series([2, 3, 4, 5, 6]), pd.Series([1] * 5), "greater") == 1 / 32


def test_the_critical_difference_is_nemenyis():
    assert critical_difference(methods=4, tables=14) == pytest.approx(2.569 * (20 / 84) ** 0.5, abs=1e-3)
