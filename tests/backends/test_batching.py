import asyncio
import time

import numpy as np
import pytest
import tabpfn
import torch

from tests.backends.test_local_models import NO_GPU
from tests.fakes.models import table
from vipcop_backends.local.batching import DynamicBatcher, Lane
from vipcop_remote import Context, Request, Scorer, connect
from vipcop_remote.errors import TooLarge

CONTEXTS = [*(Context(range(at, at + 60), range(4)) for at in range(6)), Context(range(50), range(3))]


async def answers(checkpoint, regression=False, **options):
    x, y = table(160, classes=0 if regression else 3)
    backend = connect("tabpfn", model_path=checkpoint("tabpfn", regression), n_estimators=2, **options)
    async with Scorer(x[:120], y[:120], validation=(x[120:], y[120:]), backend=backend) as scorer:
        return np.array([score.answer for score in await scorer.score(CONTEXTS)])


@pytest.fixture
def passes(monkeypatch):
    """The size of each fused pass. One of more than `passes.room` runs out of memory."""

    class Passes(list):
        room = 99

    def watched(real):
        def predict(self, xs, *others):
            sizes.append(len(xs))
            if len(xs) > sizes.room:
                raise torch.OutOfMemoryError
            return real(self, xs, *others)

        return predict

    sizes = Passes()
    for kind, name in ((tabpfn.TabPFNClassifier, "predict_proba_batched"), (tabpfn.TabPFNRegressor, "predict_batched")):
        monkeypatch.setattr(kind, name, watched(getattr(kind, name)))
    return sizes


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=NO_GPU)])
@pytest.mark.parametrize("regression", [False, True])
async def test_fused_answers_equal_those_given_one_by_one(checkpoint, passes, regression, device):
    single, fused = [await answers(checkpoint, regression, batch=batch, device=device) for batch in (1, 8)]
    assert passes == [6] and np.allclose(single, fused, atol=1e-4 if device == "cpu" else 1e-2)


async def test_a_batch_is_halved_when_memory_runs_out(checkpoint, passes):
    passes.room = 3
    fused = await answers(checkpoint, batch=8, device="cpu")
    assert passes == [6, 3, 3] and np.allclose(await answers(checkpoint, device="cpu"), fused, atol=1e-4)


async def test_options_that_cannot_be_fused_still_work(checkpoint):
    single, fused = [await answers(checkpoint, batch=batch, balance_probabilities=True) for batch in (1, 8)]
    assert np.allclose(single, fused, atol=1e-6)


async def test_devices_share_a_round_and_one_bad_request_fails_alone():
    batches = []

    def lane(name):
        def answer(requests):
            batches.append((name, len(requests)))
            time.sleep(0.05)
            if any(each.y[0] == 5 for each in requests):
                raise TooLarge("too large")
            return [each.y for each in requests]

        return Lane(answer, most_requests=8)

    fuser, x = DynamicBatcher([lane("first"), lane("second")]), np.zeros((1, 1))
    asked = (fuser.answer(Request("regression", x, np.array([at]), x)) for at in range(8))
    outcomes = await asyncio.gather(*asked, return_exceptions=True)
    assert [each if isinstance(each, Exception) else each[0] for each in outcomes if each is not outcomes[5]] == [
        0,
        1,
        2,
        3,
        4,
        6,
        7,
    ]
    assert isinstance(outcomes[5], TooLarge) and {name for name, _ in batches[:2]} == {"first", "second"}
