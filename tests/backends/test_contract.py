"""What every backend must do."""

import asyncio
from contextlib import ExitStack

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from tests.fakes.cloud import Cloud
from tests.fakes.hosted import Hosted
from tests.fakes.kumo import KumoContainer, KumoService
from tests.fakes.models import messy, neighbours, table
from tests.fakes.official import official_estimator
from tests.fakes.rpt import Rpt
from vipcop_remote import Budget, Context, Scorer, connect, optimize

KINDS = [
    "builtin",
    "estimator",
    "function",
    "async function",
    "tabpfn",
    "tabicl",
    "served",
    "json",
    "parquet",
]
KINDS += ["pool", "priorlabs", "official hosted", "official cloud", "sap-rpt", "kumo", "kumo container"]


@pytest.fixture(params=KINDS)
def backend(request, checkpoint):
    """A function from "is it regression?" to a connection."""
    with ExitStack() as stack:

        def build(regression=False):
            def function(x, y, queries):
                return neighbours(x, y, queries, not regression)

            async def async_function(x, y, queries):
                return function(x, y, queries)

            def fake(kind=Hosted):
                return stack.enter_context(kind())

            return {
                "builtin": lambda: connect("builtin"),
                "estimator": lambda: connect(
                    Ridge() if regression else LogisticRegression(max_iter=2000),
                    concurrency=3,
                ),
                "function": lambda: connect(function),
                "async function": lambda: connect(async_function),
                "tabpfn": lambda: connect("tabpfn", model_path=checkpoint("tabpfn", regression)),
                "tabicl": lambda: connect(
                    "tabicl",
                    model_path=checkpoint("tabicl", regression),
                    n_estimators=1,
                ),
                "served": lambda: connect(request.getfixturevalue("served")),
                "json": lambda: fake().connect(),
                "parquet": lambda: fake().connect(payload="parquet"),
                "pool": lambda: connect([fake().url, fake().url], token=Hosted().token),
                "priorlabs": lambda: fake(Cloud).connect(),
                "official hosted": lambda: connect(official_estimator(fake(), regression)),
                "official cloud": lambda: connect(official_estimator(fake(Cloud), regression)),
                "sap-rpt": lambda: fake(Rpt).connect(),
                "kumo": lambda: fake(KumoService).connect(),
                "kumo container": lambda: fake(KumoContainer).connect(),
            }[request.param]()

        yield build


def scores(backend, x, y, contexts, **options):
    async def run():
        async with Scorer(
            x[:150],
            y[:150],
            validation=(x[150:], y[150:]),
            **options,
            backend=backend,
        ) as scorer:
            return await scorer.score(contexts), scorer.calls

    return asyncio.run(run())


def test_probabilities_follow_the_full_class_list(backend):
    x, y = table(200, classes=3)
    y = np.array([2, 46, 185])[y]
    lacking = np.flatnonzero(y[:150] != 46)[:40]
    (full, short), calls = scores(
        backend(),
        x,
        y,
        [Context(range(60), range(4)), Context(lacking, [0, 1])],
        task="classification",
    )
    assert full.answer.shape == short.answer.shape == (50, 3)
    assert np.allclose(full.answer.sum(1), 1, atol=1e-5)
    assert np.allclose(short.answer.sum(1), 1, atol=1e-5)
    assert not short.answer[:, 1].any()
    assert short.answer[:, 2].any()
    assert calls == 2


def test_one_connection_gives_the_same_answer_on_a_later_event_loop(backend):
    connection = backend()
    contexts = [Context(range(50), range(4)), Context(range(50, 100), range(4))]
    first, second = (scores(connection, *table(200), order)[0] for order in (contexts, contexts[::-1]))
    assert np.allclose(first[0].answer, second[1].answer, atol=1e-6)
    assert not np.allclose(first[0].answer, first[1].answer, atol=1e-6)


def test_regression(backend):
    (score,), _ = scores(
        backend(regression=True),
        *table(200, classes=0),
        [Context(range(80), range(4))],
    )
    assert score.answer.shape == (50,)
    assert np.isfinite(score.value)


def test_a_frame_with_text_and_missing_values_from_search_to_labels(backend):
    frame, labels = messy(300)
    result = optimize(
        frame,
        labels,
        backend=backend(),
        max_rows=60,
        max_columns=5,
        budget=Budget(calls=7),
    )
    assert result.calls <= 7
    assert len(result.rows) == 60
    assert result.summary.spend.failed_calls == 0
    assert set(result.predict(frame[:20])) <= {"churn", "stay"}
