"""Client CPU, bytes and rate, beside tabpfn-client on a thread pool.

    python -m benchmarks.client

Each context is 1,000 by 20, with 1,000 queries. The servers are loopback imitations in another
process. They skip the model, so that the client is the limit.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
from sklearn.base import clone

from tests.fakes.cloud import Cloud
from tests.fakes.hosted import Hosted
from tests.fakes.http import Outgoing
from tests.fakes.models import table
from tests.fakes.official import official_estimator
from vipcop_remote import Context, Scorer

X, Y = table(21_000, 20)
METADATA = {
    "task": "classification",
    "test_set_num_rows": 1000,
    "test_set_num_cols": 20,
    "classes": [0, 1],
}
METADATA |= {"package_version": "10.5.0", "tabpfn_config": {}}
CHANCES = abs(X[:1000, 0]) % 1
REPLY = json.dumps(
    {"prediction": [[each, 1 - each] for each in CHANCES], "metadata": METADATA},
).encode()


class QuickHosted(Hosted):
    def route(self, request):
        return Outgoing(body=REPLY, delay=self.latency * (request.method == "POST"))


class QuickCloud(Cloud):
    def _predict(self, body):
        return Outgoing(body=REPLY, delay=self.latency)


def serve(kind, latency, pipe):
    with kind(latency=latency) as service:
        pipe.send(service.base)
        pipe.recv()
        pipe.send(service.received)


def ours(service, contexts, workers, options):
    async def run():
        backend = service.connect(concurrency=workers, **options)
        async with Scorer(
            X[1000:],
            Y[1000:],
            validation=(X[:1000], Y[:1000]),
            backend=backend,
        ) as scorer:
            assert all(score.value is not None for score in await scorer.score(contexts))

    with tempfile.TemporaryDirectory() as os.environ["VIPCOP_CACHE_DIR"]:
        asyncio.run(run())


def official(service, contexts, workers, options):
    model = official_estimator(service)
    if options:
        model.set_params(payload_format=options["payload"])

    def one(context):
        fitted = clone(model).fit(X[1000:][context.rows], Y[1000:][context.rows])
        return fitted.predict_proba(X[:1000])

    with ThreadPoolExecutor(workers) as pool:
        assert all(answer.shape == (1000, 2) for answer in pool.map(one, contexts))


def measure(client, kind, options, count, workers, latency):
    here, there = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=serve,
        args=(kind, latency, there),
        daemon=True,
    )
    process.start()
    service = kind()
    service.base = here.recv()
    contexts = [Context(range(at, at + 1000), range(20)) for at in range(count + 2)]
    client(service, contexts[:2], workers, options)
    began = time.perf_counter()
    cpu = time.process_time()
    client(service, contexts[2:], workers, options)
    rate = count / (time.perf_counter() - began)
    cpu = time.process_time() - cpu
    here.send("stop")
    found = {
        "CPU ms": 1000 * cpu / count,
        "kB": here.recv() / 1000 / len(contexts),
        "a second": rate,
    }
    process.join()
    return found | ({"% of ceiling": 100 * rate * latency / workers} if latency else {})


def main():
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--contexts", type=int, default=320)
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--latency", type=float, default=0, help="seconds for each prediction")
    parser.add_argument("--alone", action="store_true", help="leave the peer out")
    args = parser.parse_args()
    scenarios = {
        "hosted, JSON": (QuickHosted, {}),
        "hosted, Parquet": (QuickHosted, {"payload": "parquet"}),
        "cloud": (QuickCloud, {}),
    }
    clients = [ours] if args.alone else [ours, official]
    found = {
        (name, client.__name__): measure(
            client,
            *scenario,
            args.contexts,
            args.workers,
            args.latency,
        )
        for name, scenario in scenarios.items()
        for client in clients
    }
    print(pd.DataFrame(found).T.round(1).to_string())


if __name__ == "__main__":
    main()
