"""A smoke test of the real cloud. It uploads made-up rows and is billed for at most two predictions.

TABPFN_TOKEN=... scripts/test -m live
"""

import pytest

from tests.fakes.models import table
from vipcop_remote import Budget, Context, Scorer


@pytest.mark.live
@pytest.mark.parametrize(
    ("classes", "metric", "good"),
    [(3, "accuracy", (0.6, 1)), (0, "rmse", (0, 0.6))],
)
async def test_the_live_service_answers_and_confirms_the_deletion(classes, metric, good, caplog):
    x, y = table(200, classes=classes)
    options = {"validation": (x[150:], y[150:]), "metric": metric, "budget": Budget(calls=1)}
    async with Scorer(x[:150], y[:150], backend="priorlabs", **options) as scorer:
        (score,) = await scorer.score([Context(range(150), range(4))])
    assert good[0] <= score.value <= good[1]
    assert "did not confirm" not in caplog.text
