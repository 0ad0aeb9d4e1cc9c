"""The live predictor's shortcuts give the numbers that batch prediction does."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from tests.fakes.models import Spy, messy
from vipcop_remote import VipcopError, VipcopWarning, aoptimize
from vipcop_remote.core.schema.columns import Column
from vipcop_remote.workflows.live.cells import CellEncoder, cell_encoder

WORDS = ["007", "1", "7", "Paris", "True", "m", "nan"]
COLUMNS = [
    Column("c", "number"),
    Column("c", "number", offset=1e9, percent=False, magnitudes=[1, 1]),
    Column("c", "number", offset=2.0**60),
    Column("c", "number", spelling="1.234,5"),
    Column("c", "number", percent=True, magnitudes=[0.01, 1]),
    Column("c", "number", duration=True),
    Column("c", "number", empty=True),
    Column("c", "category", WORDS, rare_twins=["PARIS"]),
    Column("c", "category", WORDS, encoding=[0.1 * code for code in range(8)]),
]
ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=-5))])
MOMENTS = st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1), timezones=ZONES)
ODD = [None, pd.NA, pd.NaT, True, np.float32(0.1), np.int64(7), "", " paris", "1.500", "1,5", "12%"]
CELLS = st.one_of(
    st.sampled_from([*ODD, *WORDS, "Lyon", "Nice", "M", "01/02/2023", "1:30"]),
    st.floats(),
    st.integers(-(2**62), 2**62),
    st.decimals(-1000, 1000, places=3).map(str),
)
DATES = st.one_of(
    st.sampled_from([None, pd.NaT, ""]),
    MOMENTS,
    MOMENTS.map(pd.Timestamp),
    MOMENTS.map(datetime.isoformat),
    MOMENTS.map(lambda moment: moment.date().isoformat()),
    MOMENTS.map(lambda moment: f"{moment.day}/{moment:%m/%Y}"),
)


def outcome(encoder, cell):
    try:
        return encoder.encode(cell)
    except VipcopError as error:
        return hash(str(error))


def assert_alike(column, cells):
    quick = cell_encoder(column, lambda _: None)
    general = CellEncoder(column, lambda _: None)
    for cell in cells * 2:  # the first of a kind may take the general way
        assert outcome(quick, cell) == pytest.approx(outcome(general, cell), 1e-15, nan_ok=True)


@pytest.mark.parametrize("column", COLUMNS)
@settings(max_examples=15)
@given(st.lists(CELLS, max_size=4))
def test_a_shortcut_gives_what_a_table_of_one_row_would(column, cells):
    assert_alike(column, cells)


@settings(max_examples=15)
@given(st.lists(DATES, max_size=4))
def test_a_shortcut_for_dates_does_too(cells):
    assert_alike(Column("c", "date", spelling="%d/%m/%Y", offset=1.6e9), cells)


async def test_one_callers_format_does_not_change_anothers_and_a_warning_comes_once():
    frame, labels = messy()
    spy = Spy()
    result = await aoptimize(frame, labels, backend=spy, strategy="random", max_rows=50)
    row = frame.dropna().iloc[0].to_dict()
    async with result.predictor() as live:
        await live.predict([row | {"size": "1,5"}, row | {"size": "1.500"}])
        assert spy.requests[-1].queries[:, 0].tolist() == [1.5, 1.5]
        spellings = ["2021-03-04", "4 March 2021", datetime(2021, 3, 4, tzinfo=None)]
        await live.predict([row | {"joined": spelling} for spelling in spellings])
        assert len(set(spy.requests[-1].queries[:, -1])) == 1
        with pytest.warns(VipcopWarning, match="Unseen categories in 'colour'"):
            await live.predict(row | {"colour": "mauve"})
        await live.predict(row | {"colour": "teal"})
        await live.predict(pd.DataFrame([row | {"colour": "puce"}]))
