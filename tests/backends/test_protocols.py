"""Services other than Prior Labs' own."""

import json

import numpy as np
import pytest
from tabpfn_client import foundry

from tests.fakes.hosted import Hosted
from tests.fakes.http import Outgoing, listening
from tests.fakes.models import Spy, messy, neighbours, table
from tests.fakes.official import official_estimator
from tests.scoring.test_faults import search
from tests.scoring.test_scorer import CONTEXTS, values
from vipcop_remote import Context, Scorer, VipcopError, connect, load, optimize
from vipcop_remote.errors import VipcopWarning


@pytest.mark.parametrize("protocol", ["tabpfn", "azure"])
async def test_we_send_the_tables_as_the_official_client_does(protocol):
    bodies = []
    (x, y) = table(400)
    with Hosted(script=lambda request: bodies.append(request.body)) as service:
        model = (
            official_estimator(service)
            if protocol == "tabpfn"
            else foundry.TabPFNClassifier(service.url, service.token)
        )
        model.fit(x[:30], y[:30]).predict_proba(x[300:])
        await values(service.connect(protocol=protocol), CONTEXTS[:1])
    theirs = json.loads(bodies[0])
    ours = json.loads(bodies[-1])
    for key in ("task", "predict_params"):
        assert ours["task_config"][key] == theirs["task_config"][key]
    assert ours | {"task_config": 0} == theirs | {"task_config": 0}


def test_missing_values_travel_as_null():
    bodies = []
    with Hosted(script=lambda request: bodies.append(request.body)) as service:
        optimize(*messy(), backend=service.connect(), max_rows=50, strategy="random")
    assert b"null" in bodies[-1]
    assert b"NaN" not in bodies[-1]


async def test_tabctx_gives_classes_as_text_in_text_order():
    def tabctx(request):
        body = request.json() if request.body else {}
        if set(body) != {"train_X", "train_y", "test_X", "task", "return_proba"}:
            return Outgoing(422, {})
        classes = sorted({str(float(label)) for label in body["train_y"]})
        answer = neighbours(body["train_X"], body["train_y"], body["test_X"])[
            :,
            [int(float(each)) for each in classes],
        ]
        return Outgoing(
            body={"predictions": [], "probabilities": answer.tolist(), "classes": classes},
        )

    x, y = table(300, classes=12)
    y = np.char.zfill(y.astype(str), 2)  # as numbers, so many labels might be a quantity
    answers = []
    with listening(tabctx) as base:
        for backend in (connect(f"{base}/v1/tabicl/predict", protocol="tabctx"), Spy()):
            async with Scorer(
                x[:200],
                y[:200],
                validation=(x[200:], y[200:]),
                backend=backend,
            ) as scorer:
                answers.append((await scorer.score([Context(range(200), range(4))]))[0].answer)
    assert np.allclose(*answers)


async def test_field_names_can_be_given():
    def service(request):
        body = request.json() if request.method == "POST" else {}
        if body.get("model") != "small":
            return Outgoing(404, {})
        return Outgoing(
            body={"result": {"p": neighbours(body["a"], body["b"], body["c"]).tolist()}},
        )

    fields = {
        "x_train": "a",
        "y_train": "b",
        "x_test": "c",
        "probabilities": "result.p",
        "extra": {"model": "small"},
    }
    with listening(service) as base:
        assert await values(connect(base, protocol=fields)) == pytest.approx(await values(Spy()))
    with pytest.raises(VipcopError, match="no field 'train'"):
        connect(base, protocol={"train": "a"})


def test_the_official_estimators_refusals_are_understood(fake):
    with fake(quota=5) as service:
        assert search(official_estimator(service)).stop_reason == "quota"


def test_a_model_that_changes_during_a_run_is_not_mixed_in():
    with Hosted() as service:
        first = search(service.connect(), calls=11, run_dir="run")
        service.version = "11.0"
        with pytest.warns(VipcopWarning, match="has since announced"):
            second = search(service.connect(), calls=19, run_dir="run")
        assert second.stop_reason == "backend_failed"
        assert "changed from 10.5.0 to 11.0" in str(second)
        assert second.contexts == first.contexts
        with pytest.raises(VipcopError, match="model changed"):
            first.predict(table()[0])
        with pytest.warns(VipcopWarning, match="these answers come from 11.0"):
            assert len(load("run", backend=service.connect()).predict(table()[0])) == 600
