"""`start_from` takes over the earlier run's column roles."""

import numpy as np
import pandas as pd
import pytest

from tests.fakes.models import Spy, table
from vipcop_remote import Budget, optimize
from vipcop_remote.errors import VipcopWarning

CELLS, LABELS = table(600, columns=5)
FRAME = pd.DataFrame(CELLS, columns=list("abcde")).assign(
    day=np.arange(600), shop=np.arange(600) // 6, region=np.arange(600) % 7
)
ROLES = {"time": "day", "group": "shop", "ignore": ["e"], "keep": ["d"], "categorical": ["region"]}


def search(frame=FRAME, **options):
    return optimize(frame, LABELS, backend=Spy(), max_rows=40, budget=Budget(calls=12), **options)


@pytest.fixture
def earlier():
    return search(**ROLES)


def test_roles_that_are_not_given_are_the_earlier_runs(earlier):
    assert search(start_from=earlier).summary.roles == earlier.summary.roles


def test_roles_that_are_given_win(earlier):
    roles = search(FRAME.assign(week=FRAME["day"] // 7), start_from=earlier, time="week", keep=["e"]).summary.roles
    assert roles.time == "week"
    assert roles.group == "shop"
    assert roles.keep == ["e"]
    assert roles.ignore == []


def test_a_split_column_that_is_gone_is_named(earlier):
    with pytest.warns(VipcopWarning, match="split by group.*'shop'"):
        result = search(FRAME.drop(columns=["shop", "e"]), start_from=earlier)
    assert result.summary.roles.time == "day"
