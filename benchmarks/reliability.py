"""Our client beside tabpfn-client on a thread pool, against loopback imitations of both protocols.

python -m benchmarks.reliability [--contexts 300]
"""

import argparse
import asyncio
import logging
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

os.environ["TABPFN_CLIENT_TIMEOUT"] = os.environ["TABPFN_CLIENT_UPLOAD_TIMEOUT"] = "2"

import numpy as np
import pandas as pd
from sklearn.base import clone

from tests.fakes.cloud import Cloud
from tests.fakes.hosted import Hosted
from tests.fakes.models import neighbours, table
from tests.fakes.official import official_estimator
from vipcop_remote import Context, Scorer, VipcopError

WORKERS = 16
TIMEOUT = 2.0
X, Y = table(1100)
SCENES = {
    "20% faults": {"faults": 0.2, "hang": TIMEOUT + 1},
    "10/s, told": {"rate": 10},
    "10/s, untold": {"rate": 10},
    "10/s, untold, no Retry-After": {"rate": 10},
    "quota of 50": {"quota": 50},
}


def ours(service, contexts, told):
    async def run():
        backend = service.connect(
            concurrency=WORKERS,
            timeout=TIMEOUT,
            rate="10/s" if told else None,
        )
        async with Scorer(
            X[:1000],
            Y[:1000],
            validation=(X[1000:], Y[1000:]),
            backend=backend,
        ) as scorer:
            try:
                return [score.answer for score in await scorer.score(contexts)]
            except VipcopError:  # what was answered before the stop is still there, for nothing
                return [await recorded(scorer, context) for context in contexts]

    async def recorded(scorer, context):
        try:
            return (await scorer.score([context]))[0].answer
        except VipcopError:
            return None

    return asyncio.run(run())


def official(service, contexts, _told):
    model = official_estimator(service, timeout=TIMEOUT)

    def one(context):
        try:
            return clone(model).fit(X[context.rows], Y[context.rows]).predict_proba(X[1000:])
        except Exception:
            return None

    with ThreadPoolExecutor(WORKERS) as pool:
        return list(pool.map(one, contexts))


def is_right(context, answer):
    expected = neighbours(X[context.rows], Y[context.rows], X[1000:])
    return np.shape(answer) == expected.shape and np.allclose(np.array(answer, float), expected)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contexts", type=int, default=300)
    parser.add_argument("--scenes", nargs="+", default=list(SCENES), choices=SCENES)
    args = parser.parse_args()
    logging.disable(logging.ERROR)
    rng = np.random.default_rng(0)
    records = []
    contexts = [Context(rng.permutation(1000)[:100], range(4)) for _ in range(args.contexts)]
    for scene in args.scenes:
        for kind in (Hosted, Cloud):
            for client in (ours, official):
                with (
                    kind(latency=0.05, **SCENES[scene]) as service,
                    tempfile.TemporaryDirectory() as cache,
                ):
                    os.environ["VIPCOP_CACHE_DIR"] = cache
                    service.retry_after = "no Retry-After" not in scene
                    began = time.perf_counter()
                    answers = client(service, contexts, ", told" in scene)
                    seconds = time.perf_counter() - began
                pairs = zip(contexts, answers, strict=True)
                given = [(context, answer) for context, answer in pairs if answer is not None]
                after_quota = service.log[service.quota_hit_at or len(service.log) :]
                records.append(
                    {
                        "scene": scene,
                        "protocol": kind.__name__.lower(),
                        "client": client.__name__,
                        "lost": len(contexts) - len(given),
                        "wrong": sum(not is_right(*pair) for pair in given),
                        "answers/s": round(len(given) / seconds, 1),
                        "billed": service.billed,
                        "429s": service.refused,
                        "uploads left": len(getattr(service, "uploads", ())),
                        "tokens at storage": getattr(service, "tokens_at_storage", 0),
                        "contexts after quota": sum(
                            path == "/predict" or path.endswith("train_set_upload") for path in after_quota
                        ),
                    }
                )
    print(pd.DataFrame(records).to_string(index=False))


if __name__ == "__main__":
    main()
