"""Faults, rate limits, kills and quotas, against loopback imitations of the four protocols.

python -m benchmarks.reliability [--contexts 100] [--official]

Each cell scores the same contexts in a process of its own, and starts that again on the same run
folder after a kill, a spent quota or a spent budget. Most of a cell's time is spent waiting for a
rate limit or a timeout, so cells run side by side. The exit status is 1 if our client
lost an answer, gave a wrong one, overspent or left an upload behind.
"""

import argparse
import asyncio
import logging
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

os.environ["TABPFN_CLIENT_TIMEOUT"] = os.environ["TABPFN_CLIENT_UPLOAD_TIMEOUT"] = "4"

import numpy as np
import pandas as pd
from sklearn.base import clone

from tests.fakes.cloud import Cloud
from tests.fakes.hosted import Hosted
from tests.fakes.kumo import KumoService
from tests.fakes.models import neighbours, table
from tests.fakes.official import official_estimator
from tests.fakes.rpt import Rpt
from vipcop_remote import Budget, Context, Scorer, VipcopError, connect

WORKERS = 16
TIMEOUT = 4.0  # seconds, where requests may hang; with less, a busy machine causes timeouts of its own
CELLS_AT_ONCE = 8
RATE = 20  # calls a second
TOKEN_LIFE = 10  # seconds, so that SAP's token is renewed during a cell
X, Y = table(1100)
PROTOCOLS = {
    "self-hosted": Hosted,
    "priorlabs": Cloud,
    "priorlabs, jobs": partial(Cloud, "jobs"),  # it names a prediction before it is waited for
    "sap-rpt": partial(Rpt, token_life=TOKEN_LIFE),
    "kumo": KumoService,
}
MUST_BE_ZERO = ["lost", "wrong", "overspent", "uploads left", "tokens at storage"]
PROCESSES = multiprocessing.get_context("forkserver")


@dataclass(frozen=True)
class Scene:
    """What goes wrong. The quota, the budget and the moments of the kills are shares of the contexts."""

    latency: float = 0.05
    faults: float = 0.0
    rate: int | None = None
    is_told_rate: bool = False
    retry_after: bool = True
    quota: float | None = None
    budget: float | None = None
    kills: tuple[float, ...] = ()


SCENES = {
    "faults": Scene(faults=0.2),
    "faults, tight budget": Scene(faults=0.2, budget=1.05),
    "rate, told": Scene(rate=RATE, is_told_rate=True),
    "rate, untold": Scene(rate=RATE),
    "rate, no Retry-After": Scene(rate=RATE, retry_after=False),
    "kills": Scene(kills=(0.2, 0.5, 0.8), latency=1.0),  # so that a kill finds calls under way
    "quota": Scene(quota=0.5),
}


def arguments_for(service, scene):
    """For `connect`, in another process."""
    if isinstance(service, Hosted):
        arguments = {"backend": service.url, "token": service.token}
    elif isinstance(service, Cloud):
        arguments = {"backend": "priorlabs", "url": service.base, "token": service.token}
    else:
        arguments = service.arguments
    rate = f"{scene.rate}/s" if scene.is_told_rate else None
    timeout = TIMEOUT if scene.faults else None
    return arguments | {"concurrency": WORKERS, "timeout": timeout, "rate": rate}


def score(arguments, contexts, folder, budget, pipe):
    """One process's attempt. It sends back the answers, or why it stopped, and the calls that it counted."""
    logging.disable(logging.ERROR)
    os.environ["VIPCOP_CACHE_DIR"] = str(folder / "cache")

    async def run():
        options = {"backend": connect(**arguments), "budget": Budget(calls=budget), "run_dir": folder / "run"}
        async with Scorer(X[:1000], Y[:1000], validation=(X[1000:], Y[1000:]), **options) as scorer:
            try:
                answers = [each.answer for each in await scorer.score(contexts)]
            except VipcopError as error:
                answers = str(error)
        return answers, scorer.calls

    pipe.send(asyncio.run(run()))


def attempt(service, scene, contexts, folder, *, budget=None, kill_at=None):
    """Run `score` to its end, or kill it while it waits for answer number `kill_at`."""
    receiver, sender = PROCESSES.Pipe(duplex=False)
    arguments = arguments_for(service, scene)
    process = PROCESSES.Process(target=score, args=(arguments, contexts, folder, budget, sender))
    process.start()
    sender.close()
    try:
        if kill_at is None:
            return receiver.recv()
        while service.billed < kill_at and not receiver.poll(0.002):
            pass
        time.sleep(scene.latency / 2)
        process.kill()
        return None
    finally:
        process.join()


