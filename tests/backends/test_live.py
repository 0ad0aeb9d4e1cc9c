"""Smoke tests of the real services. Each sends made-up rows, and is billed for one prediction.

    TABPFN_TOKEN=... scripts/test -m live -k priorlabs
    AICORE_SERVICE_KEY=... scripts/test -m live -k sap
    NVIDIA_API_KEY=... scripts/test -m live -k kumo

A service whose credentials are not set is skipped.
"""

import pandas as pd
import pytest

from tests.fakes.models import table
from vipcop_remote import Budget, Context, Scorer, connect
from vipcop_remote.errors import InputError


@pytest.mark.live
@pytest.mark.parametrize("name", ["priorlabs", "sap-rpt", "kumo"])
@pytest.mark.parametrize(
    ("classes", "metric", "good"),
    [(3, "accuracy", (0.6, 1)), (0, "rmse", (0, 0.6))],
)
async def test_the_live_service_answers_and_confirms_the_deletion(name, classes, metric, good, caplog):
    try:
        backend = connect(name)
    except InputError as error:
        pytest.skip(str(error))
    x, y = table(200, classes=classes)
    frame = pd.DataFrame(x, columns=["width", "height", "noise", "colour"])
    frame["colour"] = frame["colour"].gt(0).map({True: "red", False: "blue"})
    frame.loc[::10, ["noise", "colour"]] = None
    options = {"validation": (frame[150:], y[150:]), "metric": metric, "budget": Budget(calls=1)}
    async with Scorer(frame[:150], y[:150], backend=backend, **options) as scorer:
        (score,) = await scorer.score([Context(range(150), range(4))])
    assert good[0] <= score.value <= good[1]
    assert "did not confirm" not in caplog.text
