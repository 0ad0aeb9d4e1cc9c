"""On a CPU, a search asks for drafts, and tells how long it will take."""

import logging

import numpy as np
import pytest
import tabicl
import tabpfn

from tests.fakes.checkpoints import V2_FULL, write_tabpfn_v2
from tests.fakes.models import Spy, table
from vipcop_remote import Budget, Request, VipcopWarning, connect, optimize
from vipcop_remote.workflows import forecast


def search(checkpoint, **options):
    backend = connect("tabpfn", model_path=checkpoint("tabpfn"), device="cpu", **options)
    return optimize(*table(200), backend=backend, max_rows=40, budget=Budget(calls=7))


@pytest.mark.parametrize(
    ("options", "in_rounds"),
    [
        ({"n_estimators": 3}, 1),
        ({"inference_config": {"N_ESTIMATORS": 3}}, 1),
        ({"n_estimators": 3, "drafts": False}, 3),
    ],
)
def test_only_the_rounds_are_drafts(checkpoint, monkeypatch, caplog, options, in_rounds):
    members = []
    predict = tabpfn.TabPFNClassifier.predict_proba
    monkeypatch.setattr(
        tabpfn.TabPFNClassifier,
        "predict_proba",
        lambda self, x: members.append(len(self.ensemble_configs_)) or predict(self, x),
    )
    with caplog.at_level(logging.INFO, "vipcop_remote"):
        result = search(checkpoint, **options)
    result.predict(table(200)[0][:3])
    assert members[0] == in_rounds
    assert members[-2:] == [3, 3]  # the final check, and the prediction
    assert members == sorted(members)
    assert in_rounds > 1 or caplog.text.count("Expect the rest to take") == 1


def test_a_run_that_began_without_drafts_goes_on_without_them():
    def run(calls, has_drafts):
        spy = Spy()
        spy.has_drafts = has_drafts
        optimize(*table(600), backend=spy, max_rows=40, budget=Budget(calls=calls), run_dir="run")
        return spy.requests

    run(12, has_drafts=False)
    more = run(20, has_drafts=True)
    assert more
    assert not any(request.is_draft for request in more)


def test_a_long_search_warns_once(checkpoint, monkeypatch):
    monkeypatch.setattr(forecast, "SLOW_CALL", 0)
    monkeypatch.setattr(forecast, "LONG_RUN", 0)
    with pytest.warns(VipcopWarning, match="The first call took .* Expect the rest") as warned:
        search(checkpoint)
    assert len(warned) == 1


async def test_a_draft_of_tabicl_is_its_first_member(checkpoint):
    x, y = table(70)
    options = {"model_path": checkpoint("tabicl"), "device": "cpu"}
    async with connect("tabicl", **options).backend.open("classification", None) as opened:
        answer = await opened.predict(Request("classification", x[:50], y[:50], x[50:], is_draft=True))
    own = tabicl.TabICLClassifier(n_estimators=1, **options).fit(x[:50], y[:50])
    assert np.allclose(answer, own.predict_proba(x[50:]))


async def test_a_network_of_full_size_gets_fewer_queries_on_a_cpu(checkpoint, tmp_path):
    full_size = write_tabpfn_v2(tmp_path / "full-v2.ckpt", size=V2_FULL)
    cases = [(full_size, None, 1000), (full_size, False, 4500), (checkpoint("tabpfn-v2"), None, 4500)]
    for path, drafts, queries in cases:
        backend = connect("tabpfn", model_path=path, device="cpu", drafts=drafts).backend
        async with backend.open("classification", None) as opened:
            assert (opened.query_rows, opened.card.ensemble, opened.roomy) == (queries, 8, False)
