"""The vendors' own clients against our fakes: they must send what we send, and read what we read.

They run in environments of their own, which `scripts/setup-witnesses` makes. Without, these skip.
"""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.fakes.kumo import KumoContainer
from tests.fakes.models import table
from tests.fakes.rpt import Rpt
from vipcop_remote import Context, Scorer

TESTS = Path(__file__).parents[1]
ENVIRONMENTS = TESTS.parent / os.environ.get("VIPCOP_WITNESSES", ".venv/witnesses")

pytestmark = pytest.mark.parametrize("task", ["classification", "regression"])


def witness(vendor):
    """A function that runs the vendor's client on some JSON, and returns what it printed."""
    python = ENVIRONMENTS / vendor / "bin" / "python"
    if not python.exists():
        pytest.skip("scripts/setup-witnesses installs the vendor's client")

    def ask(data, *arguments, variables=None):
        command = [python, "-I", TESTS / "witnesses" / f"ask_{vendor}.py", *arguments]
        environment = os.environ | {"NO_PROXY": "127.0.0.1"} | (variables or {})
        done = subprocess.run(command, input=json.dumps(data), env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return ask


def our_answer(service, task):
    """For a table with numbers, text and gaps."""
    x, y = table(100, classes=3 if task == "classification" else 0)
    frame = pd.DataFrame(x, columns=["a", "b", "c", "size"])
    frame["size"] = np.where(x[:, 3] > 0, "large", "small")
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)
    labels = pd.Series(y, name="outcome")

    async def run():
        options = {"validation": (frame[70:], labels[70:]), "task": task}
        async with Scorer(frame[:70], labels[:70], backend=service.connect(), **options) as scorer:
            (score,) = await scorer.score([Context(range(70), range(4))])
        return score.answer

    return asyncio.run(run())


def test_saps_sdk_signs_in_finds_the_deployment_and_takes_our_request(task):
    ask = witness("sap")
    with Rpt(models=["sap-rpt-1-small", "sap-rpt-1.6"], resource_group="default") as service:
        answer = our_answer(service, task)
        ours, our_route = service.last, service.log[-1]
        variables = service.environment | {"AICORE_RESOURCE_GROUP": "default"}
        predictions = ask(ours, "sap-rpt-1.6", variables=variables)

    assert service.log[-1] == our_route
    assert service.logins[0].body == service.logins[-1].body
    # This release of the SDK drops `top_k`, so it gets the likeliest class alone.
    ours["prediction_config"]["target_columns"][0].pop("top_k", None)
    assert service.last == ours | {"parse_data_types": True}
    best = pd.DataFrame([row["outcome"][0] for row in predictions])
    if task == "regression":
        assert np.allclose(best["prediction"], answer)
    else:
        shares = answer[np.arange(len(answer)), best["prediction"].astype(int)]
        assert np.allclose(shares, answer.max(1))
        assert np.allclose(shares, best["confidence"], atol=0.011)


def test_nvidias_client_writes_the_same_request_for_the_same_tables(task):
    ask = witness("kumo")
    with KumoContainer() as service:
        answer = our_answer(service, task)
        ours = service.last
        tables = [ours[part]["instance_table"] for part in ("context", "predict")]
        predictions = ask(tables, service.base, service.key, task)

    del service.last["metadata"]  # an id for the request
    assert service.last == ours
    if task == "classification":
        predictions = [[shares[label] for label in "012"] for shares in predictions]
    assert np.allclose(predictions, answer)
