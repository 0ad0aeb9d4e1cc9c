import asyncio
import time

import numpy as np
import pytest
import tabpfn
import torch
from tabpfn.architectures.interface import Architecture

from tests.backends.test_local_models import NO_GPU
from tests.fakes.models import table
from vipcop_backends.local.batching import Device, DynamicBatcher
from vipcop_remote import Context, Request, Scorer, connect
from vipcop_remote.errors import TooLarge

CONTEXTS = [
    *(Context(range(at, at + 60), range(4)) for at in range(6)),
    Context(range(50), range(3)),
]


async def answers(checkpoint, regression=False, **options):
    x, y = table(160, classes=0 if regression else 3)
    task = "regression" if regression else "classification"
    backend = connect(
        "tabpfn",
        model_path=checkpoint("tabpfn", regression),
        n_estimators=2,
        **options,
    )
    async with Scorer(
        x[:120],
        y[:120],
        validation=(x[120:], y[120:]),
        task=task,
        backend=backend,
    ) as scorer:
        return np.array([score.answer for score in await scorer.score(CONTEXTS)])


@pytest.fixture
def passes(monkeypatch):
    """The size of each batched pass. One of more than `passes.room` runs out of memory."""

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
    for kind, name in (
        (tabpfn.TabPFNClassifier, "predict_proba_batched"),
        (tabpfn.TabPFNRegressor, "predict_batched"),
    ):
        monkeypatch.setattr(kind, name, watched(getattr(kind, name)))
    return sizes


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=NO_GPU)])
@pytest.mark.parametrize("regression", [False, True])
async def test_batched_answers_equal_those_given_one_by_one(checkpoint, passes, regression, device):
    single, batched = [await answers(checkpoint, regression, batch=batch, device=device) for batch in (1, 8)]
    assert passes == [6]
    assert np.allclose(single, batched, atol=1e-4 if device == "cpu" else 1e-2)


async def test_a_batch_is_halved_when_memory_runs_out(checkpoint, passes):
    passes.room = 3
    batched = await answers(checkpoint, batch=8, device="cpu")
    assert passes == [6, 3, 3]
    assert np.allclose(await answers(checkpoint, device="cpu"), batched, atol=1e-4)


async def test_options_that_cannot_be_batched_still_work(checkpoint):
    single, batched = [await answers(checkpoint, batch=batch, balance_probabilities=True) for batch in (1, 8)]
    assert np.allclose(single, batched, atol=1e-6)


async def test_devices_share_a_round_and_one_bad_request_fails_alone():
    batches = []

    def device(name):
        def answer(requests):
            batches.append((name, len(requests)))
            time.sleep(0.05)
            if any(each.y[0] == 5 for each in requests):
                raise TooLarge("too large")
            return [each.y for each in requests]

        return Device(answer, max_requests=8)

    batcher = DynamicBatcher([device("first"), device("second")])
    x = np.zeros((1, 1))
    asked = (batcher.predict(Request("regression", x, np.array([at]), x)) for at in range(8))
    outcomes = await asyncio.gather(*asked, return_exceptions=True)
    assert isinstance(outcomes.pop(5), TooLarge)
    assert [each[0] for each in outcomes] == [0, 1, 2, 3, 4, 6, 7]
    assert {name for name, _ in batches[:2]} == {"first", "second"}


@pytest.mark.parametrize(("model", "is_fused"), [("tabpfn", False), ("tabpfn-v2", True)])
async def test_a_batch_never_adds_passes_and_copies_no_network(checkpoint, passes, monkeypatch, model, is_fused):
    x, y = table(120)
    requests = [Request("classification", x[at : at + 50], y[at : at + 50], x[100:]) for at in (0, 50)]
    networks = []

    def watch(module, inputs):
        if isinstance(module, Architecture):
            networks.append(module)

    async def count_passes(batch):
        backend = connect("tabpfn", model_path=checkpoint(model), n_estimators=4, batch=batch, device="cpu").backend
        networks.clear()
        async with backend.open("classification", None) as opened:
            await asyncio.gather(*map(opened.predict, requests))
        return len(networks)

    monkeypatch.setattr(Architecture, "__deepcopy__", lambda *_: pytest.fail("it was copied"), raising=False)
    with torch.nn.modules.module.register_module_forward_pre_hook(watch):
        alone = await count_passes(batch=1)
        together = await count_passes(batch=2)
    assert passes == ([2] if is_fused else [])
    assert together == (alone / 2 if is_fused else alone)
