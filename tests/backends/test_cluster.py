"""A real Dask cluster of two processes."""

import asyncio
import os
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.linear_model import LogisticRegression, Ridge

from tests.fakes.models import Spy, table
from vipcop_remote import Budget, Context, Scorer, VipcopError, connect, load, optimize

X, Y = table()
SMALL = {"max_rows": 50, "budget": Budget(calls=16)}


@pytest.fixture(scope="module")
def client():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
        options = {
            "n_workers": 2,
            "threads_per_worker": 1,
            "dashboard_address": None,
            "host": "127.0.0.1",
        }
        with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
            yield client


@pytest.mark.parametrize("model", ["builtin", LogisticRegression()], ids=["builtin", "estimator"])
def test_the_result_is_the_local_one(client, model):
    local = optimize(X, Y, backend=model, **SMALL)
    spread = optimize(X, Y, backend=connect(model, cluster=client), **SMALL)
    assert spread.contexts == local.contexts
    assert "on a Dask cluster" in str(spread)
    assert np.allclose(spread.predict_proba(X), local.predict_proba(X))


async def test_each_worker_loads_once_and_shared_queries_are_sent_once(client):
    client.wait_for_workers(2)
    backend = connect(Spy(delay=0.05), cluster=client.scheduler.address)
    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    async with Scorer(X[:400], Y[:400], validation=(X[400:], Y[400:]), backend=backend) as scorer:
        await scorer.score([Context(range(at, at + 50), range(4)) for at in range(12)])

    def requests(dask_worker):
        models = [each.model.result() for each in dask_worker.vipcop_models.values()]
        return [len(model.requests) for model in models if hasattr(model, "requests")]

    served = list(client.run(requests).values())
    assert list(map(len, served)) == [1, 1]
    assert sum(map(sum, served)) == 12
    assert min(map(sum, served)) > 0
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) - before == 12 + 2


def test_a_worker_killed_mid_run_changes_nothing(client):
    client.wait_for_workers(2)
    victims = list(client.run(os.getpid).values())[:1]

    def kill(progress):
        if progress.calls >= 5 and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    spread = optimize(
        X,
        Y,
        backend=connect(Spy(delay=0.06), cluster=client),
        on_progress=kill,
        **SMALL,
    )
    assert not victims
    assert spread.contexts == optimize(X, Y, backend=Spy(), **SMALL).contexts


def test_a_folder_from_elsewhere_sends_nothing_to_its_cluster(client, monkeypatch):
    optimize(X, Y, backend=connect("builtin", cluster=client.cluster), run_dir="run", **SMALL)
    assert load("run").dry_run(X).host == client.scheduler.address
    monkeypatch.setenv("VIPCOP_CACHE_DIR", "another user")
    assert load("run").dry_run(X).host is None


def test_mistakes_are_named(client):
    with pytest.raises(VipcopError, match="Ridge does not do"):
        optimize(X, Y, backend=connect(Ridge(), cluster=client), **SMALL)
    for model, cluster, message in (
        ("http://127.0.0.1:1", client, "remote already"),
        ("builtin", 5, "scheduler's"),
    ):
        with pytest.raises(VipcopError, match=message):
            connect(model, cluster=cluster)


ENDINGS = []


class TellsItsEnd(Spy):
    @asynccontextmanager
    async def open(self, task, call):
        try:
            yield self
        except BaseException as ending:
            ENDINGS.append(type(ending))
            raise


def test_a_worker_closes_its_model_before_its_loop_sweeps_up_generators():
    """The sweep closes nested blocks in any order, and prints a traceback."""
    on_loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **on_loopback) as cluster:
        optimize(X, Y, backend=connect(TellsItsEnd(), cluster=cluster), max_rows=50, budget=Budget(calls=3))
    assert [asyncio.CancelledError] == ENDINGS