def ours(service, scene, contexts):
    """The answers, and how many more calls were billed than were counted or allowed."""
    over_budget = 0
    with tempfile.TemporaryDirectory() as folder:
        run = partial(attempt, service, scene, contexts, Path(folder))
        for share in scene.kills:
            run(kill_at=share * len(contexts))
        if scene.budget:
            budget = int(scene.budget * len(contexts))
            run(budget=budget)
            over_budget = service.billed - budget
        if scene.quota:
            run()
            service.quota = None  # the next day
        answers, counted = run()
    if isinstance(answers, str):
        print(f"{type(service).__name__} stopped: {answers}", file=sys.stderr)
        answers = [None] * len(contexts)
    return answers, max(0, over_budget, service.billed - counted)


def official(service, _scene, contexts):
    """tabpfn-client on a thread pool. It has no journal and no budget, so it gets one attempt."""
    model = official_estimator(service, timeout=TIMEOUT)

    def one(context):
        try:
            return clone(model).fit(X[context.rows], Y[context.rows]).predict_proba(X[1000:])
        except Exception:
            return None

    with ThreadPoolExecutor(WORKERS) as pool:
        return list(pool.map(one, contexts)), None


def is_right(context, answer, tolerance):
    expected = neighbours(X[context.rows], Y[context.rows], X[1000:])
    return np.shape(answer) == expected.shape and np.allclose(np.array(answer, float), expected, atol=tolerance)


def measure(protocol, client, scene_name, contexts):
    """One row of the table."""
    scene = SCENES[scene_name]
    quota = scene.quota and int(scene.quota * len(contexts))
    options = {"faults": scene.faults, "rate": scene.rate, "quota": quota}
    with PROTOCOLS[protocol](latency=scene.latency, hang=TIMEOUT + 1, **options) as service:
        service.retry_after = scene.retry_after
        began = time.perf_counter()
        answers, overspent = client(service, scene, contexts)
        seconds = time.perf_counter() - began
    given = [pair for pair in zip(contexts, answers, strict=True) if pair[1] is not None]
    tolerance = 0.0051 if protocol == "sap-rpt" else 1e-6  # it rounds to two places
    return {
        "scene": scene_name,
        "protocol": protocol,
        "client": client.__name__,
        "lost": len(contexts) - len(given),
        "wrong": sum(not is_right(*pair, tolerance) for pair in given),
        "overspent": overspent,
        "uploads left": len(getattr(service, "uploads", ())),
        "tokens at storage": getattr(service, "tokens_at_storage", 0),
        "billed": service.billed,
        "429s": service.refused,
        "seconds": round(seconds, 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--contexts", type=int, default=100)
    parser.add_argument("--scenes", nargs="+", default=list(SCENES), choices=SCENES)
    parser.add_argument("--protocols", nargs="+", default=list(PROTOCOLS), choices=PROTOCOLS)
    parser.add_argument("--official", action="store_true", help="add tabpfn-client, on its two protocols")
    args = parser.parse_args()
    logging.disable(logging.ERROR)
    # With the slow imports made once, a new process starts at once.
    PROCESSES.set_forkserver_preload(["tests.fakes.official", "vipcop_remote.scoring.scorer"])
    rng = np.random.default_rng(0)
    contexts = [Context(rng.permutation(1000)[:100], range(4)) for _ in range(args.contexts)]

    cells = [(protocol, ours, scene) for scene in args.scenes for protocol in args.protocols]
    with ThreadPoolExecutor(CELLS_AT_ONCE) as pool:
        records = list(pool.map(lambda cell: measure(*cell, contexts), cells))
    if args.official:  # one at a time, since it keeps its address in a global
        for protocol, scene in product(("self-hosted", "priorlabs"), ("faults", "rate, untold")):
            records.append(measure(protocol, official, scene, contexts))
    rows = pd.DataFrame(records)
    print(rows.to_string(index=False))
    sys.exit(int(rows.loc[rows["client"] == "ours", MUST_BE_ZERO].to_numpy().any()))


if __name__ == "__main__":
    main()
