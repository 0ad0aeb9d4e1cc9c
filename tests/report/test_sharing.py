"""A page that is meant to be shared holds no cell of the table."""

import numpy as np
import pandas as pd
from hypothesis import given, strategies as st

from tests.fakes.models import Spy, table
from vipcop_remote import Budget, compare, optimize
from vipcop_remote.errors import Fatal
from vipcop_remote.report.sharing import without_cells


def patients():
    x, y = table()
    return pd.DataFrame(x).assign(diagnosis=np.resize(["Lupus", "lupus", "gout"], 600)), y


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_quoted_cell_is_masked_and_a_columns_name_is_not(first, second):
    note = f"The model's rows: {'#' + first!r} and {'#' + second!r} in 'city'."
    assert without_cells([note], ["city"]) == ["The model's rows: '…' and '…' in 'city'."]


def test_the_shared_page_keeps_a_note_and_drops_the_cells_in_it():
    result = optimize(*patients(), backend=Spy(), max_rows=40, budget=Budget(calls=5))
    assert "Lupus" in result.report()
    assert "upus" not in result.report(share=True)
    assert "one value written in two ways" in result.report(share=True)


def test_the_shared_page_drops_an_error_that_echoes_a_cell():
    def fail_later(number, request, answer):
        if number > 2:
            raise Fatal("bad value 31337.5")
        return answer

    result = optimize(*table(), backend=Spy(fail_later), max_rows=40)
    assert "31337.5" in result.report()
    assert "31337.5" not in result.report(share=True)


def test_a_comparisons_page_holds_no_cell():
    page = compare(*patients(), backends=[Spy()], strategies=[], max_rows=40, draws=1, boosting=False).report()
    assert "upus" not in page
    assert "diagnosis" in page
