"""Rates, a pool's limits and a dry run's destinations are what the user was told."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from tabpfn_client import hosted

from tests.fakes.models import Spy, neighbours, table
from vipcop_remote import Budget, Limits, Request, connect, dry_run, load, optimize, read_options
from vipcop_remote.errors import InputError
from vipcop_remote.scoring.replies import checked
from vipcop_remote.scoring.throttle import parse_rate

X, Y = table(300)


@pytest.mark.parametrize(
    ("rate", "requests", "seconds"),
    [
        ("1/200ms", 1, 0.2),
        ("1/0.5s", 1, 0.5),
        ("5/ms", 5, 0.001),
        ("3 / 2 Mins", 3, 120),
        ("9/hours", 9, 3600),
    ],
)
def test_a_rate_is_read_in_its_own_unit(rate, requests, seconds):
    assert parse_rate(rate) == [(requests, pytest.approx(seconds))]


@pytest.mark.parametrize("rate", ["1/0s", "0/s", "1/month", "1/200", "1/ss"])
def test_an_unclear_rate_is_refused(rate):
    with pytest.raises(InputError, match="Cannot read the rate"):
        parse_rate(rate)


class Member(Spy):
    def __init__(self, tokens, limits, query_rows=4500, rate="1000/s"):
        super().__init__()
        self.tokens = tokens
        self.limits = limits
        self.query_rows = query_rows
        self.rates = {"predict": rate}

    async def price(self, shape, call):
        return self.tokens


def test_a_pool_has_its_members_strictest_limits():
    pool = connect(
        [Member(1, Limits(rows=90)), Member(1, Limits(rows=200, columns=3), 50, "2/min")],
    ).backend
    assert pool.limits == Limits(rows=90, columns=3)
    assert pool.query_rows == 50
    assert (2, 60) in parse_rate(pool.rates["predict"])


def test_a_pool_keeps_a_token_budget():
    members = [Member(10, Limits()), Member(100, Limits())]
    optimize(X, Y, backend=members, max_rows=40, budget=Budget(tokens=1500))
    assert 0 < sum(each.tokens * len(each.requests) for each in members) <= 1500


def test_a_run_on_a_local_pool_predicts_anywhere():
    optimize(
        X,
        Y,
        backend=["builtin", "builtin"],
        max_rows=40,
        budget=Budget(calls=8),
        run_dir="run",
    )
    shutil.rmtree("cache", ignore_errors=True)
    assert len(load("run").predict(X)) == len(X)


def test_options_from_a_file_take_an_estimator():
    Path("team.toml").write_text("max_rows = 40")
    assert read_options("team.toml", backend=RandomForestClassifier())["backend"].backend.name.startswith("Random")


def remote():
    return hosted.TabPFNClassifier("http://127.0.0.1:9/predict")


@pytest.mark.parametrize(
    ("make", "sends"),
    [
        (lambda: make_pipeline(StandardScaler(), remote()), "to 127.0.0.1"),
        (lambda: VotingClassifier([("a", make_pipeline(remote()))], voting="soft"), "to 127.0.0.1"),
        (
            lambda: GridSearchCV(
                make_pipeline(LogisticRegression()),
                {"logisticregression": [remote()]},
            ),
            "to 127.0.0.1",
        ),
        (lambda: connect(LogisticRegression(), host="models.example"), "to models.example"),
        (
            lambda: make_pipeline(FunctionTransformer(lambda x: x), LogisticRegression()),
            "cannot tell",
        ),
        (lambda: neighbours, "cannot tell"),
        (Spy, "cannot tell"),
        (lambda: ["builtin", Spy()], "cannot tell"),
        (lambda: make_pipeline(FunctionTransformer(np.tanh), RandomForestClassifier()), "nothing"),
        (lambda: ["builtin", "builtin"], "nothing"),
    ],
)
def test_a_dry_run_says_nothing_is_sent_only_when_that_is_known(make, sends):
    assert f"Sends:    {sends}" in str(dry_run(X, Y, backend=make(), max_rows=40))


def check(probabilities):
    rows, classes = probabilities.shape
    request = Request(
        "classification",
        np.zeros((classes, 1)),
        np.arange(classes),
        np.zeros((rows, 1)),
    )
    return checked(probabilities, request)


@pytest.mark.parametrize(("classes", "places"), [(3, 2), (10, 2), (100, 2), (1000, 3)])
def test_rounded_probabilities_pass(classes, places):
    exact = np.random.default_rng(0).dirichlet(np.ones(classes), 200)
    assert np.allclose(check(exact.round(places)).sum(1), 1)


@pytest.mark.parametrize("classes", [2, 30, 200, 1000])
@pytest.mark.parametrize("total", [0, 0.5, 0.9, 1.1, 2])
def test_rows_that_do_not_sum_to_one_are_refused_at_any_number_of_classes(classes, total):
    with pytest.raises(ValueError, match="sum to 1"):
        check(total * np.random.default_rng(0).dirichlet(np.ones(classes), 20))
